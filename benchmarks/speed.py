"""The speed of training, as ratios from one run. Run it while nothing else does.

python -m benchmarks.speed [PART ...]     # the part `learn` needs SBX: pip install ".[bench]"

Every measurement has a fresh process with the default thread settings, except where it says "one core".
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from typing import Any

import gymnasium as gym
import numpy as np
import psutil

import sb3_banana
from benchmarks.common import describe_machine, print_table, run_parts

ZOO = [sys.executable, "-m", "rl_zoo3.train", "--algo", "ddqn", "--env", "Banana-v0", "--seed", "1"]
# DoubleDQN's defaults in the words of stock DQN, with epsilon at its floor: a gradient step for every 4 steps.
SHARED: dict[str, Any] = {
    "learning_rate": 5e-4,
    "buffer_size": 100_000,
    "learning_starts": 64,
    "batch_size": 64,
    "tau": 0.001,
    "train_freq": 4,
    "exploration_initial_eps": 0.01,
    "exploration_final_eps": 0.01,
    "policy_kwargs": {"net_arch": [100, 100]},
    "seed": 1,
}
TIMED_STEPS = 12_000
REPEATS = 3


def in_fresh_process(function: Callable[..., Any], *args: Any) -> Any:
    with ProcessPoolExecutor(1, mp_context=get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def seconds(function: Callable[..., Any], *args: Any, **kwargs: Any) -> float:
    start = time.perf_counter()
    function(*args, **kwargs)
    return time.perf_counter() - start


def learning_speed(contender: str) -> tuple[float, int]:
    """Steps a second on one core, after a warm-up in which everything compiles, and the gradient steps taken."""
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    import torch as th

    th.set_num_threads(1)
    env = gym.make("Banana-v0")
    model: Any
    if contender.startswith("DoubleDQN"):
        model = sb3_banana.DoubleDQN("MlpPolicy", env, fused=contender == "DoubleDQN", **SHARED)
    else:
        library = import_module("sbx" if contender.startswith("SBX") else "stable_baselines3")
        model = library.DQN("MlpPolicy", env, target_update_interval=4, **SHARED)
    model.learn(1200)
    steps = TIMED_STEPS // REPEATS
    durations = [seconds(model.learn, steps, reset_num_timesteps=False) for _ in range(REPEATS)]
    return steps / median(durations), model._n_updates


def learn() -> None:
    contenders = ("DoubleDQN", "DoubleDQN, fused=False", "SB3 DQN", "SBX DQN")
    results = {name: in_fresh_process(learning_speed, name) for name in contenders}
    ours = results["DoubleDQN"][0]
    print_table(
        ["`learn()` on one core", "Steps a second", "Gradient steps", "`DoubleDQN` is faster by"],
        [[name, f"{speed:,.0f}", f"{updates:,}", f"{ours / speed:.1f}"] for name, (speed, updates) in results.items()],
    )


def env() -> None:
    def play(made: gym.Env, actions: np.ndarray) -> None:
        made.reset(seed=0)
        for action in actions:
            if any(made.step(action)[2:4]):
                made.reset()

    rows = []
    for env_id in ("Banana-v0", "BananaMemory-v0", "CartPole-v1"):
        made: Any = gym.make(env_id)
        actions = np.random.default_rng(0).integers(made.action_space.n, size=30_000)
        rows.append([f"`{env_id}`", f"{len(actions) / median(seconds(play, made, actions) for _ in range(5)):,.0f}"])
    print_table(["`gym.make`", "Steps a second"], rows)


def zoo_runs(count: int, *arguments: str) -> tuple[float, list[np.ndarray]]:
    """Run Zoo ``count`` times at once. Returns the time taken, and for each run the times when its episodes ended."""
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        commands = [[*ZOO, "-f", f"{folder}/{index}", *arguments] for index in range(count)]
        processes = [subprocess.Popen(command, stdout=subprocess.DEVNULL) for command in commands]
        if any([process.wait() for process in processes]):  # noqa: C419 (wait for all)
            raise RuntimeError("A Zoo run failed.")
        taken = time.perf_counter() - start
        files = Path(folder).rglob("*monitor.csv")
        return taken, [np.loadtxt(file, delimiter=",", skiprows=2, usecols=2) for file in files]


def command() -> None:
    taken, (ends,) = zoo_runs(1)
    # Medians, so that it does not matter how many of Zoo's evaluations fall into each span.
    middle, last = np.median(np.diff(ends[999:1100])), np.median(np.diff(ends[-101:]))
    print_table(
        ["The whole Zoo command", "An episode from 1,000 to 1,100", "One of the last 100", "Ratio"],
        [[f"{taken:.0f} s", f"{middle * 1e3:.1f} ms", f"{last * 1e3:.1f} ms", f"{last / middle:.2f}"]],
    )


def pair() -> None:
    def speeds(count: int) -> list[float]:
        return [300 * (len(ends) - 11) / (ends[-1] - ends[10]) for ends in zoo_runs(count, "-n", "120000")[1]]

    (alone,), together = speeds(1), speeds(2)
    print_table(
        ["Zoo run, default flags", "Steps a second", "Share of its speed alone"],
        [
            ["Alone", f"{alone:,.0f}", ""],
            *(["One of two", f"{speed:,.0f}", f"{speed / alone:.0%}"] for speed in together),
        ],
    )


def first_steps(cache: str) -> float:
    """The time that compiled code adds to a run: importing Numba, and compiling or loading all that training calls."""
    os.environ["NUMBA_CACHE_DIR"] = cache
    from stable_baselines3 import DQN

    DQN("MlpPolicy", "CartPole-v1", learning_starts=0).learn(8)  # what any SB3 run loads on first use
    return seconds(lambda: sb3_banana.DoubleDQN("MlpPolicy", "Banana-v0").learn(100))


def importing_torch() -> float:
    return seconds(import_module, "torch")


def compiling() -> None:
    torch = median(in_fresh_process(importing_torch) for _ in range(REPEATS))
    with tempfile.TemporaryDirectory() as cache:
        first = in_fresh_process(first_steps, cache)
        later = median(in_fresh_process(first_steps, cache) for _ in range(REPEATS))
    rows = {"`import torch`": torch, "Compiling, in a first run": first, "Loading, in a later run": later}
    print_table(["", "Seconds", "Imports of torch"], [[n, f"{t:.2f}", f"{t / torch:.2f}"] for n, t in rows.items()])


def long_run() -> None:
    model = sb3_banana.DoubleDQN("MlpPolicy", "Banana-v0", seed=1)
    rows = []
    for _ in range(10):
        taken = seconds(model.learn, 600_000, reset_num_timesteps=False)
        memory = psutil.Process().memory_info().rss / 1e6
        rows.append([f"{model.num_timesteps:,}", f"{taken / 0.6:.1f}", f"{memory:.0f}"])
    print_table(["Steps", "µs a step", "Memory, MB"], rows)


PARTS = {part.__name__: part for part in (learn, env, command, pair, compiling, long_run)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)} (default: all)")
    names = parser.parse_args().parts
    print(describe_machine(*(("sbx-rl", "jax") if "learn" in (names or PARTS) else ())))
    run_parts(PARTS, names)


if __name__ == "__main__":
    main()
