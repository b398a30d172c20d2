"""How well the ``default`` entries learn tasks with no tuning, beside SB3's algorithms with their own defaults.

python -m benchmarks.untuned [unseen] [eight] [twelve] [own] [ablation] [tables] [--agents ...] [--tasks ...] ...

It needs ``pip install ".[bench]"``. Finished runs in the folder are reused, so it can be stopped and started again, or
be split over several terminals. A share is the part of the way from a task's poor score to its good one.
With another checkout of the package first on PYTHONPATH, and ``python -P``, it measures that one.
"""

import argparse
import math
import time
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import torch as th
from gymnasium.wrappers import FilterObservation, FlattenObservation
from sb3_contrib import MaskablePPO
from stable_baselines3 import DQN, PPO

from benchmarks.common import describe_machine, mean_score, print_table, remembered, run_parts
from benchmarks.own_tasks import Harbour, RandomTable, Scheduler, Shop, TicTacToe
from benchmarks.untuned_tasks import EIGHT, TWELVE, UNSEEN, Task
from sb3_banana import DoubleDQN, make_model

OWN_EPISODES, TABLE_STEPS = 1000, 100_000
OWN = {task.__name__: task for task in (Shop, Harbour, Scheduler, TicTacToe)}
OURS: dict[str, dict[str, Any]] = {
    "ddqn": {},
    "rainbow": {"algo": "rainbow"},
    "no-scaling": {"scaling": False},
    "no-race": {"gamma": 0.992, "weight_decay": 0.02},
    "no-planes": {"planes": False},
    "no-novelty": {"novelty": False},
    "no-gap-penalty": {"gap_penalty": 0},
}
# Each mechanism, and a task that needs it. gap_penalty also brings the cap on fines.
ABLATED = {"no-scaling": "CartPole-large", "no-race": "Switches", "no-planes": "Snake", "no-novelty": "DeepSea"}
ABLATED |= {"no-gap-penalty": "Battery"}
REGISTERED = TWELVE | EIGHT | UNSEEN
STOCK: dict[str, Any] = {"DQN": DQN, "PPO": PPO, "MaskablePPO": MaskablePPO}


def flattened(make: Callable[[], gym.Env]) -> gym.Env:
    """SB3's own algorithms cannot read MiniGrid's text, nor its small image."""
    env = make()
    has_text = isinstance(env.observation_space, gym.spaces.Dict) and "mission" in env.observation_space.spaces
    return FlattenObservation(FilterObservation(env, ["image", "direction"]) if has_text else env)


def greedy(model: Any, observations: list, envs: list[Any]) -> Any:
    first = observations[0]
    batch: Any = (
        {key: np.array([each[key] for each in observations]) for key in first} if isinstance(first, dict) else None
    )
    batch = tuple(zip(*observations, strict=True)) if isinstance(first, tuple) else batch
    takes_masks = isinstance(model, DoubleDQN | MaskablePPO) and hasattr(envs[0].unwrapped, "action_masks")
    masks = {"action_masks": np.array([env.unwrapped.action_masks() for env in envs])} if takes_masks else {}
    return model.predict(batch or np.array(observations), deterministic=True, **masks)[0]


@cache
def task_named(name: str) -> Task:
    """A poor score that is not given is that of random legal actions. Our own tasks know their best actions."""
    if name in OWN:
        good = mean_score(OWN[name], lambda _, envs: map(OWN[name].best_action, envs), OWN_EPISODES)
        task = Task(OWN[name], math.nan, good, OWN_EPISODES)
    else:
        task = REGISTERED[name]
    generator = np.random.default_rng(0)

    def random_action(observation: Any, env: Any) -> int:
        mask = observation.get("action_mask") if isinstance(observation, dict) else None
        mask = env.action_masks() if hasattr(env, "action_masks") else mask
        return generator.choice(env.action_space.n if mask is None else np.flatnonzero(mask))

    if math.isnan(task.poor):
        return task._replace(poor=mean_score(task.make, partial(map, random_action), task.episodes))
    return task


def measure(name: str, agent: str, seed: int, steps: int) -> dict[str, float]:
    """The greedy score after training, and the processor time of making the model and training it."""
    make = task_named(name).make if agent in OURS else partial(flattened, task_named(name).make)
    start, model = time.process_time(), None
    if agent in OURS:  # a task in a wrapper gets the default entry, even if it has one of its own
        model = make_model(gym.Wrapper(make()), seed=seed, **OURS[agent], **task_named(name).settings).learn(steps)
    else:
        model = STOCK[agent]("MlpPolicy", make(), seed=seed, device="cpu").learn(steps)
    seconds = time.process_time() - start
    score = mean_score(make, partial(greedy, model), task_named(name).episodes)
    return {"score": score, "seconds": seconds}


