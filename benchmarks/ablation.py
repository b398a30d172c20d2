"""What each of Rainbow's extensions does on Banana-v0 (the simulator), next to the agents without them.

    python -m benchmarks.ablation [--folder runs/ablation] [--seeds 1 2] [--arms dueling noisy] [--plot ablation.png]

It skips finished runs, so it can be stopped and started again, or be split over several terminals by ``--seeds``.
"""

import argparse
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure

from benchmarks.common import describe_machine, print_table, zoo_run
from sb3_banana.analysis.comparison import Groups, summarize
from sb3_banana.analysis.figure import bootstrap_band
from sb3_banana.analysis.runs import moving_mean, read_run

STEPS = 200_100  # 667 whole episodes
# Epsilon as in dqn.yml and qrdqn.yml. With ddqn.yml's slower decay, the schedule alone sets the solving episode.
EPSILON = {"exploration_fraction": 0.2, "exploration_decay": None}
# Every arm has the settings of ddqn.yml, in place of those that rainbow.yml has been tuned to.
UNTUNED = {"mirror": False, "gap_penalty": 0, "gamma": 0.99, "tau": 0.001, "learning_rate": 0.0005, "train_freq": 4}
UNTUNED |= {"buffer_size": 100_000, "learning_starts": 64, "n_steps": 3, "v_min": -2, "v_max": 10}
ALL_OFF = UNTUNED | {"n_steps": 1, "dueling": False, "prioritized": False, "noisy": False, "n_atoms": 1}


class Arm(NamedTuple):
    label: str
    algo: str
    changes: dict[str, Any]  # to the algorithm's shipped YAML


ARMS = {
    "dqn": Arm("SB3's DQN", "dqn", {}),
    "qrdqn": Arm("QR-DQN", "qrdqn", {}),
    "vanilla": Arm("ddqn, vanilla", "ddqn", {**EPSILON, "target_rule": "vanilla"}),
    "double": Arm("ddqn, double", "ddqn", {**EPSILON, "target_rule": "double"}),
    "randomized": Arm("ddqn, randomized", "ddqn", EPSILON),
    "n_steps": Arm("double + 3-step returns", "ddqn", {**EPSILON, "target_rule": "double", "n_steps": 3}),
    "dueling": Arm("double + dueling", "rainbow", {**ALL_OFF, **EPSILON, "dueling": True}),
    "prioritized": Arm("double + prioritized", "rainbow", {**ALL_OFF, **EPSILON, "prioritized": True}),
    "noisy": Arm("double + noisy (no epsilon)", "rainbow", {**ALL_OFF, "noisy": True}),
    "c51": Arm("double + C51", "rainbow", {**ALL_OFF, **EPSILON, "n_atoms": 51}),
    "rainbow": Arm("Rainbow as shipped (no epsilon)", "rainbow", UNTUNED),
}


def train(folder: Path, name: str, seed: int) -> Path:
    changes = [f"{setting}:{value!r}" for setting, value in ARMS[name].changes.items()]
    arguments = ["-n", str(STEPS), *(["-params", *changes] if changes else [])]
    return zoo_run(folder / name, ARMS[name].algo, "Banana-v0", seed, *arguments)


def print_results(groups: Groups) -> None:
    rows = []
    for summary, runs in zip(summarize(groups), groups.values(), strict=True):
        solved = ", ".join(str(run.solved_episode or "no") for run in runs)
        finals = ", ".join(f"{run.final_score:.1f}" for run in runs)
        rows.append([*map(summary.get, ("Setting", "Episodes to solve")), solved, summary["Final score"], finals])
    print_table(["Agent", "Episodes to solve", "Each seed", "Final score", "Each seed"], rows)


def plot_arms(groups: Groups) -> Figure:
    """A panel for each arm, since eleven curves in one would hide each other."""
    curves = {label: np.array([moving_mean(run.scores) for run in runs]) for label, runs in groups.items()}
    figure = Figure(figsize=(11, 7.5), dpi=100, layout="constrained")
    panels = figure.subplots(3, 4, sharex=True, sharey=True).ravel()
    for panel, (label, seeds) in zip(panels, curves.items(), strict=False):
        episodes = np.arange(1, seeds.shape[1] + 1)
        panel.axhline(13, color="0.25", linestyle="--", linewidth=0.8, label="Solved: 13")
        if (yardstick := ARMS["double"].label) in curves:
            panel.plot(episodes, curves[yardstick].mean(axis=0), color="0.55", linewidth=1.2, label=yardstick)
        panel.fill_between(episodes, *bootstrap_band(seeds), color="tab:blue", alpha=0.25, lw=0, label="95% band")
        panel.plot(episodes, seeds.mean(axis=0), color="tab:blue", label=f"Mean of {len(seeds)} seeds")
        panel.set_title(label, fontsize=10)
        panel.spines[["top", "right"]].set_visible(False)
        panel.tick_params(labelbottom=True)
    for panel in panels[len(curves) :]:
        panel.set_axis_off()
    panels[-1].legend(*panels[0].get_legend_handles_labels(), loc="center", frameon=False)
    figure.supxlabel("Episode")
    figure.supylabel("Mean score of the last 100 episodes, in the simulator")
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--folder", type=Path, default=Path("runs/ablation"))
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3, 4, 5])
    parser.add_argument("--arms", nargs="+", choices=ARMS, default=list(ARMS))
    parser.add_argument("--plot", type=Path)
    args = parser.parse_args()
    groups = {ARMS[name].label: [read_run(train(args.folder, name, seed)) for seed in args.seeds] for name in args.arms}
    print(describe_machine("sb3-contrib"), end="\n\n")
    print_results(groups)
    if args.plot:
        plot_arms(groups).savefig(args.plot)


if __name__ == "__main__":
    main()
