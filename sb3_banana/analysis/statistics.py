"""95% intervals, and the interquartile mean."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

# With three seeds each, all of one setting beat all of an equal one in a tenth of the cases, by luck alone.
MIN_SEEDS = 4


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
    # scipy.stats.bootstrap interpolates between order statistics, which turns infinity into NaN.
    low, high = np.quantile(statistic(draws, axis=1), [0.025, 0.975], method="nearest")
    return float(low), float(high)


def interquartile_mean(values: ArrayLike, axis: int = -1) -> Any:
    """The mean without the lowest and the highest quarter, each rounded down (Agarwal et al. 2021)."""
    return stats.trim_mean(values, 0.25, axis=axis)


def difference_interval(values: ArrayLike, baseline: ArrayLike) -> tuple[float, float] | None:
    """The interval for the interquartile mean of ``values`` minus that of ``baseline``, each resampled on its own.

    None if either has fewer than ``MIN_SEEDS``. The same values always give the same interval.
    """
    samples = np.sort(values), np.sort(baseline)
    sizes = [len(sample) for sample in samples]
    if min(sizes) < MIN_SEEDS:
        return None
    # Resamples of a few seeds vary less than new seeds would. So the percentiles move outward by as much as Student's
    # interval is wider than a normal one: the "expanded percentile interval".
    widened = np.sqrt(min(sizes) / (min(sizes) - 1)) * stats.t.ppf(0.975, 2 * min(sizes) - 2)
    result = stats.bootstrap(
        samples,
        lambda first, second, axis: interquartile_mean(first, axis) - interquartile_mean(second, axis),
        confidence_level=1 - 2 * stats.norm.sf(widened),
        method="percentile",
        random_state=0,
    )
    return float(result.confidence_interval.low), float(result.confidence_interval.high)
