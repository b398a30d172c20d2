"""Binds a model's tensors to compiled code, and notices when it must let go of them."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager
from itertools import chain
from operator import attrgetter
from typing import Any

import numpy as np
import scipy.linalg.cython_blas  # noqa: F401 (Numba's BLAS must be loaded before its threads can be limited)
import torch as th
from threadpoolctl import threadpool_limits

from sb3_banana.ddqn.fused import allow_list, batches, updates
from sb3_banana.ddqn.fused.updates import ONLINE, TARGET
from sb3_banana.ddqn.targets import assign_roles, toss_coin

# Below this many multiplications in a product, threads cost more than they save and crowd other runs.
THREADED_PRODUCT = 2**24

_stored = attrgetter("observations", "next_observations", "actions", "rewards", "dones", "timeouts")
_parts = attrgetter("fused", "detach_target", "policy.optimizer", "replay_buffer", "q_net", "q_net_target", "env")
_autograd_state = attrgetter("grad", "requires_grad", "_backward_hooks", "_post_accumulate_grad_hooks")


class Learner(ABC):
    """The twins of a model's ``twinned_methods``. The model must have passed its allow-list."""

    def __init__(self, model: Any, twinned_methods: Sequence[str]) -> None:
        self.model, self.twinned_methods = model, twinned_methods
        self.buffer, self.optimizer = model.replay_buffer, model.policy.optimizer
        self.online, target = list(model.q_net.parameters()), list(model.q_net_target.parameters())
        states = [self.optimizer.state[parameter] for parameter in self.online]
        for parameter, state in zip(self.online, states, strict=True):
            if parameter.grad is None or not allow_list.is_plain_tensor(parameter.grad):
                parameter.grad = th.zeros_like(parameter)
            if not state:  # as Adam does on its first step
                moments = {name: th.zeros_like(parameter) for name in ("exp_avg", "exp_avg_sq")}
                state.update(step=th.tensor(0.0, dtype=th.float32), **moments)
        self.parameters = [*self.online, *target]
        adam = [state[name] for name in ("exp_avg", "exp_avg_sq", "step") for state in states]
        # Holding these keeps every address and id valid, whatever becomes of the model's own tensors.
        self.tensors = [*self.parameters, *(parameter.grad for parameter in self.online), *adam]
        self.memory = [tensor.detach() for tensor in self.tensors]
        self.tables = np.array([tensor.data_ptr() for tensor in self.memory], np.int64).reshape(6, -1)
        self.sizes = np.array([parameter.numel() for parameter in self.online], np.int64)
        self.hooks = allow_list.hook_tables(model)
        self.children = [module._modules for module in model.policy.modules() if module._modules]
        self.fingerprint = self._fingerprint()

    def is_stale(self) -> bool:
        """Whether a part has been swapped: ``set_parameters`` replaces Adam's state, and a callback anything."""
        return any(self.hooks) or self._fingerprint() != self.fingerprint

    def _fingerprint(self) -> list[Any]:
        """It is taken before every gradient step, so it loops with ``map``, which is faster."""
        model, optimizer = self.model, self.optimizer
        return [
            *_parts(model),
            *map(vars(model).get, self.twinned_methods),
            *map(len, (vars(optimizer), vars(self.buffer), optimizer.param_groups)),
            *map(optimizer.param_groups[0].get, allow_list.ADAM_EXTRAS),
            *chain.from_iterable(map(dict.values, self.children)),
            *map(th.Tensor.data_ptr, self.parameters),
            *map(id, chain.from_iterable(map(_autograd_state, self.online))),
            *map(id, chain.from_iterable(map(dict.values, optimizer.state.values()))),
        ]

    def limited_threads(self) -> AbstractContextManager:
        is_large = self.model.batch_size * self.sizes.max() >= THREADED_PRODUCT
        return threadpool_limits(th.get_num_threads() if is_large else 1, user_api="blas")

    @abstractmethod
    def greedy_actions(self, observations: np.ndarray) -> np.ndarray:
        """The twin of ``_greedy_actions``."""

    @abstractmethod
    def _loss_and_gradient(self, batch_size: int) -> float:
        """Draw a batch, write its gradient and return its loss."""

    def train(self, gradient_steps: int, batch_size: int) -> list[float]:
        """The twin of ``DoubleDQN.train``. Returns the losses."""
        model, tables, sizes = self.model, self.tables, self.sizes
        adam = self.optimizer.param_groups[0]
        adam["lr"] = rate = model.lr_schedule(model._current_progress_remaining)
        model.logger.record("train/learning_rate", rate)
        beta1, beta2 = adam["betas"]

        losses = []
        for _ in range(gradient_steps):
            losses.append(self._loss_and_gradient(batch_size))
            if model.max_grad_norm is not None:
                updates.clip_gradient(tables, sizes, float(model.max_grad_norm))
            updates.adam_step(tables, sizes, float(rate), float(beta1), float(beta2), float(adam["eps"]))
            if model.target_update_interval is None:
                updates.soft_update(tables, sizes, float(model.tau))
        return losses

    def _roles(self) -> tuple[int, int]:
        """Which network picks the next action, and which values it."""
        rule = self.model.target_rule
        return assign_roles(rule, rule == "randomized" and toss_coin(), ONLINE, TARGET)

    def _uniform_places(self, batch_size: int) -> tuple[np.ndarray, np.ndarray]:
        """Rows and columns of the replay buffer, from the random numbers that SB3 would draw."""
        rows = np.random.randint(0, self.buffer.size(), size=batch_size)
        if self.buffer.n_envs == 1:  # NumPy would draw nothing and return zeros too
            return rows, np.zeros(batch_size, rows.dtype)
        return rows, np.random.randint(0, self.buffer.n_envs, size=batch_size)

    def _gather(self, rows: np.ndarray, columns: np.ndarray) -> batches.Batch:
        buffer, model = self.buffer, self.model
        n_steps, gamma = getattr(buffer, "n_steps", 1), float(getattr(buffer, "gamma", model.gamma))
        batch = batches.empty_batch(len(rows), *buffer.obs_shape)
        batches.gather(batch, _stored(buffer), rows, columns, (buffer.pos - 1) % buffer.buffer_size, n_steps, gamma)
        if model.mirror:
            batches.mirror_half(batch, *model._symmetry())
        return batch
