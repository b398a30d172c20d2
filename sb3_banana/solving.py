"""When a task counts as solved: at the first episode where the mean of the last 100 scores reaches its threshold."""

import numpy as np
from numpy.typing import ArrayLike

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