def result(args: argparse.Namespace, name: str, agent: str, seed: int) -> dict[str, float]:
    return remembered(
        args.folder / f"{name}-{agent}-{seed}-{args.steps}.json", partial(measure, name, agent, seed, args.steps)
    )


def print_shares(args: argparse.Namespace, names: list[str], agents: list[str], repeated: list[str]) -> None:
    """:param repeated: The agents that run on all seeds. The others run on the first."""
    names, agents, columns = args.tasks or names, args.agents or agents, []
    for agent in agents:
        seeds = args.seeds if agent in repeated else args.seeds[:1]
        masked = [name for name in names if hasattr(task_named(name).make, "action_masks")]
        kinds = {name: "MaskablePPO" if agent == "PPO" and name in masked else agent for name in names}
        runs = [[result(args, name, kind, seed) for seed in seeds] for name, kind in kinds.items()]
        shares = np.array(
            [[task_named(n).share(run["score"]) for run in row] for n, row in zip(names, runs, strict=True)]
        )
        seconds = np.mean([run["seconds"] for row in runs for run in row])
        cells = [", ".join(f"{share:.2f}" for share in row) for row in shares]
        columns.append([*cells, f"**{shares.mean():.2f}**", f"{seconds:.0f} s"])
    first = [[name, f"{task_named(name).poor:.6g}", f"{task_named(name).good:.6g}"] for name in names]
    first += [["**Mean**", "", ""], ["CPU time of a run", "", ""]]
    print(f"Seeds {', '.join(map(str, args.seeds))}, or only the first. PPO is MaskablePPO on tasks with masks.")
    print_table(
        ["Task", "Poor", "Good", *agents], [[*row, *cells] for row, *cells in zip(first, *columns, strict=True)]
    )


def unseen(args: argparse.Namespace) -> None:
    print_shares(args, list(UNSEEN), ["ddqn"], repeated=["ddqn"])


def eight(args: argparse.Namespace) -> None:
    print_shares(args, list(EIGHT), ["ddqn", "PPO"], repeated=["ddqn"])


def twelve(args: argparse.Namespace) -> None:
    print_shares(args, list(TWELVE), ["ddqn"], repeated=["ddqn"])


def ablation(args: argparse.Namespace) -> None:
    def share(name: str, agent: str) -> str:
        return f"{task_named(name).share(result(args, name, agent, args.seeds[0])['score']):.2f}"

    rows = [[agent, name, share(name, "ddqn"), share(name, agent)] for agent, name in ABLATED.items()]
    print_table(["Taken out", "Task", "Share with it", "Share without it"], rows)


def tables(args: argparse.Namespace) -> None:
    """The exact value of the learned policy on 30 random tables, as a share of the best policy's."""

    def share(seed: int) -> float:
        model = make_model(task := RandomTable(seed), seed=seed).learn(TABLE_STEPS)
        return task.value(model.predict(np.arange(task.STATES), deterministic=True)[0]) / task.value(None)

    seeds = range(1000 * args.seeds[-1], 1000 * args.seeds[-1] + 30)
    shares = [remembered(args.folder / f"table-{seed}.json", partial(share, seed)) for seed in seeds]
    print(f"Within 2% of value iteration: {np.sum(np.array(shares) >= 0.98)} of 30. The lowest is {min(shares):.3f}.")


def own(args: argparse.Namespace) -> None:
    print_shares(args, list(OWN), ["ddqn"], repeated=[])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*")
    parser.add_argument("--agents", nargs="+", choices=[*OURS, "DQN", "PPO"])
    parser.add_argument("--tasks", nargs="+", choices=[*REGISTERED, *OWN])
    parser.add_argument("--seeds", nargs="+", type=int, default=[41, 42], help="tuning saw 1 to 32, and from 100")
    parser.add_argument("--steps", type=int, default=100_000)
    parser.add_argument("--folder", type=Path, default=Path("runs/untuned"))
    args = parser.parse_args()
    th.set_num_threads(1)
    print(describe_machine("sb3-contrib", "minatar", "minigrid"))
    run_parts({part.__name__: part for part in (unseen, eight, twelve, own, ablation, tables)}, args.parts, args)


if __name__ == "__main__":
    main()
