import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import DummyVecEnv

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
