"""Runs the compiled twins on one model's tensors, and notices when the model has changed under them."""

from contextlib import AbstractContextManager, nullcontext
from functools import cache, partial
from inspect import unwrap
from itertools import chain
from operator import attrgetter, is_not
from typing import Any

import numpy as np
import scipy.linalg.cython_blas  # noqa: F401 (Numba's BLAS must be loaded before its threads can be limited)
import torch as th
from threadpoolctl import ThreadpoolController

from sb3_banana.fused import allow_list, batches, losses, rollouts, updates
from sb3_banana.fused.allow_list import ACTING, LOOP, LOSS, OPTIMIZER, SAMPLING, TARGET_UPDATE, Inspection
from sb3_banana.fused.updates import GRADIENT, ONLINE, TARGET

# Below this many multiplications in a product, threads cost more than they save and crowd other runs.
THREADED_PRODUCT = 2**24
ADAM_STATE = ("exp_avg", "exp_avg_sq", "step")

_stored = attrgetter("observations", "next_observations", "actions", "rewards", "dones", "timeouts")
_grad = attrgetter("grad")
_thread_pools = cache(ThreadpoolController)  # finding them takes milliseconds


class Engine:
    """The twins of the parts that ``inspection`` allows. ``twins`` maps each twinned method to what runs for it."""

    def __init__(self, inspection: Inspection) -> None:
        self.inspection = inspection
        self.model = model = inspection.model
        self.parts = set(allow_list.PARTS) - inspection.obstacles.keys()
        self.buffer, self.optimizer = model.replay_buffer, model.policy.optimizer
        self.online, self.target = list(model.q_net.parameters()), list(model.q_net_target.parameters())
        self._bind_tensors()
        if inspection.layout is not None:
            layers, draws, atoms = inspection.layout
            self.network = np.array(layers), self.tables, np.array(atoms, np.float32), int(model.action_space.n)
            gaussians = th.zeros(3, sum(draws), dtype=th.float32)  # a row for each pass of a gradient step
            self.gaussians, self.draws = gaussians.numpy(), [row.split_with_sizes(draws) for row in gaussians if draws]
        twins = {LOSS: self.train, OPTIMIZER: self._optimize, TARGET_UPDATE: self._update_target}
        allowed: list[Any] = [twin for part, twin in twins.items() if part in self.parts]
        self.twins = {unwrap(getattr(inspection.definition, twin.__name__)): twin for twin in allowed}
        self.collect_rollouts = partial(rollouts.collect_rollouts, model) if LOOP in self.parts else None
        lookups = {(id(owner), name): (owner, name) for owner, name in inspection.lookups}  # each one once
        self.owners, self.names = zip(*lookups.values(), strict=True)
        self.held = [list(table.values()) for table in inspection.members]  # so that no new object can take one's id
        self.fingerprint, self.checked = self._fingerprint(), False

    def __reduce__(self) -> tuple:
        return type(None), ()  # a copy of the model has other tensors, and so makes an engine of its own

    def _bind_tensors(self) -> None:
        """Make the table of addresses, ``[role, parameter]``, with a row for each role that a twin needs."""
        roles = {ONLINE: self.online}
        if self.parts & {LOSS, TARGET_UPDATE}:
            roles[TARGET] = self.target
        if LOSS in self.parts:
            roles[GRADIENT] = self.gradients = list(map(th.zeros_like, self.online))
        if OPTIMIZER in self.parts:
            states = [self.optimizer.state[parameter] for parameter in self.online]
            for parameter, state in zip(self.online, states, strict=True):
                if not state:  # as Adam does on its first step
                    moments = {name: th.zeros_like(parameter) for name in ADAM_STATE[:2]}
                    state.update(step=th.tensor(0.0, dtype=th.float32), **moments)
            for role, name in enumerate(ADAM_STATE, updates.FIRST_MOMENT):
                roles[role] = [state[name] for state in states]
        # Holding these keeps every address valid, whatever becomes of the model's own tensors.
        self.memory = [(tensor, tensor.detach()) for tensors in roles.values() for tensor in tensors]
        self.tables = np.zeros((len(updates.ROLES), len(self.online)), np.int64)
        for role, tensors in roles.items():
            self.tables[role] = [tensor.data_ptr() for tensor in tensors]
        self.sizes = np.array([parameter.numel() for parameter in self.online], np.int64)

    def is_stale(self, model: Any) -> bool:
        """Whether a part has been swapped: ``set_parameters`` replaces Adam's state, and a callback anything."""
        self.checked = True
        return model is not self.model or self._fingerprint() != self.fingerprint

    def was_checked_recently(self) -> bool:
        """Whether ``is_stale`` has been asked since the last call of this method, as it is before every update."""
        checked, self.checked = self.checked, False
        return checked

    def _fingerprint(self) -> list[Any]:
        """It is taken before every gradient step, so it loops with ``map``, which is faster."""
        groups, states = self.optimizer.param_groups, self.optimizer.state.values() if OPTIMIZER in self.parts else ()
        return [
            len(groups),
            *map(groups[0].get, allow_list.ADAM_EXTRAS),
            *map(getattr, self.owners, self.names),
            *map(len, filter(None, self.inspection.hook_tables)),
            *map(th.Tensor.data_ptr, self.online + self.target),
            *map(id, chain.from_iterable(map(dict.values, chain(self.inspection.members, states)))),
        ]

    def limited_threads(self) -> AbstractContextManager:
        if not self.parts & {ACTING, LOSS}:
            return nullcontext()
        is_large = self.model.batch_size * self.sizes.max() >= THREADED_PRODUCT
        return _thread_pools().limit(limits=th.get_num_threads() if is_large else 1, user_api="blas")

    def greedy_actions(self, observation: np.ndarray) -> np.ndarray:
        if self.draws:
            self._draw_noise(0)
        actions = np.empty(len(observation), np.int64)
        losses.greedy_actions(*self.network, np.ascontiguousarray(observation, np.float32), self.gaussians, actions)
        return actions

    def train(self, gradient_steps: int, batch_size: int = 100) -> None:
        model = self.model
        model._update_learning_rate(self.optimizer)
        if any(map(is_not, map(_grad, self.online), self.gradients)):  # where optimizers and callbacks look for them
            for parameter, gradient in zip(self.online, self.gradients, strict=True):
                parameter.grad = gradient
        all_losses = []
        for _ in range(gradient_steps):
            all_losses.append(self._write_gradient(batch_size))
            self._step(self.tables)
            if model.target_update_interval is None:
                (self if TARGET_UPDATE in self.parts else model)._update_target()
        model._record_updates(all_losses)

    def _write_gradient(self, batch_size: int) -> float:
        """Draw a batch, write the gradient of its loss, and return that loss."""
        model = self.model
        prioritized = self.inspection.is_rainbow and model.prioritized
        if SAMPLING in self.parts:
            batch, indices = self._gather(batch_size, prioritized)
        else:
            samples = model._sample(batch_size)
            batch = batches.from_samples(samples, model.gamma, prioritized, *model.observation_space.shape)
            indices = samples.indices if prioritized else None
        heads = model.target_rule == "randomized" and np.random.random() < 0.5
        selector = TARGET if heads or model.target_rule == "vanilla" else ONLINE
        evaluator = ONLINE if heads else TARGET
        if batch is None:  # a batch of the user's own making, which only torch can read
            networks = {ONLINE: model.q_net, TARGET: model.q_net_target}
            torch_loss = model._loss(samples, networks[selector], networks[evaluator])
            self.optimizer.zero_grad(set_to_none=False)
            torch_loss.backward()
            return model._check_finite(torch_loss.item())
        if self.draws:
            self._draw_noise(*((0, 2) if evaluator == selector else (0, 1, 2)))
        errors = np.empty(len(batch[1]), np.float32)
        through_next = heads and not model.detach_target
        loss, q_mean, td_error = losses.loss_and_gradient(
            *self.network, batch, self.gaussians, selector, evaluator, through_next, model.loss == "huber", errors
        )
        model._check_finite(loss)
        if prioritized:
            model._update_priorities(indices, errors)
        model.logger.record_mean("train/q_mean", q_mean)
        model.logger.record_mean("train/td_error", td_error)
        return loss

    def _gather(self, batch_size: int, prioritized: bool) -> tuple[batches.Batch | None, np.ndarray | None]:
        """A batch from the random numbers that ``_sample`` would draw, and its indices if it has priorities."""
        buffer, model, indices = self.buffer, self.model, None
        batch = batches.empty_batch(batch_size, *buffer.obs_shape)
        if prioritized:
            indices, batch[-1][:] = model._draw_by_priority(batch_size)
            rows, columns = np.divmod(indices, buffer.n_envs)
        else:
            rows = np.random.randint(0, buffer.size(), size=batch_size)
            # With one env, NumPy would draw nothing and return zeros too.
            columns = np.random.randint(0, buffer.n_envs, size=batch_size) if buffer.n_envs > 1 else rows * 0
        n_steps, gamma = getattr(buffer, "n_steps", 1), float(getattr(buffer, "gamma", model.gamma))
        batches.gather(batch, _stored(buffer), rows, columns, (buffer.pos - 1) % buffer.buffer_size, n_steps, gamma)
        if model.mirror:
            batches.mirror_half(batch, *model._symmetry())
        return batch, indices

    def _draw_noise(self, *passes: int) -> None:
        for index in passes:
            for stream in self.draws[index]:
                stream.normal_()

    def _optimize(self, loss: th.Tensor) -> None:
        """For a loss that torch has computed. A weight that it does not depend on has no gradient, and is skipped."""
        for parameter in self.online:
            parameter.grad = None
        loss.backward()
        tables = self.tables.copy()
        tables[GRADIENT] = [0 if gradient is None else gradient.data_ptr() for gradient in map(_grad, self.online)]
        self._step(tables)

    def _step(self, tables: np.ndarray) -> None:
        if self.model.max_grad_norm is not None:
            updates.clip_gradient(tables, self.sizes, float(self.model.max_grad_norm))
        if OPTIMIZER not in self.parts:
            self.optimizer.step()
            return
        adam = self.optimizer.param_groups[0]
        updates.adam_step(tables, self.sizes, *map(float, (adam["lr"], *adam["betas"], adam["eps"])))

    def _update_target(self) -> None:
        updates.soft_update(self.tables, self.sizes, float(self.model.tau))
