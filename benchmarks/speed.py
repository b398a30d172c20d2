"""The speed of training, as ratios from one run. Run it while nothing else does.

python -m benchmarks.speed [PART ...]     # `learn` times SBX too, if it is installed: pip install ".[bench]"
python -m benchmarks.speed learn --against ../older-checkout

Thread settings are the defaults, except where it says "one core". A machine's speed can halve from one second to the
next, so what is compared takes turns in short rounds, and a ratio is the median of the rounds' own ratios.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import cache, partial
from importlib import import_module
from importlib.util import find_spec
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from typing import Any
from unittest.mock import patch

import gymnasium as gym
import numpy as np
import psutil
import torch as th
from gymnasium import spaces
from stable_baselines3 import DQN

import sb3_banana
from benchmarks.common import describe_machine, print_table, run_parts, step_seconds, take_turns
from sb3_banana.sim.scene import EPISODE_STEPS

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
ROUNDS, ROUND_STEPS = 40, 1200
REPEATS = 3
STOCK = "SB3's `DQN`"


def fresh_process() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, mp_context=get_context("spawn"))


def in_process(process: ProcessPoolExecutor, function: Callable[..., Any], *args: Any) -> Any:
    return process.submit(function, *args).result()


def in_fresh_process(function: Callable[..., Any], *args: Any) -> Any:
    with fresh_process() as process:
        return in_process(process, function, *args)


def seconds(function: Callable[..., Any], *args: Any, **kwargs: Any) -> float:
    start = time.perf_counter()
    function(*args, **kwargs)
    return time.perf_counter() - start


class OwnLoss(sb3_banana.DoubleDQN):
    """The same loss, but the fused path cannot know that."""

    def _loss(self, *args: Any) -> Any:
        return super()._loss(*args)


def sbx_dqn(*args: Any, **kwargs: Any) -> Any:
    return import_module("sbx").DQN(*args, target_update_interval=4, **kwargs)  # only its own process loads JAX


CONTENDERS: dict[str, Callable[..., Any]] = {
    "`DoubleDQN`": sb3_banana.DoubleDQN,
    "A subclass with its own `_loss`": OwnLoss,
    "`DoubleDQN` with `fused=False`": partial(sb3_banana.DoubleDQN, fused=False),
    "`Rainbow`, all switches on": sb3_banana.Rainbow,
    STOCK: partial(DQN, target_update_interval=4),
}
if find_spec("sbx"):
    CONTENDERS["SBX's `DQN`"] = sbx_dqn


SPACES = {
    "Discrete(64)": spaces.Discrete(64),
    "A boolean grid, 10 x 10 x 4": spaces.Box(0, 1, (10, 10, 4), bool),  # type: ignore[arg-type]
    "37 float64 values": spaces.Box(-1, 1, (37,), np.float64),
    "A mixed Dict": spaces.Dict(place=spaces.Box(-1, 1, (6,)), job=spaces.Discrete(10), free=spaces.MultiBinary(8)),
}


class Observing(gym.Env):
    """A task that takes no time of its own. One in 20 cells of a grid is set, as in MinAtar."""

    action_space = spaces.Discrete(4)

    def __init__(self, space: spaces.Space) -> None:
        self.observation_space, self.steps = space, 0
        space.seed(0)
        sparse = np.random.default_rng(0).random((EPISODE_STEPS, 10, 10, 4)) < 0.05
        self.observations = [board if space.dtype == bool else space.sample() for board in sparse]

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        return self.observations[0], {}

    def step(self, action: Any) -> Any:
        self.steps = (self.steps + 1) % EPISODE_STEPS
        return self.observations[self.steps], float(action == self.steps % 4), False, self.steps == 0, {}


@cache
def warm_model(contender: str, space: str | None) -> Any:
    """This process's model, on one core, after a warm-up in which everything compiles."""
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    th.set_num_threads(1)
    task = gym.make("Banana-v0") if space is None else Observing(SPACES[space])
    policy = "MultiInputPolicy" if isinstance(task.observation_space, spaces.Dict) else "MlpPolicy"
    return CONTENDERS[contender](policy, task, **SHARED).learn(ROUND_STEPS)


def learning_round(contender: str, space: str | None = None) -> float:
    return seconds(warm_model(contender, space).learn, ROUND_STEPS, reset_num_timesteps=False)


def process_in(checkout: str | None) -> ProcessPoolExecutor:
    """A process that has imported the package of another checkout, or else our own."""
    with patch.object(sys, "path", [*filter(None, [checkout]), *sys.path]):
        process = fresh_process()
        in_process(process, int)  # which starts it
    return process


def learn(args: argparse.Namespace) -> None:
    others = [(name, args.against) for name in CONTENDERS if args.against and "`DQN`" not in name]
    with ExitStack() as stack:
        timers = {
            (name, checkout): partial(in_process, stack.enter_context(process_in(checkout)), learning_round, name)
            for name, checkout in sorted([*((name, "") for name in CONTENDERS), *others])
        }
        times = take_turns(timers, args.rounds)
    print_table(
        ["`learn()` on one core", "Steps a second", "Times as fast as SB3", "Times as fast as the other checkout"],
        [
            [
                name,
                f"{ROUND_STEPS / median(own := times[name, '']):,.0f}",
                f"{median(times[STOCK, ''] / own):.2f}",
                f"{median(times[name, args.against] / own):.2f}" if (name, args.against) in others else "",
            ]
            for name in CONTENDERS
        ],
    )


