"""``Rainbow``'s fused path."""

from typing import Any

import numpy as np
import torch as th

from sb3_banana.ddqn.fused.binding import Learner
from sb3_banana.rainbow.fused import steps
from sb3_banana.rainbow.fused.allow_list import TWINNED_METHODS
from sb3_banana.rainbow.fused.network import PLAIN
from sb3_banana.rainbow.noisy import NoisyLinear
from sb3_banana.rainbow.policies import RainbowQNetwork
from sb3_banana.rainbow.priorities import priorities_of


def describe_layers(q_net: Any) -> tuple[np.ndarray, list[int]]:
    """The ``layers`` table of ``network.py``, and how many Gaussians each noisy stream draws for a pass."""
    trunk: list[Any]
    streams: list[list[Any]]
    if isinstance(q_net, RainbowQNetwork):
        trunk = list(q_net.trunk)[::2]
        streams = [list(stream.layers) for stream in (q_net.action_stream, q_net.value_stream) if stream is not None]
    else:
        trunk, streams = [], [list(q_net.q_net)[::2]]
    rows = [(layer.in_features, layer.out_features, i, True, 2 * i, PLAIN) for i, layer in enumerate(trunk)]
    parameter, draws = 2 * len(trunk), []
    for stream in streams:
        draws.append(0)
        for layer in stream:
            noisy = isinstance(layer, NoisyLinear)
            source = len(trunk) if layer is stream[0] else len(rows)
            noise = sum(draws) if noisy else PLAIN
            rows.append((layer.in_features, layer.out_features, source, layer is not stream[-1], parameter, noise))
            parameter += 4 if noisy else 2
            draws[-1] += layer.in_features + layer.out_features if noisy else 0
    return np.array(rows, np.int64), [count for count in draws if count]


class FusedRainbowLearner(Learner):
    def __init__(self, model: Any) -> None:
        super().__init__(model, TWINNED_METHODS)
        layers, draws = describe_layers(model.q_net)
        atoms = model.q_net.atoms.numpy() if model.policy.head.n_atoms > 1 else np.zeros(1, np.float32)
        self.network = layers, self.tables, atoms, int(model.action_space.n)
        gaussians = th.zeros(3, sum(draws), dtype=th.float32)  # a row for each pass of a gradient step
        self.gaussians, self.draws = gaussians.numpy(), [row.split_with_sizes(draws) for row in gaussians if draws]

    def _draw_noise(self, *passes: int) -> None:
        for index in passes if self.draws else ():
            for stream in self.draws[index]:
                stream.normal_()

    def greedy_actions(self, observations: np.ndarray) -> np.ndarray:
        self._draw_noise(0)
        actions = np.empty(len(observations), np.int64)
        steps.greedy_actions(*self.network, np.ascontiguousarray(observations, np.float32), self.gaussians[0], actions)
        return actions

    def _loss_and_gradient(self, batch_size: int) -> float:
        model = self.model
        if model.prioritized:
            priorities = priorities_of(self.buffer, model.priority_alpha)
            indices, weights = priorities.draw(batch_size, model._current_beta())
            batch = self._gather(*np.divmod(indices, self.buffer.n_envs))
        else:
            weights = np.ones(batch_size)
            batch = self._gather(*self._uniform_places(batch_size))
        if model._support_check_is_due():
            observations, _, returns, discounts = map(th.from_numpy, batch)
            model._check_support(observations[batch_size:], returns[:, None], discounts[:, None])

        selector, evaluator = self._roles()
        self._draw_noise(*((0, 2) if evaluator == selector else (0, 1, 2)))
        huber, errors = model.loss == "huber", np.empty(batch_size, np.float32)
        loss = model._finite(
            steps.loss_and_gradient(*self.network, batch, weights, self.gaussians, selector, evaluator, huber, errors)
        )
        if model.prioritized:
            priorities.update(indices, errors)
        return loss
