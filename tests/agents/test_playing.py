"""Every tool plays what ``predict`` plays."""

from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from stable_baselines3.common.atari_wrappers import ClipRewardEnv, EpisodicLifeEnv

from benchmarks.pack_agent import pack
from sb3_banana import DoubleDQN, Rainbow, evaluate, make_env
from sb3_banana.agents import pretrained
from sb3_banana.agents.models import load_model, q_values
from sb3_banana.analysis.playback import play_episodes
from tests.analysis.samples import cli, observations, record_actions, small_model

actions = pytest.fixture(record_actions, name="actions")


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def short_episodes():
    return gym.make("Banana-v0", max_episode_steps=2)


@pytest.mark.parametrize("algorithm", [DoubleDQN, Rainbow])
@pytest.mark.parametrize(("predict_with", "action"), [("online", 1), ("target", 3)])
def test_all_tools_use_the_network_that_predict_plays_with(monkeypatch, actions, algorithm, predict_with, action):
    plain = {"n_atoms": 1, "dueling": False, "noisy": False} if algorithm is Rainbow else {}
    model = small_model(short_episodes(), algorithm, predict_with=predict_with, **plain)
    for network, favourite in ((model.q_net, 1), (model.q_net_target, 3)):
        *_, last_bias = network.parameters()
        last_bias.data[favourite] = 1e4
    model.save("model.zip")
    assert set(model.predict(observations(), deterministic=True)[0]) == {action}
    assert set(q_values(model, observations()).argmax(axis=1)) == {action}
    cli("evaluate", "model.zip", "-n", 1)
    cli("watch", "model.zip", "-o", "a.gif")
    assert actions == [action] * 4

    cli("export", "model.zip", "-o", "a.pth")
    th.testing.assert_close([*th.load("a.pth").values()], [*model.playing_net.state_dict().values()])
    monkeypatch.setattr(pretrained, "AGENTS", Path())
    for suffix, content in zip(("json", "npz"), pack(load_model("model.zip"), {}), strict=True):
        Path(f"packed.{suffix}").write_bytes(content)
    np.testing.assert_array_equal(q_values(load_model("packed"), observations()), q_values(model, observations()))


class AlwaysLeft(DoubleDQN):
    def predict(self, observation, state=None, episode_start=None, deterministic=False):
        return np.array([2]), state  # written for training with one environment


def test_the_commands_load_a_users_class_and_obey_its_predict(actions):
    model = small_model(short_episodes(), AlwaysLeft)
    model.algorithm_class = f"{__name__}.AlwaysLeft"
    model.save("model.zip")
    cli("evaluate", "model.zip", "-n", 2)
    cli("watch", "model.zip", "-o", "a.gif")
    assert actions == [2] * 6
    assert "would lack the predict of AlwaysLeft" in cli("export", "model.zip", "-o", "a.pth").stderr
    assert not Path("a.pth").exists()


class ThreeLives(gym.Env):
    """Stands in for an Atari game: each step pays 5, and every second one costs a life."""

    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012
    observation_space, action_space = gym.spaces.Box(0, 6, (1,)), gym.spaces.Discrete(2)

    def __init__(self, render_mode=None):
        self.ale, self.render_mode = self, render_mode

    def lives(self):
        return 3 - self.steps // 2

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return np.float32([0]), {}

    def step(self, action):
        self.steps += 1
        return np.float32([self.steps]), 5.0, self.lives() == 0, False, {}


def test_an_atari_episode_is_a_whole_game_with_its_own_score(monkeypatch):
    monkeypatch.setitem(gym.registry, "ThreeLives-v0", gym.envs.registration.EnvSpec("ThreeLives-v0", ThreeLives))
    model = small_model("ThreeLives-v0")
    model.env_wrapper = [EpisodicLifeEnv, ClipRewardEnv]
    assert evaluate(model, 2).scores == [30, 30]
    env = make_env(model, render_mode="rgb_array")
    assert [env.unwrapped.steps for _ in play_episodes(model, env, 2, max_steps=2)] == [0, 1, 3, 0, 1, 3]
