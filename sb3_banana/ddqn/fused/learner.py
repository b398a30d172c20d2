"""Binds a model's tensors to the compiled code, and notices when it must let go of them."""

from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import scipy.linalg.cython_blas  # noqa: F401 (Numba's BLAS must be loaded before its threads can be limited)
import torch as th
from threadpoolctl import threadpool_limits

from sb3_banana.ddqn.fused import allow_list, batches, network
from sb3_banana.ddqn.fused.network import ONLINE, TARGET
from sb3_banana.ddqn.targets import assign_roles, toss_coin

# Below this many multiplications in a product, threads cost more than they save and crowd other runs.
THREADED_PRODUCT = 2**24


class FusedLearner:
    """The twins of a ``DoubleDQN``'s methods. The model must have passed the allow-list."""

    def __init__(self, model: Any) -> None:
        self.model = model
        self.buffer = model.replay_buffer
        self.optimizer = optimizer = model.policy.optimizer
        self.online, self.target = list(model.q_net.parameters()), list(model.q_net_target.parameters())
        for parameter in self.online:
            if parameter.grad is None or not allow_list.is_plain_tensor(parameter.grad):
                parameter.grad = th.zeros_like(parameter)
            if not optimizer.state[parameter]:  # as Adam does on its first step
                moments = {name: th.zeros_like(parameter) for name in ("exp_avg", "exp_avg_sq")}
                optimizer.state[parameter] = {"step": th.tensor(0.0, dtype=th.float32), **moments}
        self.states = [optimizer.state[parameter] for parameter in self.online]
        moments_and_steps = [state[name] for name in ("exp_avg", "exp_avg_sq", "step") for state in self.states]
        tensors = [*self.online, *self.target, *(parameter.grad for parameter in self.online), *moments_and_steps]
        # Holding these keeps every address valid, whatever becomes of the model's own tensors.
        self.memory = [tensor.detach() for tensor in tensors]
        self.tables = np.array([tensor.data_ptr() for tensor in tensors], np.int64).reshape(6, -1, 2)
        self.online_table = self.tables[ONLINE]
        self.widths = np.array(allow_list.layer_widths(model), np.int64)
        self.hooks = allow_list.hook_tables(model)
        self.children = [module._modules for module in model.policy.modules() if module._modules]
        self.fingerprint = self._fingerprint()

    def is_stale(self) -> bool:
        """Whether a part has been swapped: ``set_parameters`` replaces Adam's state, and a callback anything."""
        return any(self.hooks) or self._fingerprint() != self.fingerprint

    def _fingerprint(self) -> list[Any]:
        model, optimizer = self.model, self.optimizer
        return [
            (model.fused, model.policy.optimizer, model.replay_buffer, model.q_net, model.q_net_target, model.env),
            (
                len(optimizer.param_groups),
                id(optimizer.state),
                *map(optimizer.param_groups[0].get, allow_list.ADAM_EXTRAS),
            ),
            (len(vars(optimizer)), len(vars(model.replay_buffer)), *map(vars(model).get, allow_list.TWINNED_METHODS)),
            [tuple(children.values()) for children in self.children],
            [(p.data_ptr(), id(p.grad), p.requires_grad, allow_list.has_hooks(p)) for p in self.online],
            [p.data_ptr() for p in self.target],
            [tuple(map(id, state.values())) for state in optimizer.state.values()],
        ]

    def limited_threads(self) -> AbstractContextManager:
        largest_product = self.model.batch_size * (self.widths[:-1] * self.widths[1:]).max()
        return threadpool_limits(th.get_num_threads() if largest_product >= THREADED_PRODUCT else 1, user_api="blas")

    def greedy_actions(self, observations: np.ndarray) -> np.ndarray:
        actions = np.empty(len(observations), np.int64)
        network.greedy_actions(self.online_table, self.widths, np.ascontiguousarray(observations, np.float32), actions)
        return actions

    def train(self, gradient_steps: int, batch_size: int) -> list[float]:
        """The twin of ``DoubleDQN.train``, line for line. Returns the losses."""
        model, tables, widths = self.model, self.tables, self.widths
        adam = self.optimizer.param_groups[0]
        adam["lr"] = rate = model.lr_schedule(model._current_progress_remaining)
        model.logger.record("train/learning_rate", rate)

        losses = []
        for _ in range(gradient_steps):
            batch = self._sample(batch_size)
            heads = model.target_rule == "randomized" and toss_coin()
            selector, evaluator = assign_roles(model.target_rule, heads, ONLINE, TARGET)
            huber = model.loss == "huber"
            loss = batches.loss_and_gradient(tables, widths, batch, selector, evaluator, model.detach_target, huber)
            losses.append(model._finite(loss))
            if model.max_grad_norm is not None:
                network.clip_gradient(tables, widths, float(model.max_grad_norm))
            network.adam_step(tables, widths, float(rate), *map(float, adam["betas"]), float(adam["eps"]))
            if model.target_update_interval is None:
                network.soft_update(tables, widths, float(model.tau))
        return losses

    def _sample(self, batch_size: int) -> batches.Batch:
        buffer = self.buffer
        rows = np.random.randint(0, buffer.size(), size=batch_size)
        # With one env, NumPy would draw nothing and return zeros too.
        columns = (
            np.random.randint(0, buffer.n_envs, size=batch_size) if buffer.n_envs > 1 else np.zeros(batch_size, int)
        )
        stored = (
            buffer.observations,
            buffer.next_observations,
            buffer.actions,
            buffer.rewards,
            buffer.dones,
            buffer.timeouts,
        )
        n_steps, gamma = getattr(buffer, "n_steps", 1), float(getattr(buffer, "gamma", self.model.gamma))
        newest = (buffer.pos - 1) % buffer.buffer_size
        batch = batches.empty_batch(batch_size, *buffer.obs_shape)
        batches.gather(batch, stored, rows, columns, newest, n_steps, gamma)
        if self.model.mirror:
            batches.mirror_half(batch, *self.model._symmetry())
        return batch
