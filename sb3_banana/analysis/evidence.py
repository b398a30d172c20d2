"""Signs of the usual reasons that a run fails. Each is a function of plain numbers."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

_STANDARD_ERRORS = 2.5  # how far apart two means must be to count as different
_LAGS, _FOLDS = 4, 5
_MOST_ACTIONS = 20  # each gets a regression of its own


def exceeds(values: ArrayLike, others: ArrayLike) -> bool:
    """Whether the mean of ``values`` is higher than that of ``others`` by more than chance explains."""
    first, second = np.asarray(values, float), np.asarray(others, float)
    error = np.sqrt(first.var() / max(len(first) - 1, 1) + second.var() / max(len(second) - 1, 1))
    return bool(first.mean() - second.mean() > _STANDARD_ERRORS * error + 1e-9 * abs(second.mean()))


def cycle_length(observations: Sequence[object]) -> int | None:
    """The length of the cycle that an episode was going through when it ended: at least 3 times, and for 10 steps."""
    backward = list(observations[::-1])
    if backward[0] not in backward[1:]:
        return None
    length = backward.index(backward[0], 1)
    span = max(3 * length, 10)
    return length if len(backward) >= span and backward[: span - length] == backward[length:span] else None


def late_rise(steps: np.ndarray, scores: np.ndarray) -> tuple[float, float] | None:
    """The mean scores of a run's last two quarters, if the rise between them is a fifth or more of the whole one."""
    quarter = np.minimum(4 * steps // steps[-1], 3)
    first, third, last = (scores[quarter == number] for number in (0, 2, 3))
    if min(map(len, (first, third, last))) < 3 or not (exceeds(last, third) and exceeds(last, first)):
        return None
    return (third.mean(), last.mean()) if last.mean() - third.mean() > (last.mean() - first.mean()) / 5 else None


def past_predicts_rewards(now: np.ndarray, action: np.ndarray, reward: np.ndarray, episode: np.ndarray) -> bool:
    """Whether earlier observations explain much of what the present one and the action leave open of the reward.

    Each array has a row for each step of random play. ``now`` has the observations, and ``episode`` counts up.
    """
    # The episode's first observation, which also stands in for those before it, and the last few.
    rows, start = np.arange(len(now)), np.searchsorted(episode, episode)
    past = np.hstack([now[start], *(now[np.maximum(rows - lag, start)] for lag in range(1, _LAGS + 1))])
    now = np.hstack([now, (rows - start)[:, None] == np.arange(_LAGS)])  # or the past would win by telling the time
    # A cue is often paid for at the last step only, which a linear fit to all steps would drown.
    for steps in (rows, np.flatnonzero(np.diff(episode, append=-1))):
        if np.ptp(reward[steps]) > 0 and len(set(action)) <= _MOST_ACTIONS:
            fit = (action[steps], reward[steps], episode[steps])
            without, within = _held_out_errors(now[steps], *fit), _held_out_errors(np.hstack([now, past])[steps], *fit)
            gain = without - within
            if gain.sum() > max(without.sum() / 3, len(steps) * reward[steps].var() / 10) and exceeds(gain, [0]):
                return True
    return False


def _held_out_errors(inputs: np.ndarray, actions: np.ndarray, rewards: np.ndarray, episodes: np.ndarray) -> np.ndarray:
    """Each episode's squared error, under a ridge regression for each action that was fitted to other episodes."""
    inputs = np.column_stack([(inputs - inputs.mean(axis=0)) / (inputs.std(axis=0) + 1e-9), np.ones(len(inputs))])
    errors = rewards - rewards.mean()
    for action in np.unique(actions):
        rows = np.flatnonzero(actions == action)
        x, y = inputs[rows], errors[rows]
        gram, moments = x.T @ x + np.eye(x.shape[1]), x.T @ y
        for fold in range(_FOLDS):
            out = episodes[rows] % _FOLDS == fold
            weights = np.linalg.solve(gram - x[out].T @ x[out], moments - x[out].T @ y[out])
            errors[rows[out]] = y[out] - x[out] @ weights
    return np.bincount(episodes, errors**2)