def observations(args: argparse.Namespace) -> None:
    rows = []
    with fresh_process() as process:
        for space in SPACES:
            timers = {
                name: partial(in_process, process, learning_round, name, space) for name in ("`DoubleDQN`", STOCK)
            }
            own, stock = take_turns(timers, args.rounds // 2).values()
            rows.append([space, f"{ROUND_STEPS / median(own):,.0f}", f"{median(stock / own):.2f}"])
    print_table(["Observation", "Steps a second", "Times as fast as SB3"], rows)


def env(_: argparse.Namespace) -> None:
    names = ("Banana-v0", "BananaMemory-v0", "CartPole-v1")
    times = take_turns({name: partial(step_seconds, name, 10 * EPISODE_STEPS) for name in names}, ROUNDS)
    print_table(
        ["`gym.make`", "Steps a second", "Times CartPole's"],
        [
            [f"`{name}`", f"{1 / median(own):,.0f}", f"{median(times['CartPole-v1'] / own):.2f}"]
            for name, own in times.items()
        ],
    )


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


def command(_: argparse.Namespace) -> None:
    times = [zoo_runs(1)[0] for _ in range(REPEATS)]
    print(f"The whole Zoo command, {REPEATS} times: {', '.join(f'{taken:.0f} s' for taken in times)}")


def slowest_zoo_run(count: int) -> float:
    return float(max(ends[-1] - ends[10] for ends in zoo_runs(count, "-n", "60000")[1]))


def slowest_cartpole(count: int) -> float:
    with ProcessPoolExecutor(count, mp_context=get_context("spawn")) as processes:
        return max(processes.map(step_seconds, ["CartPole-v1"] * count, [300_000] * count))


def pair(_: argparse.Namespace) -> None:
    """A cloud's two cores often share hardware. The control has one thread, so what it loses is the machine's doing."""
    jobs = {"A Zoo run, default flags": slowest_zoo_run, "Control: stepping `CartPole-v1`": slowest_cartpole}
    times = take_turns({(name, count): partial(job, count) for name, job in jobs.items() for count in (1, 2)}, rounds=9)
    shares = {name: times[name, 1] / times[name, 2] for name in jobs}
    print_table(
        ["The slower of two at once", "Share of the speed of one alone", "Range"],
        [[name, f"{median(own):.0%}", f"{min(own):.0%} to {max(own):.0%}"] for name, own in shares.items()],
    )


def first_steps() -> float:
    """The time that compiled code adds to a run: importing Numba, and compiling or loading all that training calls."""
    DQN("MlpPolicy", "CartPole-v1", learning_starts=0).learn(8)  # what any SB3 run loads on first use
    return seconds(lambda: sb3_banana.DoubleDQN("MlpPolicy", "Banana-v0").learn(100))


def compiling(_: argparse.Namespace) -> None:
    with tempfile.TemporaryDirectory() as folder, patch.dict(os.environ, NUMBA_CACHE_DIR=folder):
        first = in_fresh_process(first_steps)
        later = median(in_fresh_process(first_steps) for _ in range(REPEATS))
    print(f"Compiling takes {first:.1f} s in a first run. Loading the result takes {later:.1f} s in later runs.")


def long_run(_: argparse.Namespace) -> None:
    """One seed at three ages: episode 1,000, the last 100 episodes of a full run, and those of ten times that."""
    models = {age: sb3_banana.DoubleDQN("MlpPolicy", "Banana-v0", seed=1) for age in (1000, 1900, 19_900)}
    growth = {}
    for age, model in models.items():
        model.set_random_seed(1)  # the models share the global generators
        model.learn(1000 * EPISODE_STEPS)  # which fills the buffer
        before = psutil.Process().memory_info().rss
        model.learn((age - 1000) * EPISODE_STEPS, reset_num_timesteps=False)
        growth[age] = psutil.Process().memory_info().rss - before
    steps = 4 * EPISODE_STEPS
    timers = {age: partial(seconds, model.learn, steps, reset_num_timesteps=False) for age, model in models.items()}
    times = take_turns(timers, rounds=25)
    print_table(
        ["100 episodes from", "µs a step", "Times the first's", "Memory gained since episode 1,000"],
        [
            [
                f"{age:,}",
                f"{median(own) / steps * 1e6:.1f}",
                f"{median(own / times[1000]):.2f}",
                f"{growth[age] / 1e6:.1f} MB",
            ]
            for age, own in times.items()
        ],
    )


PARTS = {part.__name__: part for part in (learn, observations, env, command, pair, compiling, long_run)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)} (default: all)")
    parser.add_argument("--against", metavar="CHECKOUT", help="time the package in this folder too, in `learn`")
    parser.add_argument("--rounds", type=int, default=ROUNDS)
    args = parser.parse_args()
    print(describe_machine(*(("sbx-rl", "jax") if find_spec("sbx") else ())))
    run_parts(PARTS, args.parts, args)


if __name__ == "__main__":
    main()
