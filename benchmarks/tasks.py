"""The shipped entries for tasks other than Banana, beside SB3's DQN with Zoo's settings, and the PPO baselines.

python -m benchmarks.tasks [scores] [atari] [baselines] [--algos ...] [--envs ...] [--seeds ...] [--folder runs/tasks]

Finished runs in the folder are reused. LunarLander needs the box2d extra, and Atari the atari extra.
"""

import argparse
import contextlib
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

from benchmarks.common import cpu_seconds, describe_machine, print_table, run_parts, zoo_run
from sb3_banana import evaluate

ENVS = ["CartPole-v1", "LunarLander-v3"]
GAME, GAME_STEPS = "PongNoFrameskip-v4", 4000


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


def atari(args: argparse.Namespace) -> None:
    """Train for a few thousand steps, replay the saved agent, and report the memory that each command took."""
    rows = []
    for algo in args.algos or ["ddqn", "rainbow"]:
        with tempfile.TemporaryDirectory() as logs:
            run = ["--algo", algo, "--env", GAME, "-f", logs]
            training = _peak_gigabytes("rl_zoo3.train", *run, "-n", str(GAME_STEPS))
            replaying = _peak_gigabytes("rl_zoo3.enjoy", *run, "-n", "1000", "--no-render")
        rows.append([f"`{algo}`", f"{training:.1f} GB", f"{replaying:.1f} GB"])
    print_table(["`--algo`", f"Peak memory in {GAME_STEPS:,} steps of {GAME}", "In `enjoy`"], rows)


def _peak_gigabytes(*module_and_arguments: str) -> float:
    peak = 0
    with psutil.Popen([sys.executable, "-m", *module_and_arguments], stdout=sys.stderr) as process:
        while process.poll() is None:
            with contextlib.suppress(psutil.NoSuchProcess):
                peak = max(peak, process.memory_info().rss)
            time.sleep(0.1)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, process.args)
    return peak / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*")
    parser.add_argument("--algos", nargs="+")
    parser.add_argument("--envs", nargs="+")
    parser.add_argument("--seeds", nargs="+", type=int, default=range(11, 16), help="tuning saw 1 to 5, and from 100")
    parser.add_argument("--folder", type=Path, default=Path("runs/tasks"))
    args = parser.parse_args()
    print(describe_machine())
    run_parts({"scores": scores, "atari": atari, "baselines": baselines}, args.parts, args)


if __name__ == "__main__":
    main()
