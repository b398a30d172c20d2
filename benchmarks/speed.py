"""The speed of training, as ratios from one run. Run it while nothing else does.

python -m benchmarks.speed [PART ...] [--against ../older-checkout]

Each contender has a process of its own, and all share one core. A machine's speed can halve from one second to the
next, so they take turns in short rounds, and a ratio is the median of the rounds' own ratios of processor time.
"""

import argparse
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from functools import partial
from importlib import import_module
from io import StringIO
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from typing import Any
from unittest.mock import patch

import gymnasium as gym
import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3 import DQN
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import nn

from benchmarks.common import describe_machine, print_table, run_parts, step_seconds, take_turns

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
ROUNDS, ROUND_STEPS = 10, 3000
ZOO, OWN_LOSS, STOCK = "`DoubleDQN` with Zoo's callbacks", "A subclass with its own `_loss`", "SB3's `DQN`"
CONTENDERS = ("`DoubleDQN`", ZOO, OWN_LOSS, "`Rainbow`")


def seconds(function: Callable[..., Any], *args: Any, **kwargs: Any) -> float:
    start = time.process_time()
    function(*args, **kwargs)
    return time.process_time() - start


def use_one_core() -> None:
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    th.set_num_threads(1)


def contend(connection: Any, name: str, checkout: str | None) -> None:
    """In a new process: import the package from ``checkout``, and time a round of learning on each request."""
    sys.path[:0] = [checkout] if checkout else []
    package = import_module("sb3_banana")
    use_one_core()

    def serve(model: Any, _: int, callback: Any = None, **options: Any) -> None:
        options["reset_num_timesteps"] = False
        while connection.recv():
            connection.send(seconds(learn, model, ROUND_STEPS, callback, **options))
        raise SystemExit

    def own_loss(model: Any, *args: Any) -> Any:  # the same loss, but the fused path cannot know that
        return package.DoubleDQN._loss(model, *args)

    algorithm = {
        OWN_LOSS: type("OwnLoss", (package.DoubleDQN,), {"_loss": own_loss}),
        "`Rainbow`": package.Rainbow,
        STOCK: DQN,
    }.get(name, package.DoubleDQN)
    learn = algorithm.learn
    if name != ZOO:
        interval = 4 if name == STOCK else None
        serve(algorithm("MlpPolicy", gym.make("Banana-v0"), target_update_interval=interval, **SHARED), 0)
    with tempfile.TemporaryDirectory() as folder, patch.object(algorithm, "learn", serve), redirect_stdout(StringIO()):
        sys.argv = ["train", "--algo", "ddqn", "--env", "Banana-v0", "--seed", "1", "-f", folder]
        sys.argv += ["--num-threads", "1", "-params", "exploration_initial_eps:0.01"]
        import_module("rl_zoo3.train").train()


@contextmanager
def contender(name: str, checkout: str | None) -> Iterator[Callable[[], float]]:
    """Gives a function that times one round."""
    context = get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=contend, args=(theirs, name, checkout), daemon=True)
    process.start()
    theirs.close()  # so that its death is an error here, and no endless wait

    def timer() -> float:
        ours.send(True)
        return ours.recv()

    timer()  # everything compiles
    yield timer
    ours.send(False)
    process.join()


def learn(args: argparse.Namespace) -> None:
    names = [name for name in CONTENDERS if args.only in name]
    entries = [(name, checkout) for name in names for checkout in dict.fromkeys([None, args.against])]
    with ExitStack() as stack:
        times = take_turns({x: stack.enter_context(contender(*x)) for x in [*entries, (STOCK, None)]}, args.rounds)
    print_table(
        ["`learn()` on Banana", "Steps a second", "Times as fast as SB3", "Times as fast as the other checkout"],
        [
            [
                name,
                f"{ROUND_STEPS / median(own := times[name, None]):,.0f}",
                f"{median(times[STOCK, None] / own):.1f}",
                f"{median(times[name, args.against] / own):.2f}" if args.against and name != STOCK else "",
            ]
            for name in (*names, STOCK)
        ],
    )


