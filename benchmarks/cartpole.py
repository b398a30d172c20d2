"""Whether the shipped YAML solves CartPole-v1, with both algorithms.

python -m benchmarks.cartpole [--folder runs/cartpole]
"""

import argparse
from pathlib import Path

from benchmarks.common import describe_machine, print_table, zoo_run
from sb3_banana import evaluate
from sb3_banana.analysis.runs import read_run

SEEDS = range(1, 6)  # tuning used seeds from 100


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=Path("runs/cartpole"))
    folder = parser.parse_args().folder
    rows = []
    for algo in ("ddqn", "rainbow"):
        runs = [zoo_run(folder / algo, algo, "CartPole-v1", seed) for seed in SEEDS]
        solved = ", ".join(str(read_run(run).solved_episode or "no") for run in runs)
        rows.append([f"`{algo}`", solved, ", ".join(f"{evaluate(run).mean:.0f}" for run in runs)])
    print(describe_machine(), end="\n\n")
    print_table(["`--algo`", "Solved at episode, seeds 1 to 5", "Mean of 100 greedy episodes"], rows)


if __name__ == "__main__":
    main()
