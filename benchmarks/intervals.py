"""How often `plot` tells two settings apart, on simulated seeds whose true difference is known.

python -m benchmarks.intervals
"""

import argparse
from collections.abc import Callable

import numpy as np
from scipy import stats

from benchmarks.common import print_table
from sb3_banana.analysis.statistics import difference_interval, pooled_iqm

SIZES = ((1, 3), (1, 4), (1, 5), (1, 10), (3, 3), (3, 5))  # tasks, and seeds on each
Draw = Callable[[np.random.Generator, tuple[int, int]], np.ndarray]
SCORES: dict[str, Draw] = {
    "Normal": lambda random, size: random.normal(size=size),
    "A fifth of the seeds fail": lambda random, size: random.normal(size=size) - 10 * (random.random(size) < 0.2),
    "Tasks far apart": lambda random, size: random.normal(size=size) + 10 * np.arange(size[0])[:, None],
}


def plain_interval(first: np.ndarray, second: np.ndarray) -> tuple[float, float]:
    """The stratified percentile bootstrap as it comes."""
    return stats.bootstrap(
        (*first, *second),
        lambda *tasks, axis: pooled_iqm(tasks[: len(first)]) - pooled_iqm(tasks[len(first) :]),
        n_resamples=2000,
        method="percentile",
        random_state=0,
    ).confidence_interval


def rates(draw: Draw, size: tuple[int, int], trials: int) -> list[str]:
    """False verdicts of the plain interval and of ours, and how often ours finds a lead of 2."""
    random, counts = np.random.default_rng(size), np.zeros(3)
    for _ in range(trials):
        first, second = draw(random, size), draw(random, size)
        plain, ours = plain_interval(first, second), difference_interval([*first], [*second]) or (-np.inf, np.inf)
        counts += [not plain[0] <= 0 <= plain[1], not ours[0] <= 0 <= ours[1], ours[0] + 2 > 0]
    return [f"{count / trials:.1%}" for count in counts]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--trials", type=int, default=1000)
    trials = parser.parse_args().trials
    cases = [(name, size) for name in SCORES for size in SIZES if size[0] > 1 or name != "Tasks far apart"]
    print_table(
        ["Scores", "Tasks", "Seeds", "False verdicts, plain bootstrap", "False verdicts, plot", "Finds a lead of 2"],
        ([name, *size, *rates(SCORES[name], size, trials)] for name, size in cases),
    )


if __name__ == "__main__":
    main()
