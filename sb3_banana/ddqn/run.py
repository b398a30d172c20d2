"""How long a run is, and when its next update is due. A run in pieces then learns as an uncut one does."""

from typing import ClassVar

from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.type_aliases import TrainFreq, TrainFrequencyUnit

from sb3_banana.owners import Owner

STEP = TrainFrequencyUnit.STEP
MOST_REFILL_STEPS = 10_000
REVIEW_INTERVAL = 750  # environment steps and gradient steps, counted together


class Run(Owner):
    SAVED_AS: ClassVar = {"length": "_linear_horizon", "refilled_at": "_refilled_at", "reviewed_at": "_reviewed_at"}

    def __init__(self) -> None:
        self.length = 0  # of the first call of learn(), in environment steps. A continued run keeps it.
        self.refilled_at = 0  # the environment step before which the run only collects
        self.reviewed_at: int | None = None
        # What has been collected toward the next update. It outlasts a callback's stop, so the update comes on time.
        self.steps = self.episodes = 0

    def begin(self, length: int) -> None:
        self.length = length
        self.start_rollout()

    def start_rollout(self) -> None:
        self.steps = self.episodes = 0

    def count_step(self, ended_episodes: int) -> None:
        self.steps += 1
        self.episodes += ended_episodes

    def is_update_due(self, train_freq: TrainFreq, step: int) -> bool:
        """Whether the rollout is complete. While the buffer is being refilled, the next one starts instead."""
        if (self.steps if train_freq.unit is STEP else self.episodes) < train_freq.frequency:
            return False
        if step < self.refilled_at:
            self.start_rollout()
        return step >= self.refilled_at

    def is_review_due(self, clock: int) -> bool:
        is_due = self.reviewed_at is None or not 0 <= clock - self.reviewed_at < REVIEW_INTERVAL
        self.reviewed_at = clock if is_due else self.reviewed_at
        return is_due

    def fraction_done(self, step: int, since: int = 0) -> float:
        """From 0 at the environment step ``since`` to 1 a run's length later, where it stays."""
        return min(max(step - since, 0) / self.length, 1.0) if self.length else 0.0


def refill_steps(buffer: ReplayBuffer, experience: int, new_steps: int, learning_starts: int) -> int:
    """How many steps to collect first. A trained network that learns from a handful of transitions forgets the rest.

    :param experience: The environment steps that the network has learned from.
    :param new_steps: Those that it is about to take.
    """
    wanted = max(min(MOST_REFILL_STEPS, experience, new_steps // 2), min(learning_starts, experience, new_steps))
    capacity, stored = buffer.buffer_size * buffer.n_envs, buffer.size() * buffer.n_envs
    return int(max(min(wanted, capacity) - stored, 0))
