"""Learning results of the default settings and of the two published agents, on the simulator.

python -m benchmarks.learning [--folder runs/learning] [--plot docs/images/learning.png]
"""

import argparse
from pathlib import Path

import numpy as np

from benchmarks.common import describe_machine, print_table, zoo_run
from sb3_banana.analysis.figure import plot_runs
from sb3_banana.analysis.runs import moving_mean, read_run

SEEDS = range(1, 6)
SETTINGS = {
    "ddqn": (),
    "ddqn-published": ("-conf", "ddqn-published.yml", "-n", "300000"),
    "dqn-published": ("-conf", "dqn-published.yml", "-n", "300000"),
}
# The mean of the last 100 episodes on the real player, averaged over public runs with the course's default DQN
# (46, 46, 33 and 8 runs).
REAL_CURVE = {200: 4.04, 400: 10.38, 600: 14.19, 1000: 15.76}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=Path("runs/learning"))
    parser.add_argument("--plot", type=Path)
    args = parser.parse_args()
    runs = {
        name: [read_run(zoo_run(args.folder / name, "ddqn", "Banana-v0", seed, *arguments)) for seed in SEEDS]
        for name, arguments in SETTINGS.items()
    }
    print(describe_machine(), end="\n\n")
    print_table(
        ["Settings", "Episodes", "Solved at episode, seeds 1 to 5", "Mean of the last 100, seeds 1 to 5"],
        [
            [
                f"`{name}.yml`",
                f"{len(seeds[0].scores):,}",
                ", ".join(str(run.solved_episode) for run in seeds),
                ", ".join(f"{run.final_score:.2f}" for run in seeds),
            ]
            for name, seeds in runs.items()
        ],
    )
    print()
    curves = np.array([moving_mean(run.scores) for run in runs["dqn-published"]])
    print_table(
        ["Episode", "Real player", "Simulator", "Difference", "Seeds 1 to 5"],
        [
            [
                f"{episode:,}",
                real,
                f"{curves[:, episode - 1].mean():.2f}",
                f"{curves[:, episode - 1].mean() - real:+.2f}",
                ", ".join(f"{score:.2f}" for score in curves[:, episode - 1]),
            ]
            for episode, real in REAL_CURVE.items()
        ],
    )
    if args.plot:
        plot_runs(runs).savefig(args.plot, dpi=120)


if __name__ == "__main__":
    main()
