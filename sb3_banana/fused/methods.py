"""The twins of a model's methods: each has its method's name and arguments, and calls the compiled functions."""

import math
from functools import cache, partial
from operator import attrgetter, is_not
from typing import Any

import numpy as np
import torch as th

from sb3_banana.fused import batches
from sb3_banana.fused.binding import Binding
from sb3_banana.fused.definitions import SEALS
from sb3_banana.fused.encoding import Encoder
from sb3_banana.fused.kernels import losses, updates
from sb3_banana.fused.kernels.updates import GRADIENT, ONLINE, TARGET
from sb3_banana.fused.layout import ILLEGAL, ROW, constants
from sb3_banana.fused.verdict import ACTING, LOSS, OPTIMIZER, SAMPLING, TARGET_UPDATE, Learner, Twins, Verdict

_stored = attrgetter("actions", "rewards", "dones", "timeouts")
_grad = attrgetter("grad")


class Number(float):
    """The compiled loss. ``train`` asks for its ``item``, as it would a tensor's."""

    item = float.__float__


class Size(int):
    """``np.random.randint`` spends half of its time on ``np.prod(size)``, unless the size knows the answer."""

    def prod(self, **_: Any) -> int:
        return self


def stand_in(model: Learner, names: tuple[str, ...], twins: dict[str, Any]) -> Any:
    """What ``train`` gets as ``self``: an object with the model's attributes ``names``, but for some ``twins``.

    So ``train`` runs as written and is the only loop, and the twins' batches never reach other code.
    """
    attributes = {name: property(attrgetter(f"_model.{name}")) for name in names}
    return type("StandIn", (), {**attributes, **twins, "_model": model})()


