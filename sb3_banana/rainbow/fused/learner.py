"""Binds a model's tensors to the compiled code. ``DoubleDQN`` hands over to this as it does to its own learner."""

from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import scipy.linalg.cython_blas  # noqa: F401 (Numba's BLAS must be loaded before its threads can be limited)
import torch as th
from threadpoolctl import threadpool_limits

from sb3_banana.ddqn.fused import batches
from sb3_banana.ddqn.fused.allow_list import has_hooks, hook_tables
from sb3_banana.ddqn.fused.network import ONLINE, TARGET
from sb3_banana.ddqn.targets import assign_roles, toss_coin
from sb3_banana.rainbow.fused import steps
from sb3_banana.rainbow.fused.allow_list import TWINNED_METHODS, adam_extras
from sb3_banana.rainbow.fused.network import PLAIN
from sb3_banana.rainbow.noisy import NoisyLinear
from sb3_banana.rainbow.policies import RainbowQNetwork
from sb3_banana.rainbow.priorities import priorities_of

STORED = ("observations", "next_observations", "actions", "rewards", "dones", "timeouts")


def describe_layers(q_net: Any) -> tuple[np.ndarray, list[int]]:
    """The ``layers`` table of ``network.py``, and how many Gaussians each noisy stream draws for a pass."""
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


class FusedRainbowLearner:
    """The twins of a ``Rainbow``'s methods. The model must have passed the allow-list."""

    def __init__(self, model: Any) -> None:
        self.model, self.buffer, self.optimizer = model, model.replay_buffer, model.policy.optimizer
        online, target = list(model.q_net.parameters()), list(model.q_net_target.parameters())
        states = [self.optimizer.state[parameter] for parameter in online]
        for parameter, state in zip(online, states, strict=True):
            parameter.grad = th.zeros_like(parameter)
            if not state:  # as Adam does on its first step
                moments = {name: th.zeros_like(parameter) for name in ("exp_avg", "exp_avg_sq")}
                state.update(step=th.tensor(0.0, dtype=th.float32), **moments)
        adam = [state[name] for name in ("exp_avg", "exp_avg_sq", "step") for state in states]
        # Holding these keeps every address valid, whatever becomes of the model's own tensors.
        self.memory = [tensor.detach() for tensor in (*online, *target, *(p.grad for p in online), *adam)]
        self.tables = np.array([tensor.data_ptr() for tensor in self.memory], np.int64).reshape(6, -1)
        self.sizes = np.array([parameter.numel() for parameter in online], np.int64)

        layers, draws = describe_layers(model.q_net)
        atoms = model.q_net.atoms.numpy() if model.policy.head.n_atoms > 1 else np.zeros(1, np.float32)
        self.network = layers, self.tables, atoms, int(model.action_space.n)
        gaussians = th.zeros(3, sum(draws), dtype=th.float32)  # a row for each pass of a gradient step
        self.gaussians, self.draws = gaussians.numpy(), [row.split_with_sizes(draws) for row in gaussians if draws]

        self.online, self.target, self.hooks = online, target, hook_tables(model)
        self.children = [module._modules for module in model.policy.modules() if module._modules]
        self.fingerprint = self._fingerprint()

    def is_stale(self) -> bool:
        """Whether a part has been swapped: ``set_parameters`` replaces Adam's state, and a callback anything."""
        return any(self.hooks) or self._fingerprint() != self.fingerprint

    def _fingerprint(self) -> list[Any]:
        model, optimizer = self.model, self.optimizer
        return [
            (model.fused, model.detach_target, model.policy.optimizer, model.replay_buffer, model.q_net, model.env),
            (len(optimizer.param_groups), adam_extras(optimizer), *map(vars(model).get, TWINNED_METHODS)),
            [tuple(children.values()) for children in self.children],
            [(p.data_ptr(), id(p.grad), p.requires_grad, has_hooks(p)) for p in self.online],
            [p.data_ptr() for p in self.target],
            [tuple(map(id, state.values())) for state in optimizer.state.values()],
        ]

    def limited_threads(self) -> AbstractContextManager:
        return threadpool_limits(1, user_api="blas")

    def _draw_noise(self, *passes: int) -> None:
        for index in passes if self.draws else ():
            for stream in self.draws[index]:
                stream.normal_()

    def greedy_actions(self, observations: np.ndarray) -> np.ndarray:
        self._draw_noise(0)
        actions = np.empty(len(observations), np.int64)
        steps.greedy_actions(*self.network, np.ascontiguousarray(observations, np.float32), self.gaussians[0], actions)
        return actions

    def train(self, gradient_steps: int, batch_size: int) -> list[float]:
        """The twin of ``DoubleDQN.train`` with ``Rainbow``'s batches and loss. Returns the losses."""
        model, adam = self.model, self.optimizer.param_groups[0]
        adam["lr"] = rate = model.lr_schedule(model._current_progress_remaining)
        model.logger.record("train/learning_rate", rate)

        losses, errors = [], np.empty(batch_size, np.float32)
        for _ in range(gradient_steps):
            batch, indices, weights = self._sample(batch_size)
            heads = model.target_rule == "randomized" and toss_coin()
            selector, evaluator = assign_roles(model.target_rule, heads, ONLINE, TARGET)
            self._draw_noise(*((0, 2) if evaluator == selector else (0, 1, 2)))
            huber = model.loss == "huber"
            loss = steps.loss_and_gradient(
                *self.network, batch, weights, self.gaussians, selector, evaluator, huber, errors
            )
            losses.append(model._finite(loss))
            if model.prioritized:
                self.buffer.priorities.update(indices, errors)
            if model.max_grad_norm is not None:
                th.nn.utils.clip_grad_norm_(self.online, model.max_grad_norm, foreach=True)
            beta1, beta2 = map(float, adam["betas"])
            steps.adam_step(self.tables, self.sizes, float(rate), beta1, beta2, float(adam["eps"]))
            if model.target_update_interval is None:
                steps.soft_update(self.tables, self.sizes, float(model.tau))
        return losses

    def _sample(self, batch_size: int) -> tuple[batches.Batch, np.ndarray | None, np.ndarray]:
        """A batch, its indices among the priorities, and its weights."""
        model, buffer = self.model, self.buffer
        if model.prioritized:
            indices, weights = priorities_of(buffer, model.priority_alpha).draw(batch_size, model._current_beta())
            rows, columns = np.divmod(indices, buffer.n_envs)
        else:
            indices, weights = None, np.ones(batch_size)
            rows = np.random.randint(0, buffer.size(), size=batch_size)
            columns = np.random.randint(0, buffer.n_envs, size=batch_size)
        stored = tuple(getattr(buffer, name) for name in STORED)
        n_steps, gamma = getattr(buffer, "n_steps", 1), float(getattr(buffer, "gamma", model.gamma))
        batch = batches.empty_batch(batch_size, *buffer.obs_shape)
        batches.gather(batch, stored, rows, columns, (buffer.pos - 1) % buffer.buffer_size, n_steps, gamma)
        if model._support_check_is_due():
            observations, _, returns, discounts = map(th.from_numpy, batch)
            model._check_support(observations[batch_size:], returns[:, None], discounts[:, None])
        if model.mirror:
            batches.mirror_half(batch, *model._symmetry())
        return batch, indices, weights