class Noise(gym.Env):
    """Random flags, of which a given share is set."""

    action_space = spaces.Discrete(4)

    def __init__(self, shape: tuple[int, ...], share: float) -> None:
        self.observation_space, self.shape, self.share = spaces.Box(0, 1, shape), shape, share

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        return self.step(0)[0], {}

    def step(self, action: Any) -> Any:
        flags = self.np_random.random(self.shape) < self.share
        return flags.astype(np.float32), self.np_random.random(), False, False, {}


class Extractor(BaseFeaturesExtractor):
    def __init__(self, space: spaces.Box, make_layers: Callable[[], list[nn.Module]]) -> None:
        layers = nn.Sequential(*make_layers())
        super().__init__(space, layers(th.zeros(1, *space.shape)).shape[1])
        self.layers = layers

    def forward(self, observations: th.Tensor) -> th.Tensor:
        return self.layers(observations)


# The task, the first layers, and the activation of the hidden layer of 128 units that follows them.
NETWORKS: dict[str, tuple[Noise, Callable[[], list[nn.Module]], type]] = {
    "37 inputs, 128 x 128, ReLU": (Noise((37,), 0.5), lambda: [nn.Linear(37, 128), nn.ReLU()], nn.ReLU),
    "The same with Tanh": (Noise((37,), 0.5), lambda: [nn.Linear(37, 128), nn.Tanh()], nn.Tanh),
    "The same with LayerNorm": (Noise((37,), 0.5), lambda: [nn.Linear(37, 128), nn.LayerNorm(128), nn.ReLU()], nn.ReLU),
    "4 planes of 8 x 8, 16 filters of 3 x 3, 128 units": (
        Noise((4, 8, 8), 0.05),
        lambda: [nn.Conv2d(4, 16, 3, padding="same"), nn.ReLU(), nn.Flatten()],
        nn.ReLU,
    ),
}


def layers(args: argparse.Namespace) -> None:
    use_one_core()
    rows, algorithm, updates = [], import_module("sb3_banana").DoubleDQN, 50
    for name, (task, make_layers, activation) in NETWORKS.items():
        network = {"features_extractor_class": Extractor, "features_extractor_kwargs": {"make_layers": make_layers}}
        settings = SHARED | {"policy_kwargs": {"net_arch": [128], "activation_fn": activation, **network}}
        models = [algorithm("MlpPolicy", task, fused=fused, **settings).learn(400) for fused in (True, False)]
        timers = {model: partial(seconds, model.train, updates, model.batch_size) for model in models}
        fused, in_torch = take_turns(timers, args.rounds).values()
        microseconds = (f"{median(own) / updates * 1e6:,.0f}" for own in (fused, in_torch))
        rows.append([name, *microseconds, f"{median(in_torch / fused):.1f}"])
    print_table(["A gradient step on 64 transitions", "Compiled, µs", "In torch, µs", "Times as fast"], rows)


def env(args: argparse.Namespace) -> None:
    import_module("sb3_banana")
    names = ("Banana-v0", "BananaMemory-v0", "CartPole-v1")
    times = take_turns({name: partial(step_seconds, name, ROUND_STEPS) for name in names}, args.rounds)
    print_table(
        ["`gym.make`", "Steps a second", "Times CartPole's"],
        [
            [f"`{name}`", f"{1 / median(own):,.0f}", f"{median(times['CartPole-v1'] / own):.2f}"]
            for name, own in times.items()
        ],
    )


PARTS = {part.__name__: part for part in (learn, layers, env)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)} (default: all)")
    parser.add_argument("--against", metavar="CHECKOUT", help="time the package in this folder too, in `learn`")
    parser.add_argument("--only", default="", metavar="TEXT", help="leave out the rows of `learn` without this text")
    parser.add_argument("--rounds", type=int, default=ROUNDS)
    args = parser.parse_args()
    if args.against and not Path(args.against, "sb3_banana").is_dir():  # or else our own package would stand in
        parser.error(f"{args.against} has no folder sb3_banana")
    print(describe_machine())
    run_parts(PARTS, args.parts, args)


if __name__ == "__main__":
    main()
