"""The shipped entries for tasks other than Banana, beside SB3's DQN with Zoo's settings, and the PPO baselines.

python -m benchmarks.tasks [scores] [baselines] [--algos ...] [--envs ...] [--seeds ...] [--folder runs/tasks]

Finished runs in the folder are reused. LunarLander needs the box2d extra.
"""

import argparse
from pathlib import Path

import numpy as np

from benchmarks.common import cpu_seconds, describe_machine, print_table, run_parts, zoo_run
from sb3_banana import evaluate

ENVS = ["CartPole-v1", "Acrobot-v1", "MountainCar-v0", "LunarLander-v3"]


def scores(args: argparse.Namespace) -> None:
    _print_scores(args, args.envs or ENVS, args.algos or ["ddqn", "dqn"])


def baselines(args: argparse.Namespace) -> None:
    _print_scores(args, args.envs or ["Banana-v0"], args.algos or ["ppo", "ppo_lstm"])


def _print_scores(args: argparse.Namespace, env_ids: list[str], algos: list[str]) -> None:
    rows = []
    for env_id in env_ids:
        for algo in algos:
            runs = [zoo_run(args.folder / env_id / algo, algo, env_id, seed) for seed in args.seeds]
            means = [evaluate(run, episodes=100).mean for run in runs]
            seconds = np.mean([cpu_seconds(run) for run in runs])
            each = ", ".join(f"{mean:.1f}" for mean in means)
            rows.append([env_id, f"`{algo}`", f"{np.mean(means):.1f}", each, f"{seconds:.0f} s"])
    seeds = ", ".join(map(str, args.seeds))
    print_table(["Task", "`--algo`", "Mean score", f"Seeds {seeds}", "CPU time of a run"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*")
    parser.add_argument("--algos", nargs="+")
    parser.add_argument("--envs", nargs="+")
    parser.add_argument("--seeds", nargs="+", type=int, default=range(11, 16), help="tuning saw 1 to 5, and from 100")
    parser.add_argument("--folder", type=Path, default=Path("runs/tasks"))
    args = parser.parse_args()
    print(describe_machine())
    run_parts({"scores": scores, "baselines": baselines}, args.parts, args)


if __name__ == "__main__":
    main()
