"""Train on VisualBanana-v0 with the shipped YAML, and score each seed on clean frames and on JPEG frames.

    python -m benchmarks.pixels_learning [--seeds 1 2] [--folder runs/pixels] [--figure docs/images/pixels-learning.png]

A seed takes about a quarter of an hour. Finished runs in the folder are reused.
"""

import argparse
from pathlib import Path
from statistics import fmean

from benchmarks.common import describe_machine, print_table, zoo_run
from sb3_banana import evaluate
from sb3_banana.analysis.figure import plot_runs
from sb3_banana.analysis.runs import read_run

EPISODES = 500  # with 100, the luck of the episodes would hide what JPEG does
PLAYER_JPEG_QUALITY = 75


def scores(run: Path, jpeg_quality: int | None) -> str:
    result = evaluate(run, EPISODES, backend="simulator", jpeg_quality=jpeg_quality)
    assert result.interval is not None
    low, high = result.interval
    return f"**{result.mean:.2f}** ({low:.1f} to {high:.1f}); the first 100: {fmean(result.scores[:100]):.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--folder", type=Path, default=Path("runs/pixels"))
    parser.add_argument("--figure", type=Path, help="where to draw the learning curves")
    arguments = parser.parse_args()
    folders = {seed: zoo_run(arguments.folder, "ddqn", "VisualBanana-v0", seed) for seed in arguments.seeds}
    runs = {seed: read_run(folder) for seed, folder in folders.items()}
    if arguments.figure:
        plot_runs({f"seed {seed}": [run] for seed, run in runs.items()}).savefig(arguments.figure)
    rows = []
    for seed, folder in folders.items():
        minutes = float((folder / "cpu_seconds.txt").read_text()) / 60
        training = f"{minutes:.1f}", runs[seed].solved_episode, f"{runs[seed].final_score:.2f}"
        rows.append((seed, *training, scores(folder, None), scores(folder, PLAYER_JPEG_QUALITY)))
    print(describe_machine("pillow"))
    print_table(["Seed", "CPU minutes", "Solved at episode", "Last 100 in training", "Greedy", "Greedy on JPEG"], rows)


if __name__ == "__main__":
    main()
