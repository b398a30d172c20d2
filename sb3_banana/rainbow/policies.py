"""SB3's three DQN policies, with a Q-network that can be dueling, noisy and distributional."""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch as th
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.torch_layers import NatureCNN
from stable_baselines3.common.type_aliases import PyTorchObs
from stable_baselines3.dqn import policies as dqn
from torch import nn

from sb3_banana.ddqn import cnn, policies
from sb3_banana.rainbow.noisy import NoisyLinear, draw_noise
from sb3_banana.rainbow.support import first_ends
from sb3_banana.spaces.actions import JointValues


class Head(NamedTuple):
    """The settings of ``Rainbow`` that shape its networks. The defaults give SB3's own network."""

    dueling: bool = False
    noisy: bool = False
    noisy_sigma: float = 0.5
    n_atoms: int = 1
    v_min: float | None = None
    v_max: float | None = None

    @property
    def is_plain(self) -> bool:
        return not self.dueling and not self.noisy and self.n_atoms == 1

    @property
    def has_free_end(self) -> bool:
        return self.n_atoms > 1 and None in (self.v_min, self.v_max)


class Stream(nn.Module):
    """Linear layers of the given sizes, inputs first, with an activation between each two."""

    def __init__(self, sizes: list[int], activation_fn: type[nn.Module], head: Head) -> None:
        super().__init__()
        self.layers = nn.ModuleList(
            NoisyLinear(n_in, n_out, head.noisy_sigma) if head.noisy else nn.Linear(n_in, n_out)
            for n_in, n_out in pairwise(sizes)
        )
        self.activation = activation_fn()
        self.noise_sizes = [size for pair in pairwise(sizes) for size in pair]

    def forward(self, x: th.Tensor, noise: bool) -> th.Tensor:
        # One draw for all layers, because on small networks each torch call costs more than its arithmetic.
        draws = draw_noise(sum(self.noise_sizes), like=x).split_with_sizes(self.noise_sizes) if noise else None
        for i, layer in enumerate(self.layers):
            if i > 0:
                x = self.activation(x)
            x = layer(x) if draws is None else layer(x, draws[2 * i : 2 * i + 2])
        return x


class RainbowQNetwork(dqn.QNetwork):
    """A Q-network in two parts, as in the papers.

    The features extractor and all hidden layers but the last are the plain, shared ``trunk``. The last hidden layer and
    the output form a stream: that is what ``noisy`` makes noisy, and what ``dueling`` builds twice.
    """

    atoms: th.Tensor

    def __init__(
        self, *, head: Head, features_dim: int, net_arch: list[int], activation_fn: type[nn.Module], **kwargs: Any
    ) -> None:
        BasePolicy.__init__(self, **kwargs)  # QNetwork's would build the plain layers
        self.head, self.features_dim, self.net_arch, self.activation_fn = head, features_dim, net_arch, activation_fn
        self.n_actions = int(self.action_space.n)
        shared = [features_dim, *net_arch[:-1]]
        self.trunk = nn.Sequential()
        for n_in, n_out in pairwise(shared):
            self.trunk.extend([nn.Linear(n_in, n_out), activation_fn()])
        own = [shared[-1], *net_arch[-1:]]
        self.action_stream = Stream([*own, self.n_actions * head.n_atoms], activation_fn, head)
        self.value_stream = Stream([*own, head.n_atoms], activation_fn, head) if head.dueling else None
        self.joint_values: JointValues | None = None
        atoms = th.linspace(*first_ends(head.v_min, head.v_max), head.n_atoms)
        self.register_buffer("atoms", atoms, persistent=head.has_free_end)

    def outputs(self, obs: PyTorchObs, noise: bool = False) -> th.Tensor:
        """Each atom's logit, ``(batch, actions, atoms)``. With one atom, that entry is the Q-value.

        :param noise: Whether noisy layers draw fresh noise, one sample for the batch, or use their means.
        """
        noise = noise and self.head.noisy
        features = self.trunk(self.extract_features(obs, self.features_extractor))
        outputs = self.action_stream(features, noise)
        outputs = outputs if self.joint_values is None else self.joint_values(outputs)
        outputs = outputs.view(-1, self.n_actions, self.head.n_atoms)
        if self.value_stream is None:
            return outputs
        # With atoms, dueling applies to each atom's logit (Hessel et al. 2018).
        return policies.dueling(value=self.value_stream(features, noise).unsqueeze(1), advantages=outputs)

    def forward(self, obs: PyTorchObs, noise: bool = False) -> th.Tensor:
        """Expected Q-values, ``(batch, actions)``."""
        outputs = self.outputs(obs, noise)
        return outputs.squeeze(2) if self.head.n_atoms == 1 else outputs.softmax(dim=2) @ self.atoms

    def add_terms(self, terms: np.ndarray) -> None:
        self.joint_values = JointValues(terms, last := self.action_stream.layers[-1])
        self.action_stream.noise_sizes[-1] = len(last.get_parameter("bias"))

    def output_layers(self) -> list[nn.Module]:
        return [stream.layers[-1] for stream in (self.action_stream, self.value_stream) if stream is not None]

    def _predict(self, observation: PyTorchObs, deterministic: bool = True) -> th.Tensor:
        return self(observation, noise=not deterministic).argmax(dim=1)

    def _get_constructor_parameters(self) -> dict[str, Any]:
        return {**super()._get_constructor_parameters(), "head": self.head}


class RainbowPolicy(policies.MlpPolicy):
    """``DQNPolicy``, with the same arguments. ``Rainbow`` fills in ``head`` from its own."""

    def __init__(self, *args: Any, head: Head = Head(), **kwargs: Any) -> None:  # noqa: B008 (it is immutable)
        self.head = head
        super().__init__(*args, **kwargs)

    def make_q_net(self) -> dqn.QNetwork:
        if self.head.is_plain:
            return super().make_q_net()
        net_args = self._update_features_extractor(self.net_args, features_extractor=None)
        return RainbowQNetwork(head=self.head, **net_args).to(self.device)

    def _get_constructor_parameters(self) -> dict[str, Any]:
        return {**super()._get_constructor_parameters(), "head": self.head}


MlpPolicy = RainbowPolicy


class NatureConvolutions(NatureCNN):
    """SB3's ``NatureCNN`` without its hidden layer."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        hidden: Any = self.linear[0]
        self._features_dim, self.linear = hidden.in_features, nn.Sequential()


class CnnPolicy(RainbowPolicy, dqn.CnnPolicy):
    """For images. Unless you shape the network yourself, its 512 hidden units belong to the streams."""

    def __init__(self, *args: Any, head: Head = Head(), **kwargs: Any) -> None:  # noqa: B008 (it is immutable)
        if not head.is_plain and not {"net_arch", "features_extractor_class", "features_extractor_kwargs"} & {*kwargs}:
            kwargs.update(features_extractor_class=NatureConvolutions, net_arch=[512])
        super().__init__(*args, head=head, **kwargs)


class SmallCnnPolicy(RainbowPolicy, cnn.ColumnPolicy):
    """For first-person frames on a CPU."""


class MultiInputPolicy(RainbowPolicy, policies.MultiInputPolicy):
    """For dictionaries of observations."""
