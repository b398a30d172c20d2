"""A look at the replay buffer, from which a model tunes its scales, its weight decay and Rainbow's support."""

from functools import cached_property
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.vec_env import VecNormalize

from sb3_banana.checks import refuse
from sb3_banana.ddqn import targets
from sb3_banana.recipe.mirror import Symmetry, mirror_half
from sb3_banana.recipe.scaling import value_unit

N_RANDOM, N_NEWEST = 256, 512  # transitions. The newest reach back to about the previous review.


class Review:
    """``batch`` is a random one. The rest is read only when it is needed."""

    def __init__(self, buffer: ReplayBuffer, normalizer: VecNormalize | None, gamma: float, gap_penalty: float) -> None:
        self.buffer, self.normalizer, self.gamma, self.gap_penalty = buffer, normalizer, gamma, gap_penalty
        self.batch = buffer.sample(N_RANDOM, env=normalizer)

    @cached_property
    def newest(self) -> Any:
        """None if the buffer cannot say which transitions those are."""
        buffer = self.buffer
        try:
            ages = np.arange(N_NEWEST) // buffer.n_envs % max(buffer.size(), 1)
            return buffer._get_samples((buffer.pos - 1 - ages) % buffer.buffer_size, self.normalizer)
        except (NotImplementedError, AttributeError):
            return None

    def observations(self, mirror: Symmetry | None) -> list[Any]:
        """Batches of what the network learns from. The newest show a rare state as soon as it has been reached."""
        batches = filter(None, (self.batch, self.newest))
        return [(mirror_half(batch, mirror) if mirror else batch).observations for batch in batches]

    def rewards(self) -> th.Tensor:
        """All of them, since a batch would miss the rare ones, unless the buffer keeps them in its own way."""
        buffer = self.buffer
        if not isinstance(getattr(buffer, "rewards", None), np.ndarray) or not buffer.size():
            return self.batch.rewards
        return buffer.to_torch(buffer._normalize_reward(buffer.rewards[: buffer.size()], self.normalizer), copy=False)

    def td_targets(self, batch: Any, target: th.nn.Module) -> th.Tensor:
        """By the target network alone, and with no noise."""
        rewards, q_next = batch.rewards, target(batch.next_observations)
        if self.gap_penalty:
            rewards = rewards - self.gap_penalty * targets.action_gaps(target(batch.observations), batch.actions)
        discounts = self.gamma if batch.discounts is None else batch.discounts
        return targets.td_target(rewards, batch.dones, discounts, q_selector=q_next, q_evaluator=q_next)

    def td_errors(self, online: th.nn.Module, target: th.nn.Module) -> tuple[float, float]:
        """The mean size of the TD error on the newest transitions and on random ones, in units of a typical reward."""
        if self.newest is None:
            refuse("weight_decay", "adaptive", f"a number with a {type(self.buffer).__name__}")
        new, old = (
            self.td_targets(batch, target) - online(batch.observations).gather(1, batch.actions.long())
            for batch in (self.newest, self.batch)
        )
        unit = value_unit(self.rewards(), 1)
        return new.abs().mean().item() / unit, old.abs().mean().item() / unit
