"""Environments and wrappers as users write them."""

from dataclasses import dataclass
from enum import Enum

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.utils import RecordConstructorArgs as Declared
from stable_baselines3.common.vec_env import VecEnvWrapper

from sb3_banana import DoubleDQN
from sb3_banana.spaces.actions import branch_sizes


class Echo(gym.Env):
    """A walk whose observations and rewards depend on the exact value and type of every option."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012
    observation_space, action_space = spaces.Box(-1e4, 1e4, (3,)), spaces.Discrete(2)

    def __init__(self, render_mode=None, backend="own", **options):
        self.render_mode, self.backend, self.options = render_mode, backend, options
        shown = {name: value(3) if callable(value) else value for name, value in sorted(options.items())}
        self.tone = sum(repr([backend, shown]).encode()) % 97 / 10

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = self.np_random.normal()
        return np.float32([self.place, self.tone, 0]), {}

    def step(self, action):
        self.place += action - 0.5 + self.np_random.normal()
        return np.float32([self.place, self.tone, action]), round(self.place) + self.tone, False, False, {}

    def render(self):
        return np.zeros((8, 8, 3), np.uint8)


class Shelves(gym.Env):
    """Of four actions, only two are legal in each state. It has a Tuple observation and pays in hundreds."""

    metadata, render, action_space = Echo.metadata, Echo.render, spaces.Discrete(4)
    observation_space = spaces.Tuple([spaces.Discrete(4), spaces.Box(0, 1e3, (2,))])

    def __init__(self, render_mode=None):
        self.render_mode = render_mode

    def action_masks(self):
        return np.arange(4) % 2 == self.shelf % 2

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.shelf = int(self.np_random.integers(4))
        return (self.shelf, np.float32(self.np_random.uniform(0, 1e3, 2))), {}

    def step(self, action):
        assert self.action_masks()[action], "an illegal action"
        return self.reset()[0], 100.0 * action, False, False, {}


class Road(gym.Env):
    """Is configured after ``gym.make``, as highway-env is. It shows numbers or a picture, and may have masks."""

    metadata, render, action_space = Echo.metadata, Echo.render, spaces.Discrete(2)

    def __init__(self, render_mode=None, shape=(3,), lanes=3, has_masks=False, actions=None):
        self.render_mode, self.lanes = render_mode, lanes
        self.observation_space = spaces.Box(0, 255, shape, np.uint8 if len(shape) == 3 else np.float32)
        self.action_space = actions or self.action_space
        if has_masks:  # in the first lane, the last choice of the last branch is illegal
            self.action_masks = lambda: [True] * (sum(branch_sizes(self.action_space)) - 1) + [self.lane > 0]

    def configure(self, config):
        self.lanes = config["lanes_count"]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.lane = int(self.np_random.integers(self.lanes))
        view = np.zeros(self.observation_space.shape, self.observation_space.dtype)
        view.flat[self.lane :: 3] = 255
        return view, {}

    def step(self, action):
        return self.reset()[0], float(np.sum(action)), False, False, {}


TASKS = [("Echo", Echo, 12), ("Endless", Echo, None), ("Shelves", Shelves, 8), ("Road", Road, 8)]
for name, entry_point, limit in TASKS:
    gym.register(f"{name}-v0", entry_point, max_episode_steps=limit)


class Level(Enum):
    HARD = 2


@dataclass
class Config:
    size: int = 3
    api_key: str | None = None


class Skip(gym.Wrapper, Declared):
    def __init__(self, env, skip=2):
        Declared.__init__(self, skip=skip)
        super().__init__(env)
        self._skip = skip

    def step(self, action):
        total = 0.0
        for _ in range(self._skip):
            observation, reward, terminated, truncated, info = self.env.step(action)
            total += reward
            if terminated or truncated:
                break
        return observation, total, terminated, truncated, info


class Times(gym.RewardWrapper, Declared):
    def __init__(self, env, factor):
        Declared.__init__(self, factor=factor)
        super().__init__(env)
        self.factor = factor

    def reward(self, reward):
        return reward * self.factor


class Shifted(gym.ObservationWrapper, Declared):
    """Draws its shift when it is made."""

    def __init__(self, env, scale):
        Declared.__init__(self, scale=scale)
        super().__init__(env)
        self.scale, self.shift = scale, [100 * np.random.default_rng().normal()]

    def observation(self, observation):
        return np.float32(observation * self.scale + self.shift)


class Centred(gym.ObservationWrapper):
    """Subtracts a running mean, which starts as None."""

    def __init__(self, env):
        super().__init__(env)
        self.mean = None

    def observation(self, observation):
        self.mean = observation if self.mean is None else 0.9 * self.mean + 0.1 * observation
        return observation - self.mean


class Forgetful(gym.ObservationWrapper):
    """Does not declare its argument."""

    def __init__(self, env, power=1):
        super().__init__(env)
        self.observation = lambda observation: observation**power


class VecTimes(VecEnvWrapper, Declared):
    def __init__(self, venv, factor):
        super().__init__(venv)
        Declared.__init__(self, factor=factor)
        self.factor = factor

    def reset(self):
        return self.venv.reset() * self.factor

    def step_wait(self):
        observations, *rest = self.venv.step_wait()
        return observations * self.factor, *rest


class Contrary(DoubleDQN):
    def predict(self, observation, state=None, episode_start=None, deterministic=False):
        return 1 - super().predict(observation, state, episode_start, deterministic)[0], state
