"""Importing the ``checkpoint.pth`` that the Udacity course's agents save, and checking the result by playing it."""

import warnings
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
from gymnasium import spaces
from torch import nn

from sb3_banana import checks
from sb3_banana.agents.adapters import NetworkAgent
from sb3_banana.agents.episodes import Episode, one_thread, play_together
from sb3_banana.agents.importing.folding import fold, value_folds
from sb3_banana.agents.importing.layers import Layer, as_layers
from sb3_banana.agents.importing.readings import Reading, find_readings
from sb3_banana.agents.importing.state_dicts import read_state_dict
from sb3_banana.agents.pretrained import build_model, set_weights
from sb3_banana.ddqn import DoubleDQN
from sb3_banana.envs.banana import BananaEnv, ray_space
from sb3_banana.sim.scene import Action

ACTIVATIONS = {
    "relu": nn.ReLU,
    "leaky_relu": nn.LeakyReLU,
    "elu": nn.ELU,
    "selu": nn.SELU,
    "gelu": nn.GELU,
    "silu": nn.SiLU,
    "tanh": nn.Tanh,
    "sigmoid": nn.Sigmoid,
}
TRIAL_EPISODES, TRIAL_EPSILON = 20, 0.05  # a greedy agent can get stuck, which says nothing about how it was read
POOR_SCORE = 8.0  # the course's finished agents score 9 to 17
_FAR_BETTER = 3.0  # chance makes two trials differ by about 1
OWN_MODULE_ADVICE = "To run your own forward, load the weights into your module and call sb3_banana.evaluate(module)."


def import_checkpoint(
    path: str | Path, activation: str = "relu", key: str | None = None, reading: int | None = None
) -> DoubleDQN:
    """Turn a state dict with 37 inputs and 4 outputs into a ``Banana-v0`` agent with the same greedy actions.

    The network may be a plain stack of linear layers or a dueling one, with or without batch normalization. If the
    layers can connect in several ways, a few simulated episodes choose among them, and a warning names the choice.

    :param activation: What follows each hidden layer. A state dict does not show it, so ReLU is assumed.
    :param key: Which network to take from a file with several. A target network is passed over without it.
    :param reading: Which way to connect the layers, counting from 1 for the likeliest.
    :raises ValueError: For any other structure, with the reason.
    """
    network = read_checkpoint(path, activation, key, reading)
    if reading is None and network.is_in_doubt:
        warnings.warn("\n".join([f"{path} can be read in several ways.", *network.describe()]), stacklevel=2)
    return network.to_model()


@dataclass(frozen=True)
class ImportedNetwork:
    """A checkpoint's layers, with the choices that its state dict leaves open.

    :param number: Which of ``readings`` is taken, counting from 1.
    """

    key: str
    layers: list[Layer]
    activation: str
    readings: list[Reading]
    number: int = 1

    @property
    def reading(self) -> Reading:
        return self.readings[self.number - 1]

    @property
    def left_out(self) -> list[Layer]:
        return [layer for layer in self.layers if not self.reading.uses(layer)]

    @property
    def tied(self) -> int:
        """How many readings the shapes and names support as well as the likeliest."""
        return sum(reading.rank.evidence == self.readings[0].rank.evidence for reading in self.readings)

    @property
    def is_in_doubt(self) -> bool:
        return self.tied > 1 or self.number > 1 or bool(self.left_out)

    def other_readings(self) -> list["ImportedNetwork"]:
        return [replace(self, number=number) for number in range(1, len(self.readings) + 1) if number != self.number]

    def to_module(self) -> nn.Sequential:
        parts: list[nn.Module] = []
        for weight, bias in fold(self.reading, self.activation):
            linear = nn.Linear(weight.shape[1], len(weight), device="meta")
            linear.load_state_dict({"weight": weight.float(), "bias": bias.float()}, assign=True)
            parts += [linear, ACTIVATIONS[self.activation]()]
        return nn.Sequential(*parts[:-1])

    def to_model(self) -> DoubleDQN:
        module = self.to_module()
        widths = [layer.out_features for layer in module if isinstance(layer, nn.Linear)][:-1]
        model = build_model(
            DoubleDQN,
            "MlpPolicy",
            ray_space(),
            spaces.Discrete(len(Action)),
            {"env_id": "Banana-v0", "imported": True},
            policy_kwargs={"net_arch": widths, "activation_fn": ACTIVATIONS[self.activation]},
            exploration_initial_eps=0.0,
            exploration_final_eps=0.0,
            predict_with="target",  # in further training, its slow average of the weights plays more steadily
        )
        set_weights(model, module.state_dict(prefix="q_net."))
        return model

    @cached_property
    def score(self) -> float:
        """The mean of a few simulated episodes, which are the same ones every time."""
        episodes = [Episode(BananaEnv(backend="simulator"), seed) for seed in range(TRIAL_EPISODES)]
        coins = [np.random.default_rng(seed) for seed in range(TRIAL_EPISODES)]
        with one_thread():
            list(play_together(NetworkAgent(self.to_module()), episodes, TRIAL_EPSILON, coins))
        return float(np.mean([episode.score for episode in episodes]))

    def far_better(self, others: list["ImportedNetwork"]) -> "ImportedNetwork | None":
        """The best player among ``others``, if it plays well and clearly better than this one."""
        best = max(others, key=lambda other: other.score, default=None)
        return best if best and best.score >= max(POOR_SCORE, self.score + _FAR_BETTER) else None

    def describe(self) -> list[str]:
        """What was read and assumed, line by line."""
        lines = [f"Network: {self.key}"] * bool(self.key) + self.reading.describe()
        if self.left_out:
            lines.append(f"Left out, since forward seems not to call them: {', '.join(x.name for x in self.left_out)}")
        if value_folds(self.reading, self.activation):
            lines.append("Q = value + advantage - mean advantage is assumed. Other sums give the same greedy actions.")
        elif self.reading.value:
            lines.append(
                "The heads differ in depth, so the Q-values are the advantages. The greedy actions are the same."
            )
        if self.tied > 1:
            lines.append(f"The file is ambiguous: its shapes and names fit readings 1 to {self.tied} equally well.")
        if self.is_in_doubt and len(self.readings) > 1:
            choice = f"This is reading {self.number} of {len(self.readings)}."
            lines.append(f"{choice} `sb3-banana import --reading N` takes another.")
        return lines


def read_checkpoint(
    path: str | Path, activation: str = "relu", key: str | None = None, reading: int | None = None
) -> ImportedNetwork:
    """The network that ``import_checkpoint`` turns into a model."""
    checks.choice("activation", activation, ACTIVATIONS)
    try:
        key, state = read_state_dict(Path(path), key)
    except ValueError as reason:
        raise ValueError(f"Cannot import {path}: {reason}") from reason.__cause__
    try:
        layers = as_layers(state)
        network = ImportedNetwork(key, layers, activation, find_readings(layers, activation))
    except ValueError as reason:
        raise ValueError(f"Cannot import {path}: {reason} {OWN_MODULE_ADVICE}") from None
    if reading is not None:
        return replace(network, number=checks.whole_number("reading", reading, 1, len(network.readings)))
    return (network.is_in_doubt and network.far_better(network.other_readings())) or network
