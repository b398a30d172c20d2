"""The tasks on which the ``default`` entries are measured. Each has a poor score and a good one."""

from collections.abc import Callable, Mapping
from functools import partial
from importlib import import_module
from math import nan
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.wrappers import TransformObservation, TransformReward

from benchmarks import hard_tasks
from examples.fixed_opponent import FixedOpponent
from sb3_banana.suites import find_spec


class Task(NamedTuple):
    make: Callable[[], gym.Env]
    poor: float
    good: float
    episodes: int = 100  # of its evaluation
    settings: Mapping[str, Any] = {}

    def share(self, score: float) -> float:
        return (score - self.poor) / (self.good - self.poor)


def registered(env_id: str, **options: int) -> gym.Env:
    return gym.make(find_spec(env_id), disable_env_checker=True, **options)


def rescaled(env_id: str, factor: float, offset: float, reward_factor: float) -> gym.Env:
    env = registered(env_id)
    space = gym.spaces.Box(-np.inf, np.inf, env.observation_space.shape)
    env = TransformObservation(env, lambda observation: observation * factor + offset, space)
    return TransformReward(env, lambda reward: float(reward) * reward_factor)


def newest(name: str) -> str:
    return max(env_id for env_id in gym.registry if env_id.startswith(f"{name}-v"))


def connect_four() -> gym.Env:
    return FixedOpponent(import_module("pettingzoo.classic.connect_four_v3").env(), "player_1")


TWELVE = {
    "CartPole": Task(partial(registered, "CartPole-v1"), 22, 500),
    "CartPole-large": Task(partial(rescaled, "CartPole-v1", 100, 500, 1000), 22_000, 500_000),
    "Acrobot": Task(partial(registered, "Acrobot-v1"), -499, -67),
    "Acrobot-small": Task(partial(rescaled, "Acrobot-v1", 0.01, 0.05, 0.001), -0.499, -0.067),
    "MountainCar": Task(partial(registered, "MountainCar-v0"), -200, -100),
    "LunarLander": Task(partial(registered, "LunarLander-v3"), -180, 250),
    "Banana": Task(partial(registered, "Banana-v0"), 0, 17.4),
    "FrozenLake8x8": Task(partial(registered, "FrozenLake8x8-v1"), 0, 0.9),
    "Taxi": Task(partial(registered, newest("Taxi")), -200, 7.9, settings={"mask_source": None}),
    "CliffWalking": Task(partial(registered, newest("CliffWalking"), max_episode_steps=200), -200, -13),
    "Breakout": Task(partial(registered, "MinAtar/Breakout-v1", max_episode_steps=10_000), 0.5, 12),
    "DoorKey": Task(partial(registered, "MiniGrid-DoorKey-5x5-v0"), 0.05, 0.96),
}
EIGHT = {
    "Snake": Task(hard_tasks.Snake, -0.9, 15),
    "Maze": Task(hard_tasks.Maze, 0.25, 0.99),
    "2048": Task(hard_tasks.Game2048, 1090, 7000),
    "Chase": Task(hard_tasks.Chase, -179, 795),
    "Switches": Task(hard_tasks.Switches, 15, 30),
    "Battery": Task(hard_tasks.Battery, 0, 537),
    "DeepSea": Task(hard_tasks.DeepSea, 0, 0.99),
    "DoorKey-6x6": Task(partial(registered, "MiniGrid-DoorKey-6x6-v0"), 0.02, 0.96),
}
# Public tasks that were chosen beforehand, and run only once the recipe was fixed. The poor score is measured by
# random play. The good one is that of Blackjack's best strategy, a win in every game, or a short way to the goal.
UNSEEN = {
    "ConnectFour": Task(connect_four, nan, 1, episodes=500),
    "DynamicObstacles": Task(partial(registered, "MiniGrid-Dynamic-Obstacles-6x6-v0"), nan, 0.93),
    "Unlock": Task(partial(registered, "MiniGrid-Unlock-v0"), nan, 0.96),
    "Blackjack": Task(partial(registered, "Blackjack-v1"), nan, -0.043, episodes=20_000),
}
