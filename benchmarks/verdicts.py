"""Does `diagnose` name the right cause, does its advice help, and does it leave good runs alone?

python -m benchmarks.verdicts [failing] [good] [time] [--seeds 11]

The rules were tuned on seeds 1 and 2. A failing run has fixed settings, and fails by those or by its task's nature.
"""

import argparse
import contextlib
import io
import sys
import tempfile
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from benchmarks.common import describe_machine, print_table, run_parts, take_turns
from benchmarks.hard_tasks import MOVES, Chase, Maze, Snake, Switches
from benchmarks.untuned_tasks import newest, registered
from sb3_banana import DoubleDQN, evaluate, make_model, register_with_zoo
from sb3_banana.agents.run_folder import RunFolder
from sb3_banana.analysis.evaluation import Evaluation


class Toy(gym.Env, ABC):
    history: list[int]

    @abstractmethod
    def observe(self) -> Any: ...

    @abstractmethod
    def act(self, action: int) -> tuple[float, bool, bool]:
        """The reward, and whether the step terminates or truncates."""

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        self.steps, self.history = 0, []
        return self.observe(), {}

    def step(self, action: Any) -> Any:
        self.steps += 1
        reward, terminated, truncated = self.act(int(action))
        return self.observe(), float(reward), terminated, truncated, {}


class Lock(Toy):
    """Only the whole code pays, and a wrong digit ends the episode."""

    CODE = (2, 0, 3, 1, 1, 3, 0, 2, 3, 0, 1, 2)
    action_space, observation_space = spaces.Discrete(4), spaces.Discrete(len(CODE) + 1)

    def __init__(self, start: int = 0) -> None:
        self.start = start

    def observe(self) -> int:
        return self.start + self.steps

    def act(self, action: int) -> tuple[float, bool, bool]:
        is_right, is_last = action == self.CODE[self.observe() - 1], self.observe() == len(self.CODE)
        return is_right and is_last, not is_right or is_last, False


class Casino(Toy):
    """Action 0 takes a wage of 0.1 and leaves. The others are bets that lose 0.1 on average, at a random table."""

    action_space, observation_space = spaces.Discrete(11), spaces.Box(-1, 1, (4,))

    def observe(self) -> np.ndarray:
        return self.np_random.uniform(-1, 1, 4).astype(np.float32)

    def act(self, action: int) -> tuple[float, bool, bool]:
        return self.np_random.normal(-0.1, 1) if action else 0.1, action == 0, self.steps == 50


class Recall(Toy):
    """Name the card that was shown two steps before the present one."""

    action_space = observation_space = spaces.Discrete(4)

    def observe(self) -> int:
        self.history.append(int(self.np_random.integers(4)))
        return self.history[-1]

    def act(self, action: int) -> tuple[float, bool, bool]:
        return self.history[-3:-2] == [action], False, self.steps == 22


class Cue(Toy):
    """The first step shows which way to turn at the eighth."""

    action_space, observation_space = spaces.Discrete(2), spaces.Box(-1, 1, (2,))

    def observe(self) -> np.ndarray:
        self.history = self.history or [int(self.np_random.integers(2))]
        return np.array([(2 * self.history[0] - 1) * (self.steps == 0), self.steps / 8], np.float32)

    def act(self, action: int) -> tuple[float, bool, bool]:
        return self.steps == 8 and action == self.history[0], self.steps == 8, False


class SmallMaze(Maze):
    SIDE, WALLS = 4, 3
    observation_space = spaces.Box(0, 1, (3, SIDE, SIDE), np.float32)


class MaskedMaze(SmallMaze):
    def action_masks(self) -> np.ndarray:
        free = np.pad(self.field[0] == 0, 1)
        moves = np.array([free[self.place[0] + 1 + down, self.place[1] + 1 + right] for down, right in MOVES])
        return moves if moves.any() else ~moves


class Case(NamedTuple):
    make: Callable[..., gym.Env]
    steps: int
    settings: dict[str, Any] = {}  # noqa: RUF012
    cause: str = ""
    advice: dict[str, Any] = {}  # noqa: RUF012  # settings to change, or else "more_steps" or an easier "make"


