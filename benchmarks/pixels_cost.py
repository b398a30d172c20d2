"""What pixels cost: the time of a step with its frame, and the memory of 100,000 full-size transitions.

python -m benchmarks.pixels_cost
"""

import time
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
import psutil
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack

from benchmarks.common import describe_machine, print_table, take_turns
from sb3_banana import DoubleDQN

TRANSITIONS = 100_000
N_STACK = 4
ROUNDS = 31
OPTIONS: list[dict[str, Any]] = [{}, {"frame_size": 14, "below_horizon": True}, {"jpeg_quality": 75}]


def step_seconds(env: gym.Env, steps: int = 900) -> float:
    """Processor time for a step with a random action, resets included."""
    env.action_space.seed(0)
    actions = [env.action_space.sample() for _ in range(steps)]
    env.reset(seed=0)
    env.step(actions[0])  # loads the compiled code
    start = time.process_time()
    for action in actions:
        if any(env.step(action)[2:4]):
            env.reset()
    return (time.process_time() - start) / steps


def replay_bytes() -> int:
    """How much the process grows while ``DoubleDQN`` makes its buffer and fills it."""
    env = VecFrameStack(make_vec_env("VisualBanana-v0", 8, seed=0, env_kwargs={"backend": "simulator"}), N_STACK)
    env.reset()
    before = psutil.Process().memory_info().rss
    model = DoubleDQN("CnnPolicy", env, buffer_size=TRANSITIONS, learning_starts=TRANSITIONS, seed=0)
    model.learn(TRANSITIONS)
    assert model.replay_buffer is not None and model.replay_buffer.full
    return psutil.Process().memory_info().rss - before


def main() -> None:
    print(describe_machine("pillow"))
    envs = {"CartPole-v1": gym.make("CartPole-v1")}
    envs |= {f"VisualBanana-v0 {given}": gym.make("VisualBanana-v0", backend="simulator", **given) for given in OPTIONS}
    times = take_turns({name: partial(step_seconds, env) for name, env in envs.items()}, ROUNDS)
    yardstick = times["CartPole-v1"]
    rows = [(name, f"{1e6 * np.median(own):.0f}", f"{np.median(own / yardstick):.1f}") for name, own in times.items()]
    print_table(["Environment", "Microseconds a step", "CartPole steps"], rows)
    stock = TRANSITIONS * 2 * N_STACK * 84 * 84 * 3
    print(
        f"{TRANSITIONS:,} transitions: {replay_bytes() / 1e9:.2f} GB. SB3's two arrays would be {stock / 1e9:.1f} GB."
    )


if __name__ == "__main__":
    main()
