"""What pixels cost: the time of a step with its frame, and the memory of 100,000 full-size transitions.

python -m benchmarks.pixels_cost
"""

from functools import partial
from typing import Any

import numpy as np
import psutil
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack

from benchmarks.common import describe_machine, print_table, step_seconds, take_turns
from sb3_banana import DoubleDQN

TRANSITIONS = 100_000
N_STACK = 4
ROUNDS, ROUND_STEPS = 31, 900
OPTIONS: list[dict[str, Any]] = [{}, {"frame_size": 14, "below_horizon": True}, {"jpeg_quality": 75}]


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
    visual = partial(step_seconds, "VisualBanana-v0", ROUND_STEPS, backend="simulator")
    timers = {"CartPole-v1": partial(step_seconds, "CartPole-v1", ROUND_STEPS)}
    timers |= {f"VisualBanana-v0 {given}": partial(visual, **given) for given in OPTIONS}
    times = take_turns(timers, ROUNDS)
    yardstick = times["CartPole-v1"]
    rows = [(name, f"{1e6 * np.median(own):.0f}", f"{np.median(own / yardstick):.1f}") for name, own in times.items()]
    print_table(["Environment", "Microseconds a step", "CartPole steps"], rows)
    stock = TRANSITIONS * 2 * N_STACK * 84 * 84 * 3
    print(
        f"{TRANSITIONS:,} transitions: {replay_bytes() / 1e9:.2f} GB. SB3's two arrays would be {stock / 1e9:.1f} GB."
    )


if __name__ == "__main__":
    main()
