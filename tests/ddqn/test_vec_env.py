import os

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecMonitor

from sb3_banana import DoubleDQN
from sb3_banana.spaces.vec_env import LeanVecEnv


class ReusesItsInfo(gym.Wrapper):
    def __init__(self, env):
        super().__init__(env)
        self.steps = [0]

    def step(self, action):
        *result, info = super().step(action)
        self.steps[0] += 1
        return *result, {**info, "steps": self.steps}


@pytest.mark.parametrize(
    ("env_id", "wrapper"), [("Banana-v0", None), ("CartPole-v1", None), ("CartPole-v1", ReusesItsInfo)]
)
def test_the_lean_vec_env_gives_what_sb3s_gives(env_id, wrapper):
    def play(vec_env_class):
        env = make_vec_env(env_id, 3, seed=1, wrapper_class=wrapper, vec_env_cls=vec_env_class)
        env.reset()
        steps = [env.step(actions) for actions in np.random.default_rng(0).integers(2, size=(310, 3))]
        episodes = [info["episode"].pop("t") for *_, infos in steps for info in infos if "episode" in info]
        assert len(episodes) >= 3
        return steps, env.reset_infos

    np.testing.assert_equal(play(LeanVecEnv), play(DummyVecEnv))


class ReusesItsArray(gym.Env):
    """Pays 1 for ever after a first step that pays nothing, but is cut off after two steps."""

    observation_space, action_space = gym.spaces.Box(0, 1, (1,)), gym.spaces.Discrete(1)

    def __init__(self):
        self.array = np.zeros(1, np.float32)

    def reset(self, *, seed=None, options=None):
        self.array[0] = 0
        return self.array, {}

    def step(self, action):
        reward, self.array[0] = float(self.array[0]), 1
        return self.array, reward, False, reward > 0, {}


@pytest.mark.parametrize(
    "make",
    [
        ReusesItsArray,
        lambda: DummyVecEnv([ReusesItsArray]),
        lambda: VecMonitor(DummyVecEnv([ReusesItsArray])),
        pytest.param(
            lambda: SubprocVecEnv([lambda: Monitor(ReusesItsArray())], "fork"),
            marks=pytest.mark.skipif(os.name == "nt", reason="no fork"),
        ),
    ],
)
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_reused_array_keeps_the_value_of_a_truncated_episode(make):
    settings = {
        "train_freq": 1,
        "tau": 0.2,
        "learning_rate": lambda left: 0.02 * left,
        "policy_kwargs": {"net_arch": [16]},
    }
    model = DoubleDQN("MlpPolicy", make(), gamma=0.9, seed=0, **settings).learn(1500)
    model.env.close()
    assert model.q_net(th.ones(1, 1)).item() == pytest.approx(10, abs=0.1)  # and 5.3 with the reset in its place
