"""How early the memory agent solves the task, and how high ddqn-best.yml scores, with and without memory.

python -m benchmarks.best [PART ...] [--folder runs/best]
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.common import describe_machine, print_table, run_parts, zoo_run
from sb3_banana import make_env
from sb3_banana.agents.episodes import Episode, play_together
from sb3_banana.agents.models import load_model
from sb3_banana.analysis.runs import read_run
from sb3_banana.analysis.statistics import t_interval
from sb3_banana.sim.scene import Action

MEMORY, PLAIN = "BananaMemory-v0", "Banana-v0"
SEEDS = range(1, 6)  # tuning trained with seeds from 100, and evaluated from 900,000
EVALUATION_SEEDS = range(1_000_000, 1_001_000)
STALL = 24  # turns in a row: twice what a full circle takes
STAND_IN_EPISODES = 40


def best_runs(folder: Path, env_id: str) -> list[Path]:
    return [zoo_run(folder / env_id, "ddqn", env_id, seed, "-conf", "ddqn-best.yml") for seed in SEEDS]


def play_greedily(run: Path, **options: Any) -> tuple[float, int]:
    """The final weights' mean score over the evaluation seeds, and the number of episodes with a stall."""
    model = load_model(run)
    episodes = [Episode(make_env(model, backend="simulator", **options), seed) for seed in EVALUATION_SEEDS]
    turns, stalled = np.zeros(len(episodes), int), np.zeros(len(episodes), bool)
    for actions in play_together(model, episodes):
        turns = np.where(np.isin(actions, (Action.LEFT, Action.RIGHT)), turns + 1, 0)
        stalled |= turns >= STALL
    return float(np.mean([episode.score for episode in episodes])), int(stalled.sum())


def summary(scores: Any) -> list[str]:
    low, high = t_interval(scores) or (np.nan, np.nan)
    return [f"**{np.mean(scores):.2f}** ({low:.2f} to {high:.2f})", ", ".join(f"{score:.2f}" for score in scores)]


def solving(folder: Path) -> None:
    # The default settings. Nothing in them depends on the run's length, so stopping early changes no result.
    stop = ("-params", "stop_when_solved:True")
    runs = [read_run(zoo_run(folder / "default", "ddqn", MEMORY, seed, *stop)) for seed in range(1, 21)]
    row = [", ".join(str(run.solved_episode) for run in runs), ", ".join(f"{run.final_score:.1f}" for run in runs)]
    print_table(["Solved at episode, seeds 1 to 20", "Mean of the last 100 at that moment"], [row])


def scores(folder: Path) -> None:
    smooth = {"bite_slowdown": False, "wall_friction": False}
    rows = []
    for label, env_id, options in (
        ("Without memory", PLAIN, {}),
        ("With memory", MEMORY, {}),
        ("With memory, no bite slowdown or wall friction", MEMORY, smooth),
    ):
        runs = best_runs(folder, env_id)
        means, stalls = zip(*(play_greedily(run, **options) for run in runs), strict=True)
        slowest = max(float((run / "cpu_seconds.txt").read_text()) for run in runs)
        rows.append([label, *summary(means), ", ".join(map(str, stalls)), f"{slowest / 60:.1f}"])
    header = ["`ddqn-best.yml`", "Mean (95% interval)", "Seeds 1 to 5", "Stalls in 1,000", "Most CPU minutes to train"]
    print_table(header, rows)


def play_in_a_row(run: Path, seed: int, **options: Any) -> float:
    """Only the first episode is seeded, since a player must be launched anew for each seed."""
    model, total = load_model(run), 0.0
    with make_env(model, **options) as env:
        for number in range(STAND_IN_EPISODES):
            episode = Episode(env, None if number else seed)
            list(play_together(model, [episode]))
            total += episode.score
    return total / STAND_IN_EPISODES


def stand_in(folder: Path) -> None:
    from tests.unity.stand_ins import make_player

    agents = list(zip(best_runs(folder, MEMORY), EVALUATION_SEEDS, strict=False))
    with tempfile.TemporaryDirectory() as player_folder:
        back_ends = {
            "Simulator": {"backend": "simulator"},
            "Stand-in": {"executable": make_player(Path(player_folder))},
        }
        rows = [
            [label, *summary([play_in_a_row(run, seed, **options) for run, seed in agents])]
            for label, options in back_ends.items()
        ]
    print_table([f"The same {STAND_IN_EPISODES} episodes per agent", "Mean (95% interval)", "Seeds 1 to 5"], rows)


PARTS = {part.__name__: part for part in (solving, scores, stand_in)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)} (default: all)")
    parser.add_argument("--folder", type=Path, default=Path("runs/best"))
    args = parser.parse_args()
    print(describe_machine())
    run_parts(PARTS, args.parts, args.folder)


if __name__ == "__main__":
    main()
