"""Steps a second of the course's client on the simulator, beside ``gym.make``. In CPU time, with random actions.

python -m benchmarks.course
"""

import logging
import time
from collections.abc import Callable
from functools import partial

import gymnasium as gym
import numpy as np

from benchmarks.common import describe_machine, print_table, take_turns
from sb3_banana.sim.scene import EPISODE_STEPS, Action
from sb3_banana.unityagents import UnityEnvironment

REAL_PLAYER_RATE = 535  # the best that a public project reports
TARGET_RATIO = 50
ROUNDS = 9
EPISODES = {"Banana": 50, "VisualBanana": 2}  # per round


def steps_a_second(reset: Callable[[], object], step: Callable[[np.int64], object], episodes: int) -> float:
    """Resets are included in the time."""
    actions = np.random.default_rng(0).integers(len(Action), size=(episodes, EPISODE_STEPS))
    start = time.process_time()
    for episode in actions:
        reset()
        for action in episode:
            step(action)
    return actions.size / (time.process_time() - start)


def main() -> None:
    logging.getLogger("unityagents").setLevel(logging.ERROR)
    timers = {}
    for task, episodes in EPISODES.items():
        client, env = UnityEnvironment(file_name=f"no-player/{task}.app"), gym.make(f"{task}-v0", backend="simulator")
        env.reset(seed=0)
        timers[f"UnityEnvironment, {task}"] = partial(steps_a_second, client.reset, client.step, episodes)
        timers[f'gym.make("{task}-v0")'] = partial(steps_a_second, env.reset, env.step, episodes)
    take_turns(timers, 1)  # loads the compiled code
    rates = take_turns(timers, ROUNDS)

    print(describe_machine())
    print_table(
        ["Interface", "Steps a second (median round)", "Slowest", "Fastest"],
        [[name, *(f"{summary(rates[name]):,.0f}" for summary in (np.median, min, max))] for name in rates],
    )
    ratio = np.median(rates["UnityEnvironment, Banana"]) / REAL_PLAYER_RATE
    print(f"Banana: {ratio:.0f} times the real player's {REAL_PLAYER_RATE} (target: at least {TARGET_RATIO})")


if __name__ == "__main__":
    main()
