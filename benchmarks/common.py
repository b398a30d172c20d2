"""What every benchmark needs: a line on the machine, tables, fair timing, and Zoo runs that are not repeated."""

import json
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
FIRST_EPISODE_SEED = 1_000_000  # of evaluations; tuning evaluated with lower ones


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


def mean_score(make: Callable[[], gym.Env], act: Callable[[list, list[Any]], Any], episodes: int) -> float:
    """Play the same seeded episodes for every agent, side by side. ``act`` gets the observations and the envs."""
    envs = [make() for _ in range(episodes)]
    playing = {env: env.reset(seed=FIRST_EPISODE_SEED + index)[0] for index, env in enumerate(envs)}
    total = 0.0
    while playing:
        for env, action in zip(list(playing), act(list(playing.values()), list(playing)), strict=True):
            playing[env], reward, terminated, truncated, _ = env.step(int(action))
            total += float(reward)
            if terminated or truncated:
                del playing[env]
    return total / episodes


def remembered(file: Path, measure: Callable[[], Any]) -> Any:
    """What ``measure`` returns, which runs only if this JSON file does not hold its result yet."""
    if not file.exists():
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(measure()), encoding="utf-8")
    return json.loads(file.read_bytes())


def zoo_run(folder: Path, algo: str, env_id: str, seed: int, *arguments: str) -> Path:
    """Train one seed with Zoo on one thread, unless ``folder`` already holds that run, and return its run folder."""
    logs = folder / f"seed{seed}"
    run = logs / algo / f"{env_id.replace('/', '-')}_1"
    if not (run / "cpu_seconds.txt").exists():
        shutil.rmtree(logs / algo, ignore_errors=True)  # an interrupted run, which has saved a model too
        logs.mkdir(parents=True, exist_ok=True)
        command = [sys.executable, "-m", "rl_zoo3.train", "--algo", algo, "--env", env_id, "--seed", str(seed)]
        command += ["-f", str(logs), "--num-threads", "1", "--eval-freq", "-1", "--log-interval", "100", *arguments]
        before = os.times()
        with (logs / "output.txt").open("w") as output:
            subprocess.run(command, stdout=output, stderr=subprocess.STDOUT, check=True, env=os.environ | ONE_THREAD)
        after = os.times()
        seconds = after.children_user + after.children_system - before.children_user - before.children_system
        (run / "cpu_seconds.txt").write_text(f"{seconds:.1f}\n")
    return run


def cpu_seconds(run: Path) -> float:
    """The processor time of the whole command, for a folder that ``zoo_run`` has returned."""
    return float((run / "cpu_seconds.txt").read_text(encoding="utf-8"))


def run_parts(parts: dict[str, Callable[..., None]], names: Sequence[str], *args: object) -> None:
    """Run the named parts of a benchmark, or all if none is named."""
    if unknown := set(names) - set(parts):
        raise SystemExit(f"There is no part {', '.join(sorted(unknown))}. Choose from {', '.join(parts)}.")
    for name in names or parts:
        print(flush=True)
        parts[name](*args)
