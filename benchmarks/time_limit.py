"""How well the discounted return is estimated from episodes that Banana's time limit cuts short.

The shipped agent plays on beyond the limit in the simulator, which shows the true return of the first 300 states.

python -m benchmarks.time_limit
"""

from unittest.mock import patch

import gymnasium as gym
import numpy as np

from benchmarks.common import print_table
from sb3_banana import load_pretrained
from sb3_banana.analysis.values import discounted_returns
from sb3_banana.sim.scene import EPISODE_STEPS

EPISODES, LONG_STEPS = 100, 800  # 500 steps beyond the limit, a reward counts for less than 1%


def main() -> None:
    model, returns = load_pretrained("ddqn", device="cpu"), []
    with patch("sb3_banana.envs.backends.EPISODE_STEPS", LONG_STEPS), gym.make("Banana-v0") as env:
        for seed in range(EPISODES):
            observation, rewards = env.reset(seed=seed)[0], np.zeros(LONG_STEPS)
            for step in range(LONG_STEPS):
                observation, reward, *_ = env.step(int(model.predict(observation, deterministic=True)[0]))
                rewards[step] = float(reward)
            cut = [discounted_returns(rewards[:EPISODE_STEPS], model.gamma, truncated) for truncated in (False, True)]
            returns.append([discounted_returns(rewards, model.gamma)[:EPISODE_STEPS], *cut])
    means = np.mean(returns, axis=(0, 2))
    print_table(["Played on", "Cut at the limit", "Continued at the mean reward"], [[f"{mean:.2f}" for mean in means]])


if __name__ == "__main__":
    main()
