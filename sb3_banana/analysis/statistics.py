"""95% intervals, and the interquartile mean."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

# With three seeds each, all of one setting beat all of an equal one in a tenth of the cases, by luck alone.
MIN_SEEDS = 4
ByTask = Sequence[np.ndarray]  # for each task, the scores of a setting's seeds


def t_interval(values: ArrayLike) -> tuple[float, float] | None:
    """Student's interval for the mean of independent values, such as episodes. None for a single value."""
    sample = np.asarray(values, dtype=float)
    if len(sample) < 2:
        return None
    half_width = stats.t.ppf(0.975, len(sample) - 1) * sample.std(ddof=1) / np.sqrt(len(sample))
    return float(sample.mean() - half_width), float(sample.mean() + half_width)


def bootstrap_interval(
    values: ArrayLike, statistic: Callable = np.mean, resamples: int = 10_000
) -> tuple[float, float]:
    """The percentile bootstrap interval for a statistic of seeds. The same values always give the same interval.

    :param values: May hold infinity, for a run that never got there, if the statistic is a median.
    :param statistic: Takes an array and ``axis``.
    """
    sample = np.sort(np.asarray(values, dtype=float))
    draws = np.random.default_rng(0).choice(sample, (resamples, len(sample)))
    return _percentiles(statistic(draws, axis=1))


def pooled_iqm(scores: ByTask) -> Any:
    """The mean of all runs but the lowest and the highest quarter, each rounded down (Agarwal et al. 2021)."""
    return stats.trim_mean(np.concatenate(scores, axis=-1), 0.25, axis=-1)


def iqm_interval(scores: ByTask) -> tuple[float, float] | None:
    """The percentile interval of the stratified bootstrap, as in rliable. None if a task has a single seed."""
    return _percentiles(_resampled_iqms(scores, np.random.default_rng(0))) if min(map(len, scores)) > 1 else None


def difference_interval(scores: ByTask, baseline: ByTask) -> tuple[float, float] | None:
    """The interval for the IQM of ``scores`` minus that of ``baseline``, each resampled on its own.

    None with fewer than ``MIN_SEEDS`` on one task, or than one less on each of several.
    """
    seeds = min(map(len, [*scores, *baseline]))
    if seeds < MIN_SEEDS - (len(scores) > 1):
        return None
    # Resamples of a few seeds vary less than new seeds would. So the percentiles move outward by as much as Student's
    # interval is wider than a normal one: the "expanded percentile interval".
    widened = np.sqrt(seeds / (seeds - 1)) * stats.t.ppf(0.975, 2 * seeds - 2)
    random = np.random.default_rng(0)
    return _percentiles(_resampled_iqms(scores, random) - _resampled_iqms(baseline, random), stats.norm.sf(widened))


def _resampled_iqms(scores: ByTask, random: np.random.Generator, resamples: int = 10_000) -> np.ndarray:
    """Seeds are drawn within each task. They are sorted, so that their order cannot change an interval."""
    return pooled_iqm([random.choice(np.sort(seeds), (resamples, len(seeds))) for seeds in scores])


def _percentiles(draws: np.ndarray, tail: float = 0.025) -> tuple[float, float]:
    # Interpolating between order statistics, as scipy.stats.bootstrap does, would turn infinity into NaN.
    low, high = np.quantile(draws, [tail, 1 - tail], method="nearest")
    return float(low), float(high)
