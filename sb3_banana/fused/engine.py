"""Runs the compiled twins for one model."""

from contextlib import AbstractContextManager, nullcontext
from functools import cache, partial
from inspect import unwrap
from operator import attrgetter, is_not
from typing import Any

import numpy as np
import scipy.linalg.cython_blas  # noqa: F401 (Numba's BLAS must be loaded before its threads can be limited)
import torch as th
from threadpoolctl import ThreadpoolController

from sb3_banana.fused import batches, losses, random_rows, rollouts, updates
from sb3_banana.fused.allow_list import ACTING, LOOP, LOSS, OPTIMIZER, SAMPLING, TARGET_UPDATE, TRAIN, Inspection
from sb3_banana.fused.binding import Binding
from sb3_banana.fused.updates import GRADIENT, ONLINE, TARGET

# Below this many multiplications in a product, threads cost more than they save and crowd other runs.
THREADED_PRODUCT = 2**24

_stored = attrgetter("observations", "next_observations", "actions", "rewards", "dones", "timeouts")
_grad = attrgetter("grad")
_thread_pools = cache(ThreadpoolController)  # finding them takes milliseconds


class Engine:
    """The twins of the parts that ``inspection`` allows. ``twins`` maps each twinned method to what runs for it."""

    def __init__(self, inspection: Inspection) -> None:
        self.model = model = inspection.model
        self.parts, self.is_rainbow = inspection.fused_parts, inspection.is_rainbow
        self.buffer, self.optimizer = model.replay_buffer, model.policy.optimizer
        self.binding, self.checked = Binding(inspection), False
        # Whether code of the user's may run inside train(), and change the model after it has been checked.
        self.is_custom = inspection.summary() != "fused" or not type(model).__module__.startswith("sb3_banana.")
        self.tables, self.sizes = self.binding.tables, self.binding.sizes
        # One for each size, and with or without weights. Making them anew for every update would take longer.
        self.kept_batch = cache(lambda size, _: batches.empty_batch(size, *self.buffer.obs_shape))
        self.modules = [model.policy, *model.q_net.modules()] if inspection.has_plain_mode else []
        if inspection.layout is not None:
            layers, draws, atoms = inspection.layout
            self.network = np.array(layers), self.tables, np.array(atoms, np.float32), int(model.action_space.n)
            gaussians = th.zeros(3, sum(draws), dtype=th.float32)  # a row for each pass of a gradient step
            self.gaussians, self.draws = gaussians.numpy(), [row.split_with_sizes(draws) for row in gaussians if draws]
        twins = {TRAIN: self.train, OPTIMIZER: self._optimize, TARGET_UPDATE: self._update_target}
        allowed: list[Any] = [twin for part, twin in twins.items() if part in self.parts]
        self.twins = {unwrap(getattr(inspection.definition, twin.__name__)): twin for twin in allowed}
        self.collect_rollouts = partial(rollouts.collect_rollouts, model) if LOOP in self.parts else None

    def __reduce__(self) -> tuple:
        return type(None), ()  # a copy of the model has other tensors, so it must not get these addresses

    def is_stale(self, model: Any) -> bool:
        self.checked = not self.is_custom
        return model is not self.model or self.binding.is_stale()

    def was_checked_recently(self) -> bool:
        """Whether an update has checked the model since the last call of this method, and nothing has changed it."""
        checked, self.checked = self.checked, False
        return checked

    def limited_threads(self) -> AbstractContextManager:
        if not self.parts & {ACTING, LOSS}:
            return nullcontext()
        is_large = self.model.batch_size * self.sizes.max() >= THREADED_PRODUCT
        return _thread_pools().limit(limits=th.get_num_threads() if is_large else 1, user_api="blas")

    def set_training_mode(self, mode: bool) -> None:
        """In a ReLU MLP the mode is only a flag, which torch takes long to set."""
        if not self.modules:
            self.model.policy.set_training_mode(mode)
        elif self.model.policy.training != mode:
            for module in self.modules:
                vars(module)["training"] = mode

    def greedy_actions(self, observation: np.ndarray) -> np.ndarray:
        if self.draws:
            self._draw_noise(0)
        actions = np.empty(len(observation), np.int64)
        losses.greedy_actions(*self.network, np.ascontiguousarray(observation, np.float32), self.gaussians, actions)
        return actions

    def train(self, gradient_steps: int, batch_size: int = 100) -> None:
        """``DoubleDQN.train``, step for step. Where a part has no twin, it calls the model's own method."""
        model, parts = self.model, self.parts
        if SAMPLING not in parts:
            self.set_training_mode(True)
        model._update_learning_rate(self.optimizer)
        prioritized = self.is_rainbow and model.prioritized
        all_losses = []
        for _ in range(gradient_steps):
            batch: batches.Batch | None
            if SAMPLING in parts:
                batch, indices = self._sample(batch_size, prioritized)
            else:
                samples = model._sample(batch_size)
                batch, indices = None, getattr(samples, "indices", None)
                if LOSS in parts:
                    batch = batches.from_samples(samples, model.gamma, prioritized, *model.observation_space.shape)
            self._follow_users_changes()
            if model.gap_penalty:
                if batch is None:
                    samples = model._penalize_gaps(samples)
                else:
                    losses.penalize_gaps(*self.network, batch, self.gaussians, float(model.gap_penalty))
            heads = model.target_rule == "randomized" and np.random.random() < 0.5
            selector = TARGET if heads or model.target_rule == "vanilla" else ONLINE
            evaluator = ONLINE if heads else TARGET
            if batch is None:
                networks = {ONLINE: model.q_net, TARGET: model.q_net_target}
                loss = model._loss(samples, networks[selector], networks[evaluator])
                all_losses.append(model._check_finite(loss.item()))
                self._follow_users_changes()
                (self if OPTIMIZER in parts else model)._optimize(loss)
            else:
                all_losses.append(self._write_gradient(batch, selector, evaluator, indices if prioritized else None))
                self._step(self.tables)
            if model.target_update_interval is None:
                self._follow_users_changes()
                (self if TARGET_UPDATE in parts else model)._update_target()
        model._record_updates(all_losses)

    def _follow_users_changes(self) -> None:
        if self.is_custom and not self.binding.follow_tensors():
            raise ValueError("A tensor has changed its shape or type in the middle of an update. Set fused=False.")

    def _sample(self, batch_size: int, prioritized: bool) -> tuple[batches.Batch, np.ndarray | None]:
        """A batch from the random numbers that SB3 would draw, and its indices if it has priorities."""
        buffer, model, batch, indices = self.buffer, self.model, self.kept_batch(batch_size, prioritized), None
        places = np.empty((2, batch_size), np.int64)
        if prioritized:
            indices, batch[-1][:] = model._draw_by_priority(batch_size)
            places[:] = np.divmod(indices, buffer.n_envs)
        else:
            generator = random_rows.addresses_of(np.random.get_bit_generator())  # type: ignore[attr-defined]
            random_rows.draw_places(*generator, buffer.size(), buffer.n_envs, places)
        n_steps, gamma = getattr(buffer, "n_steps", 1), float(getattr(buffer, "gamma", model.gamma))
        batches.gather(batch, _stored(buffer), places, (buffer.pos - 1) % buffer.buffer_size, n_steps, gamma)
        if model.mirror:
            batches.mirror_half(batch, *model._symmetry())
        return batch, indices

    def _write_gradient(self, batch: batches.Batch, selector: int, evaluator: int, indices: np.ndarray | None) -> float:
        """The twin of ``_loss`` and its ``backward``. Returns the loss.

        :param indices: Where the priorities that the errors should update are, if there are any.
        """
        model, online, gradients = self.model, self.binding.online, self.binding.gradients
        if any(map(is_not, map(_grad, online), gradients)):  # where optimizers and callbacks look for them
            for parameter, gradient in zip(online, gradients, strict=True):
                parameter.grad = gradient
        if self.draws:
            self._draw_noise(*((0, 2) if evaluator == selector else (0, 1, 2)))
        errors = np.empty(len(batch[1]), np.float32)
        through_next = evaluator == ONLINE and not model.detach_target
        loss, q_mean, td_error = losses.loss_and_gradient(
            *self.network, batch, self.gaussians, selector, evaluator, through_next, model.loss == "huber", errors
        )
        model._check_finite(loss)
        if indices is not None:
            model._update_priorities(indices, errors)
        model.logger.record_mean("train/q_mean", q_mean)
        model.logger.record_mean("train/td_error", td_error)
        return loss

    def _draw_noise(self, *passes: int) -> None:
        for index in passes:
            for stream in self.draws[index]:
                stream.normal_()

    def _optimize(self, loss: th.Tensor) -> None:
        """For a loss that torch has computed. A weight that it does not depend on has no gradient, and is skipped."""
        for parameter in self.binding.online:
            parameter.grad = None
        loss.backward()
        tables = self.tables.copy()
        tables[GRADIENT] = [0 if grad is None else grad.data_ptr() for grad in map(_grad, self.binding.online)]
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
