"""What every benchmark needs: a line on the machine, tables, fair timing, and Zoo runs that are not repeated."""

import os
import platform
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

PACKAGES = ("sb3-banana", "stable-baselines3", "gymnasium", "torch", "numpy", "numba")
ONE_THREAD = {"OMP_NUM_THREADS": "1"}


def describe_machine(*more_packages: str) -> str:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    processor = next((line.split(": ")[1] for line in lines if line.startswith("model name")), platform.processor())
    versions = ", ".join(f"{name} {version(name)}" for name in (*PACKAGES, *more_packages))
    return f"{processor}, {os.cpu_count()} cores, {platform.system()}; Python {platform.python_version()}, {versions}"


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """In Markdown, ready for the docs."""
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(str, row)) + " |")


def take_turns(timers: Mapping[Any, Callable[[], float]], rounds: int) -> dict[Any, np.ndarray]:
    """Each timer's result in every round. Taking turns makes a machine's slow spells hit all of them alike."""
    results = np.array([[timer() for timer in timers.values()] for _ in range(rounds)])
    return dict(zip(timers, results.T, strict=True))


def step_seconds(env_id: str, steps: int, **options: Any) -> float:
    """The time of a step with a random action, resets included."""
    with gym.make(env_id, **options) as env:
        env.action_space.seed(0)
        actions = [env.action_space.sample() for _ in range(steps)]
        env.reset(seed=0)
        env.step(actions[0])  # loads the compiled code
        start = time.perf_counter()
        for action in actions:
            if any(env.step(action)[2:4]):
                env.reset()
        taken = time.perf_counter() - start
    return taken / steps


def zoo_run(folder: Path, algo: str, env_id: str, seed: int, *arguments: str) -> Path:
    """Train one seed with Zoo on one thread, unless ``folder`` already holds that run, and return its run folder.

    ``cpu_seconds.txt`` in the run folder holds the processor time of the whole command.
    """
    logs = folder / f"seed{seed}"
    if not any(logs.glob(f"{algo}/*/cpu_seconds.txt")):
        shutil.rmtree(logs / algo, ignore_errors=True)  # an interrupted run, which has saved a model too
        logs.mkdir(parents=True, exist_ok=True)
        command = [sys.executable, "-m", "rl_zoo3.train", "--algo", algo, "--env", env_id, "--seed", str(seed)]
        command += ["-f", str(logs), "--num-threads", "1", "--eval-freq", "-1", "--log-interval", "100", *arguments]
        before = os.times()
        with (logs / "output.txt").open("w") as output:
            subprocess.run(command, stdout=output, stderr=subprocess.STDOUT, check=True, env=os.environ | ONE_THREAD)
        after = os.times()
        seconds = after.children_user + after.children_system - before.children_user - before.children_system
        (logs / algo / f"{env_id}_1/cpu_seconds.txt").write_text(f"{seconds:.1f}\n")
    return logs / algo / f"{env_id}_1"


def run_parts(parts: dict[str, Callable[..., None]], names: Sequence[str], *args: object) -> None:
    """Run the named parts of a benchmark, or all if none is named."""
    if unknown := set(names) - set(parts):
        raise SystemExit(f"There is no part {', '.join(sorted(unknown))}. Choose from {', '.join(parts)}.")
    for name in names or parts:
        print(flush=True)
        parts[name](*args)
