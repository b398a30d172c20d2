"""When a task counts as solved: at the first episode where the mean of the last 100 scores reaches its threshold."""

from collections import deque
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from sb3_banana.owners import Owner

WINDOW = 100  # episodes
BANANA_THRESHOLD = 13.0


def moving_mean(scores: ArrayLike) -> np.ndarray:
    """For each episode, the mean of the last 100, or of all so far while there are fewer."""
    values = np.asarray(scores, dtype=float)
    return np.convolve(values, np.ones(WINDOW))[: len(values)] / np.minimum(np.arange(1, len(values) + 1), WINDOW)


def solving_episode(scores: ArrayLike, threshold: float = BANANA_THRESHOLD) -> int | None:
    """The first episode, counting from 1, at which the mean of a full 100 reaches the threshold."""
    if np.size(scores) < WINDOW:
        return None
    reached = np.flatnonzero(moving_mean(scores)[WINDOW - 1 :] >= threshold)
    return int(reached[0]) + WINDOW if len(reached) else None


class SolveTracker(Owner):
    """Follows a run's scores, and keeps the ``episode`` that solved its task.

    :param threshold: The mean score that solves the task, or None if it has none.
    """

    SAVED_AS: ClassVar = {
        "threshold": "_reward_threshold",
        "episode": "solved_episode",
        "recent_scores": "_recent_scores",
    }

    def __init__(self, threshold: float | None = None) -> None:
        self.threshold = threshold
        self.episode: int | None = None
        self.recent_scores: deque[float] = deque(maxlen=WINDOW)

    def add(self, score: float, episode: int) -> bool:
        """Count the score of this episode, numbered from 1. True if it is the one that solves the task."""
        self.recent_scores.append(score)
        if self.episode is None and self.threshold is not None and solving_episode(self.recent_scores, self.threshold):
            self.episode = episode
            return True
        return False
