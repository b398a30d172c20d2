"""How far a model has come, and when its next update is due. A run in pieces learns as an uncut one does."""

from typing import Any, ClassVar

import numpy as np
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.type_aliases import TrainFreq, TrainFrequencyUnit

from sb3_banana.owners import Owner

STEP = TrainFrequencyUnit.STEP
MOST_REFILL_STEPS = 10_000


class Run(Owner):
    SAVED_AS: ClassVar = {
        "length": "_linear_horizon",
        "refilled_at": "_refilled_at",
        "earlier_steps": "_earlier_steps",
        "owed_updates": "_owed_updates",
        "scores": "_episode_scores",
    }

    def __init__(self) -> None:
        self.length = 0  # of the first call of learn(), in environment steps. A continued run keeps it.
        self.refilled_at = 0  # the environment step before which the run only collects
        self.earlier_steps = 0  # those that the model had taken before num_timesteps was last set to 0
        self.owed_updates = 0.0  # the part of a gradient step that replay_ratio has left over
        self.scores: list[tuple[int, float]] = []  # of every episode, with the step of the model's life at its end
        # What has been collected toward the next update. It outlasts a callback's stop, so the update comes on time.
        self.steps = self.episodes = 0

    def to_saved(self) -> dict[str, Any]:
        return super().to_saved() | {"_episode_scores": np.array(self.scores)}  # JSON would take three lines for each

    def restore(self, attributes: dict[str, Any]) -> None:
        super().restore(attributes)
        self.scores = [(int(step), float(score)) for step, score in self.scores]

    def begin(self, length: int, steps_before: int) -> None:
        self.length = length
        self.earlier_steps += steps_before
        self.start_rollout()

    def start_rollout(self) -> None:
        self.steps = self.episodes = 0

    def is_update_due(self, train_freq: TrainFreq, step: int) -> bool:
        """Whether the rollout is complete. While the buffer is being refilled, the next one starts instead."""
        if (self.steps if train_freq.unit is STEP else self.episodes) < train_freq.frequency:
            return False
        if step < self.refilled_at:
            self.start_rollout()
        return step >= self.refilled_at

    def updates_for(self, collected_steps: int, gradient_steps: int, replay_ratio: float | None) -> int:
        """How many gradient steps follow a rollout. As in SB3, ``gradient_steps=-1`` is one for each step."""
        if replay_ratio is None:
            return gradient_steps if gradient_steps >= 0 else collected_steps
        updates, self.owed_updates = divmod(self.owed_updates + replay_ratio * collected_steps, 1)
        return int(updates)


def refill_steps(buffer: ReplayBuffer, experience: int, new_steps: int) -> int:
    """How many steps to collect first. A trained network that learns from a handful of transitions forgets the rest.

    :param experience: The environment steps that the network has learned from.
    :param new_steps: Those that it is about to take. Half of them are always left for learning.
    """
    capacity, stored = buffer.buffer_size * buffer.n_envs, buffer.size() * buffer.n_envs
    return int(max(min(MOST_REFILL_STEPS, experience, new_steps // 2, capacity) - stored, 0))
