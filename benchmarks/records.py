"""How early the tuned settings solve Banana, and how high they score: plain, with memory and from pixels.

python -m benchmarks.records [PART ...] [--folder runs/records]

Finished runs in the folder are reused. Training all of them takes about three hours of one core.
"""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.common import cpu_seconds, describe_machine, print_table, run_parts, zoo_run
from sb3_banana import make_env
from sb3_banana.agents.episodes import Episode, play_together
from sb3_banana.agents.models import load_model
from sb3_banana.analysis.figure import plot_runs
from sb3_banana.analysis.runs import read_run
from sb3_banana.analysis.statistics import t_interval
from sb3_banana.sim.scene import Action

EVALUATION_SEEDS = range(1_000_000, 1_001_000)  # tuning trained with seeds from 100, and evaluated from 900,000
STALL = 24  # turns in a row: twice what a full circle takes
PHYSICS: dict[str, dict[str, Any]] = {"": {}, ", effects off": {"bite_slowdown": False, "wall_friction": False}}
PLAYER_JPEG = {", JPEG frames": {"jpeg_quality": 75}}


class Recipe(NamedTuple):
    """A training command, and the seeds to run it with."""

    label: str
    algo: str
    env_id: str
    seeds: Sequence[int]
    flags: str = ""

    def runs(self, folder: Path) -> list[Path]:
        folder /= self.label.lower().replace(" ", "-")
        return [zoo_run(folder, self.algo, self.env_id, seed, *self.flags.split()) for seed in self.seeds]


FAST = Recipe("Fast", "ddqn", "Banana-v0", range(1, 11), "-conf ddqn-fast.yml")
FAST_WITHOUT_DECAY = FAST._replace(
    label="Fast without weight decay", flags=FAST.flags + " -params policy_kwargs:dict(net_arch=[256])"
)
# Nothing in this entry depends on the run's length, so stopping early changes no result.
FAST_MEMORY = Recipe("Fast with memory", "ddqn", "BananaMemory-v0", range(1, 21), "-params stop_when_solved:True")
QUICK = Recipe("Quick", "ddqn", "Banana-v0", range(11, 16), "-conf ddqn-quick.yml")
PPO = Recipe("PPO", "ppo", "Banana-v0", range(11, 16))
SHORT_PPO = PPO._replace(label="PPO for half as long", flags="-n 300000")
RAINBOW = Recipe("Rainbow", "rainbow", "Banana-v0", range(101, 111))
PLAIN = Recipe("Without memory", "ddqn", "Banana-v0", range(1, 6), "-conf ddqn-best.yml")
MEMORY = Recipe("With memory", "ddqn", "BananaMemory-v0", range(1, 6), "-conf ddqn-best.yml")
PIXELS = Recipe("From pixels", "ddqn", "VisualBanana-v0", range(1, 3))
RAINBOW_PIXELS = Recipe("Rainbow from pixels", "rainbow", "VisualBanana-v0", range(1, 3))


def most_cpu_seconds(runs: list[Path]) -> float:
    return max(map(cpu_seconds, runs))


def summary(scores: Any) -> list[str]:
    low, high = t_interval(scores) or (np.nan, np.nan)
    return [f"**{np.mean(scores):.2f}** ({low:.2f} to {high:.2f})", ", ".join(f"{score:.2f}" for score in scores)]


def solving(folder: Path) -> None:
    print_solving(folder, FAST, FAST_WITHOUT_DECAY)


def solving_with_memory(folder: Path) -> None:
    print_solving(folder, FAST_MEMORY)


def print_solving(folder: Path, *recipes: Recipe) -> None:
    rows = []
    for recipe in recipes:
        folders = recipe.runs(folder)
        runs = [read_run(run) for run in folders]
        solved = ", ".join(str(run.solved_episode or "unsolved") for run in runs)
        first = [np.mean(run.scores[:100]) for run in runs]
        rows.append([recipe.label, solved, f"{min(first):.1f} to {max(first):.1f}", f"{most_cpu_seconds(folders):.0f}"])
    print_table(["Settings", "Solved at episode, by seed", "Mean of the first 100 episodes", "Most CPU seconds"], rows)


