"""Learning results of the default settings and of the two published agents, on the simulator.

python -m benchmarks.learning [default] [published] [from_python] [--folder runs/learning] [--plot learning.png]
"""

import argparse
from pathlib import Path

import numpy as np

from benchmarks.common import describe_machine, print_table, run_parts, zoo_run
from sb3_banana import DoubleDQN, evaluate
from sb3_banana.analysis.figure import plot_runs
from sb3_banana.analysis.runs import read_run
from sb3_banana.solving import moving_mean

SEEDS, DEFAULT_SEEDS = range(1, 6), range(1, 11)
GREEDY_EPISODES = 1000
SETTINGS = {
    "ddqn": ("--eval-freq", "25000", "--log-interval", "-1"),  # Zoo's defaults, which zoo_run would change
    "ddqn-published": ("-conf", "ddqn-published.yml", "-n", "300000"),
    "dqn-published": ("-conf", "dqn-published.yml", "-n", "300000"),
}
# The mean of the last 100 episodes on the real player, averaged over public runs with the course's default DQN
# (46, 46, 33 and 8 runs).
REAL_CURVE = {200: 4.04, 400: 10.38, 600: 14.19, 1000: 15.76}


def train(folder: Path, name: str, seed: int) -> Path:
    return zoo_run(folder / name, "ddqn", "Banana-v0", seed, *SETTINGS[name])


def default(folder: Path, plot: Path | None) -> None:
    """The default command: when each seed solves the task, and what the agent that it saves scores."""
    rows, scores = [], []
    for seed in DEFAULT_SEEDS:
        run = read_run(train(folder, "ddqn", seed))
        scores.append(evaluate(run.path, GREEDY_EPISODES).mean)
        rows.append([seed, run.solved_episode, f"{run.final_score:.2f}", f"{scores[-1]:.2f}"])
    greedy = f"Saved agent, mean of {GREEDY_EPISODES:,} greedy episodes"
    print_table(["Seed", "Solved at episode", "Mean of the last 100 in training", greedy], rows)
    print(f"\nSaved agents: mean {np.mean(scores):.2f}, lowest {min(scores):.2f}")


def published(folder: Path, plot: Path | None) -> None:
    """The two published agents beside the default, and the course's DQN beside its curve on the real player."""
    runs = {name: [read_run(train(folder, name, seed)) for seed in SEEDS] for name in SETTINGS}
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
    if plot:
        plot_runs(runs).savefig(plot, dpi=120)


def from_python(folder: Path, plot: Path | None) -> None:
    """The class with no argument but the seed. ``predict_with`` must suit a long run and a short one."""
    rows = []
    for env_id, steps in (("Banana-v0", 600_000), ("CartPole-v1", 20_000)):
        scores: dict[str, list[str]] = {"auto": [], "online": [], "target": []}
        for seed in SEEDS:
            model = DoubleDQN("MlpPolicy", env_id, seed=seed).learn(steps)
            for network, row in scores.items():
                model.predict_with = network
                row.append(f"{evaluate(model, 200).mean:.1f}")
        rows.append([f"`{env_id}`, {steps:,} steps", *map(", ".join, scores.values())])
    print_table(["Mean of 200 greedy episodes, seeds 1 to 5", "Default", "Online network", "Target network"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*")
    parser.add_argument("--folder", type=Path, default=Path("runs/learning"))
    parser.add_argument("--plot", type=Path)
    args = parser.parse_args()
    print(describe_machine())
    run_parts(
        {"default": default, "published": published, "from_python": from_python}, args.parts, args.folder, args.plot
    )


if __name__ == "__main__":
    main()
