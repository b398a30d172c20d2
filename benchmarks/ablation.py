"""How Rainbow's entry for Banana-v0 does without each of its extensions, in the simulator.

    python -m benchmarks.ablation [--folder runs/extensions] [--seeds 1 2] [--arms rainbow no-noise] [--plot arms.png]

It skips finished runs, so it can be stopped and started again, or be split over several terminals by ``--seeds``.
"""

import argparse
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure

from benchmarks.common import describe_machine, print_table, remembered, zoo_run
from benchmarks.records import play_greedily, summary
from sb3_banana.analysis.comparison import Groups
from sb3_banana.analysis.figure import bootstrap_band
from sb3_banana.analysis.runs import moving_mean, read_run
from sb3_banana.analysis.statistics import t_interval

STEPS = 120_000  # fewer than the entry's own, so that an extension which saves steps has a chance to show it
SWITCHES = {"dueling": False, "prioritized": False, "noisy": False, "n_atoms": 1}
EPSILON = {"exploration_fraction": 0.2}  # in place of the noise


class Arm(NamedTuple):
    label: str
    changes: dict[str, Any]  # to the entry


ARMS = {
    "rainbow": Arm("Rainbow", {}),
    "no-double": Arm("Without the double rule", {"target_rule": "vanilla"}),
    "one-step": Arm("Without n-step returns", {"n_steps": 1}),
    "no-dueling": Arm("Without dueling", {"dueling": False}),
    "no-priorities": Arm("Without priorities", {"prioritized": False}),
    "no-noise": Arm("With epsilon for the noise", {"noisy": False, **EPSILON}),
    "no-c51": Arm("Without C51", {"n_atoms": 1}),
    "none": Arm("Without all six", {"target_rule": "vanilla", "n_steps": 1, **SWITCHES, **EPSILON}),
    "no-mirror": Arm("Without mirroring", {"mirror": False}),
}


def train(folder: Path, name: str, seed: int) -> Path:
    changes = [f"{setting}:{value!r}" for setting, value in ARMS[name].changes.items()]
    arguments = ["-n", str(STEPS), *(["-params", *changes] if changes else [])]
    return zoo_run(folder / name, "rainbow", "Banana-v0", seed, *arguments)


def greedy_score(run: Path) -> float:
    return float(np.mean(remembered(run / "greedy.json", partial(play_greedily, run))[0]))


def print_results(folders: dict[str, list[Path]]) -> None:
    scores = {label: np.array([greedy_score(run) for run in runs]) for label, runs in folders.items()}
    first, rows = next(iter(scores.values())), []
    for label, own in scores.items():
        low, high = t_interval(own - first) or (np.nan, np.nan)
        difference = "" if own is first else f"{np.mean(own - first):+.2f} ({low:+.2f} to {high:+.2f})"
        solved = ", ".join(str(read_run(run).solved_episode or "no") for run in folders[label])
        rows.append([label, *summary(own), difference, solved])
    print_table(["Agent", "Greedy score", "Each seed", "Difference from the first row", "Solved at episode"], rows)


def plot_arms(groups: Groups) -> Figure:
    """A panel for each arm, since all the curves in one would hide each other."""
    curves = {label: np.array([moving_mean(run.scores) for run in runs]) for label, runs in groups.items()}
    figure = Figure(figsize=(10, 7.5), dpi=100, layout="constrained")
    panels = figure.subplots(3, 3, sharex=True, sharey=True).ravel()
    for panel, (label, seeds) in zip(panels, curves.items(), strict=False):
        episodes = np.arange(1, seeds.shape[1] + 1)
        panel.axhline(13, color="0.25", linestyle="--", linewidth=0.8, label="Solved: 13")
        if (yardstick := ARMS["rainbow"].label) in curves:
            panel.plot(episodes, curves[yardstick].mean(axis=0), color="0.55", linewidth=1.2, label=yardstick)
        panel.fill_between(episodes, *bootstrap_band(seeds), color="tab:blue", alpha=0.25, lw=0, label="95% band")
        panel.plot(episodes, seeds.mean(axis=0), color="tab:blue", label=f"Mean of {len(seeds)} seeds")
        panel.set_title(label, fontsize=10)
        panel.spines[["top", "right"]].set_visible(False)
        panel.tick_params(labelbottom=True)
    for panel in panels[len(curves) :]:
        panel.set_axis_off()
    panels[0].legend(loc="lower right", frameon=False, fontsize=9)
    figure.supxlabel("Episode")
    figure.supylabel("Mean score of the last 100 episodes, in the simulator")
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--folder", type=Path, default=Path("runs/extensions"))
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3, 4, 5])
    parser.add_argument("--arms", nargs="+", choices=ARMS, default=list(ARMS))
    parser.add_argument("--plot", type=Path)
    args = parser.parse_args()
    folders = {ARMS[name].label: [train(args.folder, name, seed) for seed in args.seeds] for name in args.arms}
    print(describe_machine(), end="\n\n")
    print_results(folders)
    if args.plot:
        plot_arms({label: [read_run(run) for run in runs] for label, runs in folders.items()}).savefig(args.plot)


if __name__ == "__main__":
    main()
