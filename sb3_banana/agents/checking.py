"""Whether a rebuilt task is the one that a model was trained on. Only environments made for this are stepped."""

import random
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace

import gymnasium as gym
import numpy as np
import torch as th

from sb3_banana.storage.trace import Trace

# A task with unseeded luck of its own can repeat itself by chance, so a refusal needs this many equal replays.
REPEATS, MOST_SECONDS = 20, 5
UNREPEATABLE = "it does not repeat itself"


def difference_from_training(traces: list[Trace], make: Callable[[Trace], gym.Env]) -> str | None:
    """How the task differs from the newest trace that it can be checked by. ``UNREPEATABLE`` if there is none."""
    for trace in reversed(traces):
        with make(trace) as env:
            luck = _global_generators()
            first = trace.replay(env)
            if (difference := trace.difference(first)) is None:
                return None
            # Training drew from the global generators too, so a task that uses them had other luck there.
            if luck == _global_generators() and _repeats(first, lambda: trace.replay(env)):  # noqa: B023
                return difference
    return UNREPEATABLE


def wrappers_remember(trace: Trace, make: Callable[[], gym.Env], wrap: Callable[[gym.Env], gym.Env]) -> bool:
    """Whether the wrappers carry something from one episode into the next that changes the observations."""

    def second_episode(keeps_wrappers: bool) -> Trace:
        with closing(make()) as task:
            replace(trace, seed=1).replay(env := wrap(task))
            return replace(trace, seed=2).replay(env if keeps_wrappers else wrap(task))

    used, fresh = second_episode(True), second_episode(False)
    return bool(used.difference(fresh, counts_rewards=False)) and (
        _repeats(used, lambda: second_episode(True)) and _repeats(fresh, lambda: second_episode(False))
    )


def _repeats(first: Trace, replay: Callable[[], Trace]) -> bool:
    deadline = time.monotonic() + MOST_SECONDS
    return not any(first.difference(replay()) for _ in range(REPEATS) if time.monotonic() < deadline)


def _global_generators() -> tuple[object, ...]:
    _, key, *rest = np.random.get_state()
    return random.getstate(), np.asarray(key).tobytes(), rest, th.get_rng_state().numpy().tobytes()