PLAIN: dict[str, Any] = {"target_rule": "double", "tau": 0.01, "learning_rate": 0.001, "learning_starts": 500}
PLAIN |= {"exploration_decay": None, "exploration_fraction": 0.3, "exploration_final_eps": 0.05}
VANILLA = {"target_rule": "vanilla", "gamma": 0.95}
SLOW = {"tau": 0.001, "exploration_fraction": None, "exploration_decay": 0.99, "learning_rate": 0.0005}
LAKE = partial(registered, "FrozenLake-v1", is_slippery=False)
CLIFF = partial(registered, newest("CliffWalking"), max_episode_steps=100)
CART, CAR, BANANA = (partial(registered, name) for name in ("CartPole-v1", "MountainCar-v0", "Banana-v0"))
FAILING = {
    "Lock": Case(Lock, 10_000, {}, "no reward", {"make": partial(Lock, 9)}),
    "MountainCar": Case(CAR, 4000, {"n_steps": 3, "exploration_hold": 40}, "no reward", {"more_steps": 60_000}),
    "FrozenLake without ice, gamma 1": Case(LAKE, 20_000, {"gamma": 1.0}, "cycle", {"gamma": 0.9}),
    "Snake, gamma 0.999": Case(Snake, 40_000, {"gamma": 0.999}, "cycle", {"gamma": 0.7}),
    "Maze without a mask": Case(SmallMaze, 20_000, {"mask_source": "auto"}, "cycle", {"make": MaskedMaze}),
    "Casino, no target network": Case(Casino, 20_000, {"tau": 1.0}, "values", {"gamma": 0.5}),
    "Casino, vanilla rule": Case(Casino, 20_000, VANILLA, "values", {"target_rule": "double"}),
    "Recall": Case(Recall, 10_000, {"gamma": 0.9}, "memory", {"memory": True}),
    "Cue": Case(Cue, 10_000, {"gamma": 0.9}, "memory", {"memory": True}),
    "Switches": Case(Switches, 4000, {"gamma": 0.5, "learning_rate": 5e-5}, "rising", {"more_steps": 4000}),
    "Banana": Case(BANANA, 45_000, SLOW, "rising", {"more_steps": 45_000}),
}
# With the score from which a run counts as good. Most have no registered one, so the verdict cannot go by that.
GOOD = {
    "CartPole": (Case(CART, 40_000), 400),
    "Acrobot": (Case(partial(registered, "Acrobot-v1"), 40_000), -110),
    "Banana": (Case(BANANA, 60_000), 12),
    "FrozenLake": (Case(partial(registered, "FrozenLake-v1"), 30_000), 0.6),
    "FrozenLake without ice": (Case(LAKE, 10_000), 0.9),
    "CliffWalking": (Case(CLIFF, 20_000), -20),
    "Lock with 3 digits": (Case(partial(Lock, 9), 10_000), 0.9),
    "Casino": (Case(Casino, 20_000), 0),
    "Chase": (Case(Chase, 60_000), 600),
    "Switches": (Case(Switches, 40_000), 26),
    "Recall, with memory": (Case(Recall, 10_000, {"memory": True}), 18),
    "Cue, with memory": (Case(Cue, 10_000, {"memory": True}), 0.9),
}


def failing(seeds: list[int]) -> None:
    def row(name: str, case: Case, seed: int) -> list[Any]:
        def train(make: Callable[[], gym.Env] = case.make, **changes: Any) -> DoubleDQN:
            return DoubleDQN("MlpPolicy", make(), seed=seed, **PLAIN | case.settings | changes).learn(case.steps)

        before = evaluate(model := train(), env=case.make(), verdict=True)
        more = case.advice.get("more_steps")
        model = model.learn(more, reset_num_timesteps=False) if more else train(**case.advice)
        after = evaluate(model, env=case.advice.get("make", case.make)())
        return [name, seed, case.cause, _named(before), f"{before.mean:.2f}", f"{after.mean:.2f}"]

    header = ["Run", "Seed", "Cause", "Named", "Score", "After the advice"]
    print_table(header, rows := [row(name, case, seed) for name, case in FAILING.items() for seed in seeds])
    print(f"\nThe right cause is named first in {sum(x[3].startswith(x[2]) for x in rows)} of {len(rows)} runs.")


def good(seeds: list[int]) -> None:
    rows: list[list[Any]] = []
    for name, (case, mark) in GOOD.items():
        for seed in seeds:
            model = make_model(case.make(), seed=seed, **case.settings).learn(case.steps)
            result = evaluate(model, env=case.make(), verdict=True)
            rows.append([name, seed, f"{result.mean:.2f}", result.mean >= mark, _named(result)])
    print_table(["Task", "Seed", "Score", "Is good", "Named"], rows)
    print(f"\n{sum(bool(x[3] and x[4]) for x in rows)} of {sum(x[3] for x in rows)} good runs get advice.")


def cost(seeds: list[int]) -> None:
    """A Zoo run in this process, so without imports, beside what the verdict adds to its closing evaluation."""
    from rl_zoo3.train import train

    register_with_zoo()
    rows = []
    for env_id, steps in (("CartPole-v1", 30_000), ("FrozenLake-v1", 30_000), ("Banana-v0", 100_000)):
        with tempfile.TemporaryDirectory() as logs, contextlib.redirect_stdout(io.StringIO()):
            sys.argv = [*f"train --algo ddqn --env {env_id} -n {steps} --seed {seeds[0]} -f".split(), logs]
            whole, (run,) = _cpu_seconds(train), RunFolder.all_below(Path(logs))
            timers = {x: partial(_cpu_seconds, partial(evaluate, run.path, 20, verdict=x)) for x in (True, False)}
            times = take_turns(timers, rounds=3)
        added = np.median(times[True] - times[False])
        rows.append([env_id, f"{steps:,}", f"{whole:.1f} s", f"{added:.2f} s", f"{added / (whole - added):.1%}"])
    print_table(["Task", "Steps", "CPU time of the run", "Of the verdict", "Added"], rows)


def _named(result: Evaluation) -> str:
    assert result.verdict is not None
    return ", ".join(result.verdict.causes)


def _cpu_seconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*")
    parser.add_argument("--seeds", nargs="+", type=int, default=[11])
    args = parser.parse_args()
    print(describe_machine())
    run_parts({"failing": failing, "good": good, "time": cost}, args.parts, args.seeds)


if __name__ == "__main__":
    main()
