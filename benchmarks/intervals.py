"""How often `plot` tells two settings apart, on simulated seeds whose true difference is known.

python -m benchmarks.intervals
"""

import argparse
from collections.abc import Callable

import numpy as np
from scipy import stats

from benchmarks.common import print_table
from sb3_banana.analysis.statistics import difference_interval, interquartile_mean

SEEDS = (3, 4, 5, 10)
Draw = Callable[[np.random.Generator, int], np.ndarray]
SCORES: dict[str, Draw] = {
    "Normal": lambda random, count: random.normal(size=count),
    "A fifth of the seeds fail": lambda random, count: random.normal(size=count) - 10 * (random.random(count) < 0.2),
}


def plain_interval(first: np.ndarray, second: np.ndarray) -> tuple[float, float]:
    """The percentile bootstrap as it comes."""
    return stats.bootstrap(
        (first, second),
        lambda a, b, axis: interquartile_mean(a, axis) - interquartile_mean(b, axis),
        n_resamples=2000,
        method="percentile",
        random_state=0,
    ).confidence_interval


def rates(draw: Draw, seeds: int, trials: int) -> list[str]:
    """False verdicts of the plain interval and of ours, and how often ours finds a lead of 2."""
    random, counts = np.random.default_rng(seeds), np.zeros(3)
    for _ in range(trials):
        first, second = draw(random, seeds), draw(random, seeds)
        plain, ours = plain_interval(first, second), difference_interval(first, second) or (-np.inf, np.inf)
        counts += [not plain[0] <= 0 <= plain[1], not ours[0] <= 0 <= ours[1], ours[0] + 2 > 0]
    return [f"{count / trials:.1%}" for count in counts]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--trials", type=int, default=1000)
    trials = parser.parse_args().trials
    print_table(
        ["Scores", "Seeds", "False verdicts, plain bootstrap", "False verdicts, plot", "Finds a lead of 2"],
        [[name, seeds, *rates(draw, seeds, trials)] for name, draw in SCORES.items() for seeds in SEEDS],
    )


if __name__ == "__main__":
    main()