def play_greedily(run: Path, **options: Any) -> tuple[list[float], int]:
    """The saved agent's score for each evaluation seed, and the number of episodes with a stall."""
    model = load_model(run)
    episodes = [Episode(make_env(model, backend="simulator", **options), seed) for seed in EVALUATION_SEEDS]
    turns, stalled = np.zeros(len(episodes), int), np.zeros(len(episodes), bool)
    for actions in play_together(model, episodes):
        turns = np.where(np.isin(actions, (Action.LEFT, Action.RIGHT)), turns + 1, 0)
        stalled |= turns >= STALL
    return [episode.score for episode in episodes], int(stalled.sum())


def scores(folder: Path) -> None:
    rows = []
    for recipe in (PLAIN, MEMORY):
        runs = recipe.runs(folder)
        for condition, options in PHYSICS.items():
            played, stalls = zip(*(play_greedily(run, **options) for run in runs), strict=True)
            minutes = f"{most_cpu_seconds(runs) / 60:.1f}"
            rows.append([recipe.label + condition, *summary(np.mean(played, axis=1)), sum(stalls), minutes])
    print_table(["Agent", "Mean (95% interval)", "Seeds 1 to 5", "Stalls in 5,000", "Most CPU minutes"], rows)


def quick(folder: Path) -> None:
    """The recipes take turns seed by seed, so that a slow spell of the machine hits all of them alike."""
    recipes = QUICK, PPO, SHORT_PPO
    for seed in QUICK.seeds:
        for recipe in recipes:
            recipe._replace(seeds=[seed]).runs(folder)
    print_scores_and_times(folder, *recipes)


def rainbow(folder: Path) -> None:
    print_scores_and_times(folder, RAINBOW)


def print_scores_and_times(folder: Path, *recipes: Recipe) -> None:
    rows = []
    for recipe in recipes:
        runs = recipe.runs(folder)
        times = [f"{cpu_seconds(run):.0f}" for run in runs]
        rows.append([recipe.label, *summary([np.mean(play_greedily(run)[0]) for run in runs]), ", ".join(times)])
    print(f"Seeds {', '.join(map(str, recipes[0].seeds))}")
    print_table(["Agent", "Mean (95% interval)", "Each seed", "CPU seconds of the whole command"], rows)


def pixels(folder: Path) -> None:
    """Two seeds are too few for an interval over seeds, so each agent gets one over its episodes."""
    rows, curves = [], {}
    for recipe in (PIXELS, RAINBOW_PIXELS):
        runs = recipe.runs(folder)
        curves[recipe.label] = [read_run(run) for run in runs]
        for condition, options in (PHYSICS | PLAYER_JPEG).items():
            played, stalls = zip(*(play_greedily(run, **options) for run in runs), strict=True)
            each, minutes = [summary(seed)[0].replace("*", "") for seed in played], most_cpu_seconds(runs) / 60
            rows.append([recipe.label + condition, f"**{np.mean(played):.2f}**", *each, sum(stalls), f"{minutes:.1f}"])
    print_table(["Agent", "Mean", "Seed 1 (95% interval)", "Seed 2", "Stalls in 2,000", "Most CPU minutes"], rows)
    plot_runs(curves).savefig(folder / "pixels-learning.png")


def short_recipe(penalty: float) -> Recipe:
    flags = f"{PLAIN.flags} -n 1200000 -params gap_penalty:{penalty}"
    return PLAIN._replace(label=f"Gap penalty {penalty}", seeds=range(101, 106), flags=flags)


def gap_penalty(folder: Path) -> None:
    rows = []
    for recipe in map(short_recipe, (0, 0.5)):
        played, stalls = zip(*map(play_greedily, recipe.runs(folder)), strict=True)
        rows.append([recipe.label, *summary(np.mean(played, axis=1)), sum(stalls)])
    print_table(["Settings", "Mean (95% interval)", "Seeds 101 to 105", "Stalls in 5,000"], rows)


PARTS = {part.__name__: part for part in (solving, solving_with_memory, quick, rainbow, scores, pixels, gap_penalty)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)} (default: all)")
    parser.add_argument("--folder", type=Path, default=Path("runs/records"))
    args = parser.parse_args()
    print(describe_machine("pillow"))
    run_parts(PARTS, args.parts, args.folder)


if __name__ == "__main__":
    main()