class CompiledMethods:
    """The twins of the parts that ``verdict`` allows. ``twins`` maps each ``@twinned`` method to what runs for it."""

    def __init__(self, model: Learner, declared: Twins, verdict: Verdict) -> None:
        self.model, self.parts, self.is_prioritized = model, verdict.fused_parts, declared.is_prioritized
        self.optimizer = model.policy.optimizer
        self.binding = Binding(verdict, (model.q_net, model.q_net_target), self.optimizer)
        self.tables, self.sizes = self.binding.tables, self.binding.sizes
        # Whether code of the user's may run inside train(), and change the model after it has been checked.
        self.runs_users_code = bool(verdict.obstacles) or type(model) not in SEALS
        # The class that has written train(): DoubleDQN, or a user's copy of it.
        algorithm = next(each for each in reversed(type(model).__mro__) if each in SEALS)
        self.methods = {name: getattr(x, "__wrapped__", x) for name, x in SEALS[algorithm].names[algorithm].items()}
        # Whether none of it runs in a rollout: a subclass may have a _loss and new methods, but overrides nothing else.
        names = {name for cls in type(model).__mro__ if cls not in (*SEALS, *algorithm.__mro__) for name in vars(cls)}
        overridden = {name for name in names if hasattr(algorithm, name) and not name.startswith(("__", "_abc"))}
        self.has_plain_rollouts = overridden <= {"_loss"} and self.parts >= {ACTING, TARGET_UPDATE}
        if verdict.layout is not None:
            head: Any = declared.find_head(model.q_net)
            (layers, draws), n_actions = verdict.layout, int(model.policy.action_space.n)
            self.encoder = Encoder(model.observation_space, model.q_net, head.planes)
            mask_end = self.encoder.end_of("action_mask") if model.uses_masks else 0
            self.constants = [tensor.numpy() for tensor in constants(model.q_net, head)]  # this holds their memory
            shared = np.array([(x.ctypes.data, x.size, len(x)) for x in self.constants], np.int64)
            self.network = np.array(layers, ROW), self.tables, n_actions, mask_end, ILLEGAL, shared
            gaussians = th.zeros(3, sum(draws), dtype=th.float32)  # a row for each pass of a gradient step
            self.gaussians, self.draws = gaussians.numpy(), [row.split_with_sizes(draws) for row in gaussians if draws]
            self.acting_gaussians = self.gaussians[0, :0], self.gaussians[0]  # without noise, and with it
            self.roles = {model.q_net: ONLINE, model.q_net_target: TARGET}
            self.env_rows = np.empty((model.n_envs, self.encoder.width), np.float32)
            # One for each size, and with or without weights. Making them anew for every update would take longer.
            self.kept_batch = cache(lambda size, _: batches.empty_batch(size, self.encoder.width))
            self.kept_values = cache(lambda size: np.empty((size, n_actions), np.float32))
            self.indices: np.ndarray | None = None  # of the newest batch, if it was drawn by priority

        own = {ACTING: self._greedy_actions, OPTIMIZER: self._optimize, TARGET_UPDATE: self._update_target}
        self.twins: dict[Any, Any] = {
            self.methods[twin.__name__]: twin for part, twin in own.items() if part in self.parts
        }
        train = self.methods["train"]
        self.twins[train] = partial(train, stand_in(model, train.__code__.co_names, self._twins_in_train()))

    def _twins_in_train(self) -> dict[str, Any]:
        methods: list[Any] = [self._sample, self._penalize_gaps, self._loss] if LOSS in self.parts else []
        methods += [self._optimize] if self.parts & {LOSS, OPTIMIZER} else []
        methods += [self._update_target] if TARGET_UPDATE in self.parts else []
        return {method.__name__: method for method in methods}

    def _greedy_actions(self, observation: Any, network: Any, noise: bool) -> np.ndarray:
        model = self.model
        role = self.roles.get(network)
        if observation is not model._last_obs or not model._is_exploring or role is None:  # these may be anything
            return self.methods["_greedy_actions"](model, observation, network, noise)
        if noise and self.draws:
            self._draw_noise(0)
        rows, actions = self.encoder.rows_of(observation, self.env_rows), np.empty(len(self.env_rows), np.int64)
        losses.q_and_best(self.network, role, rows, self.acting_gaussians[noise], self.kept_values(len(rows)), actions)
        return actions

    def _sample(self, batch_size: int) -> Any:
        """A batch from the random numbers that SB3 would draw, or SB3's samples if they are too unusual for one."""
        model, buffer, prioritized = self.model, self.model.replay_buffer, self.is_prioritized(self.model)
        if SAMPLING not in self.parts:
            samples = model._sample(batch_size)
            self.indices = samples.indices if prioritized else None
            return batches.from_samples(samples, self.encoder, model.gamma, prioritized) or samples
        batch, places = self.kept_batch(batch_size, prioritized), np.zeros((2, batch_size), np.int64)
        if prioritized:
            self.indices, batch[-1][:] = model._draw_by_priority(batch_size)
            np.divmod(self.indices, buffer.n_envs, places[0], places[1])
        else:
            self.indices, places[0] = None, np.random.randint(0, buffer.size(), Size(batch_size))
            if buffer.n_envs > 1:  # with one choice, NumPy would draw nothing
                places[1] = np.random.randint(0, buffer.n_envs, Size(batch_size))
        n_steps, gamma = getattr(buffer, "n_steps", 1), float(getattr(buffer, "gamma", model.gamma))
        newest, limit = (buffer.pos - 1) % buffer.buffer_size, model._reviews.reward_limit or math.inf
        batches.gather(batch, _stored(buffer), places, newest, n_steps, gamma, float(limit))
        self.encoder.encode(buffer.observations, places[0], batch[0])
        self.encoder.encode(buffer.next_observations, places[1], batch[0][batch_size:])
        if model._mirror:
            batches.mirror_half(batch, *model._mirror)
        self.encoder.add_planes(batch[0])
        return batch

    def _penalize_gaps(self, batch: Any) -> Any:
        if type(batch) is not tuple:
            return self.model._penalize_gaps(batch)
        self._follow_users_changes()
        q_values, best = self.kept_values(len(batch[1])), np.empty_like(batch[1])
        losses.q_and_best(self.network, TARGET, batch[0][: len(best)], self.acting_gaussians[False], q_values, best)
        limit = self.model._reviews.fine_limit or math.inf
        batches.penalize_gaps(batch, q_values, best, float(self.model.gap_penalty), float(limit))
        return batch

    def _loss(self, batch: Any, selector: th.nn.Module, evaluator: th.nn.Module) -> Any:
        """Unlike its method, this writes the gradient at once, and returns the loss as a number."""
        model, online, gradients = self.model, self.binding.online, self.binding.gradients
        if type(batch) is not tuple:
            return model._loss(batch, selector, evaluator)
        self._follow_users_changes()
        if any(map(is_not, map(_grad, online), gradients)):  # where optimizers and callbacks look for them
            for parameter, gradient in zip(online, gradients, strict=True):
                parameter.grad = gradient
        if self.draws:
            self._draw_noise(*((0, 2) if evaluator is selector else (0, 1, 2)))
        errors = np.empty(len(batch[1]), np.float32)
        roles = ONLINE if selector is model.q_net else TARGET, ONLINE if evaluator is model.q_net else TARGET
        through_next = evaluator is model.q_net and not model.detach_target
        loss, q_mean, td_error = losses.loss_and_gradient(
            self.network, batch, self.gaussians, *roles, through_next, losses.LOSSES.index(model.loss), errors
        )
        if self.indices is not None and math.isfinite(loss):
            model._update_priorities(self.indices, errors)
        model.logger.record_mean("train/q_mean", q_mean)
        model.logger.record_mean("train/td_error", td_error)
        return Number(loss)

    def _optimize(self, loss: Any) -> None:
        tables = self.tables
        if type(loss) is not Number:  # a weight that it does not depend on gets no gradient, and is skipped
            for parameter in self.binding.online:
                parameter.grad = None
            unit = getattr(self.model.q_net, "unit", None)
            (loss if unit is None else loss / unit[0] ** 2).backward()
            self._follow_users_changes()
            tables = tables.copy()
            tables[GRADIENT] = [0 if grad is None else grad.data_ptr() for grad in map(_grad, self.binding.online)]
        if self.model.max_grad_norm is not None:
            updates.clip_gradient(tables, self.sizes, float(self.model.max_grad_norm))
        if OPTIMIZER not in self.parts:
            self.optimizer.step()
            return
        adam = self.optimizer.param_groups[0]
        updates.adam_step(
            tables, self.sizes, *map(float, (adam["lr"], *adam["betas"], adam["eps"], adam["weight_decay"]))
        )

    def _update_target(self) -> None:
        self._follow_users_changes()
        updates.soft_update(self.tables, self.sizes, float(self.model.tau))

    def _follow_users_changes(self) -> None:
        if self.runs_users_code and not self.binding.follow_tensors():
            raise ValueError("A tensor has changed its shape or type in the middle of an update. Set fused=False.")

    def _draw_noise(self, *passes: int) -> None:
        for index in passes:
            for stream in self.draws[index]:
                stream.normal_()
