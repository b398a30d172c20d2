"""From settings to a model: the checks, the defaults that depend on other settings, and the replay buffer.

All of it runs in ``_setup_model``, because the keywords of ``load`` never pass through ``__init__``.
"""

import sys
from typing import Any

from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.her import HerReplayBuffer

from sb3_banana.checks import number, refuse, switch, weights, whole_number
from sb3_banana.ddqn.buffer_choice import (
    check_fits_in_memory,
    default_buffer,
    observation_bytes,
    stacked_frames,
    stacked_images,
)
from sb3_banana.ddqn.episodic import EpisodicDQN
from sb3_banana.ddqn.mirror import Mirror, find_mirror

DEFAULT_TAU = 0.001
DEFAULT_DECAY = 0.995
MAY_BE_AUTO = ("tau", "exploration_decay", "exploration_initial_eps", "exploration_final_eps")


class ConfiguredDQN(EpisodicDQN):
    # SB3 types these as plain numbers. Here they may also be None or "auto".
    tau: Any
    target_update_interval: Any
    exploration_fraction: Any
    max_grad_norm: Any
    mirror: bool
    _mirror: Mirror | None = None

    def _setup_model(self) -> None:
        automatic = [name for name in MAY_BE_AUTO if getattr(self, name) == "auto"]
        self._check_settings()
        self._automatic = {name: getattr(self, name) for name in automatic}
        if self.replay_buffer is None:
            self.replay_buffer = self._make_replay_buffer()
        # SB3 would write its choice of buffer into the settings, where it outlives a change of n_steps or gamma on
        # load. It also needs numbers for the interval and the fraction.
        for_sb3 = {
            "replay_buffer_class": ReplayBuffer,
            "n_steps": 1,
            "target_update_interval": sys.maxsize,
            "exploration_fraction": self._linear_fraction(),
        }
        ours = {name: getattr(self, name) for name in for_sb3}
        vars(self).update(for_sb3)
        super()._setup_model()
        vars(self).update(ours)
        self._unused_schedule = self.exploration_schedule
        if self.mirror and self.env is not None:
            self._symmetry()

    def _check_settings(self) -> None:
        for name, low in (("buffer_size", 1), ("batch_size", 1), ("n_steps", 1), ("learning_starts", 0)):
            setattr(self, name, whole_number(name, getattr(self, name), low))
        self.gradient_steps = whole_number("gradient_steps", self.gradient_steps, -1)
        self.gamma = number("gamma", self.gamma, 0, 1)
        self.optimize_memory_usage = switch("optimize_memory_usage", self.optimize_memory_usage)
        # Zero is allowed: Zoo's enjoy loads every model with it.
        number("learning_rate", self.learning_rate(1.0) if callable(self.learning_rate) else self.learning_rate, 0)
        if self.max_grad_norm is not None:
            self.max_grad_norm = number("max_grad_norm (None for no clipping)", self.max_grad_norm, 0, above=True)
        if self.target_update_interval is not None:
            self.target_update_interval = whole_number("target_update_interval", self.target_update_interval, 1)
        if self.tau == "auto":
            self.tau = DEFAULT_TAU if self.target_update_interval is None else 1.0
        self.tau = number("tau", self.tau, 0, 1, above=True)
        self._check_train_freq()
        self._check_exploration()

    def _check_train_freq(self) -> None:
        given: Any = self.train_freq
        count, unit = given if isinstance(given, tuple | list) and len(given) == 2 else (given, "step")
        self.train_freq = (whole_number("train_freq", count, 1), unit)  # SB3 checks the unit

    def _check_exploration(self) -> None:
        start = self.exploration_initial_eps = number("exploration_initial_eps", self.exploration_initial_eps, 0, 1)
        floor = self.exploration_final_eps = number("exploration_final_eps", self.exploration_final_eps, 0, 1)
        if self.exploration_fraction is not None:
            self.exploration_fraction = number("exploration_fraction", self.exploration_fraction, 0)
        if self.exploration_weights is not None:
            n_actions = int(self.action_space.n)  # type: ignore[attr-defined]
            self.exploration_weights = weights("exploration_weights", self.exploration_weights, n_actions)
        if self.exploration_decay == "auto":
            self.exploration_decay = DEFAULT_DECAY if self.exploration_fraction is None else None
        if self.exploration_decay is None:
            return
        self.exploration_decay = number("exploration_decay", self.exploration_decay, 0, 1, above=True)
        if self.exploration_fraction is not None:
            raise ValueError(
                f"exploration_fraction={self.exploration_fraction} asks for a linear schedule, and "
                f"exploration_decay={self.exploration_decay} for a decay per episode. Set one of them to None."
            )
        if floor > start:
            refuse("exploration_final_eps", floor, f"at most exploration_initial_eps ({start})")

    def _make_replay_buffer(self) -> ReplayBuffer:
        space, keywords = self.observation_space, dict(self.replay_buffer_kwargs)
        for name in ("gamma", "n_steps") if self.replay_buffer_class is None else ("gamma",):
            if keywords.get(name, getattr(self, name)) != getattr(self, name):
                refuse(f"{name} in replay_buffer_kwargs", keywords[name], f"the model's own, {getattr(self, name)}")
        if self.replay_buffer_class is None:
            if self.optimize_memory_usage and self.n_steps > 1:
                refuse("n_steps", self.n_steps, "1 when optimize_memory_usage is True")
            frames = (self.frame_stack or 1) if self.env is None else stacked_frames(self.env)
            n_stack = 1 if self.optimize_memory_usage else stacked_images(space, frames)
            buffer_class, own_keywords = default_buffer(space, self.n_steps, self.gamma, n_stack)
            keywords.update(own_keywords)
            if self.env is not None:
                copies = 1 if self.optimize_memory_usage or n_stack > 1 else 2
                check_fits_in_memory(self.buffer_size, copies * observation_bytes(space) / n_stack)
        else:
            buffer_class = self.replay_buffer_class
            if self.n_steps not in (1, keywords.get("n_steps")):
                raise ValueError(
                    f"n_steps={self.n_steps} would not reach your replay_buffer_class, {buffer_class.__name__}. "
                    "Give n_steps and gamma in replay_buffer_kwargs if it takes them, or else set n_steps=1."
                )
            if issubclass(buffer_class, HerReplayBuffer):
                keywords["env"] = self.env
        buffer = buffer_class(
            self.buffer_size,
            space,
            self.action_space,
            device=self.device,
            n_envs=self.n_envs,
            optimize_memory_usage=self.optimize_memory_usage,
            **keywords,
        )
        if hasattr(buffer, "gamma"):  # else an n-step buffer that is given none would use a default of its own
            buffer.gamma = self.gamma
        return buffer

    def _symmetry(self) -> Mirror:
        if self._mirror is None:
            assert self.env is not None
            self._mirror = find_mirror(self.env)
        return self._mirror

    def set_env(self, env: Any, force_reset: bool = True) -> None:
        super().set_env(env, force_reset)
        self._mirror = None

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_mirror", "_unused_schedule"]
