"""95% intervals."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats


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
