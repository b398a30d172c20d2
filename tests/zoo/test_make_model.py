"""``make_model``, and the tasks that it and Zoo's command take with no settings."""

from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env

from sb3_banana import DoubleDQN, Rainbow, make_model
from sb3_banana.entries.config import PRESETS, read_entry
from tests.ddqn.toys import Scripted, assert_same_state

CONF = """
CartPole-v1:
  n_timesteps: 60
  policy: MlpPolicy
  policy_kwargs: dict(net_arch=[4], activation_fn=nn.Tanh)
  learning_rate: lin_1e-2
  learning_starts: 8
  gamma: 0.9
  n_envs: 2
  train_freq: 2
  normalize: true
  env_kwargs: {sutton_barto_reward: true}
  env_wrapper: gymnasium.wrappers.TimeAwareObservation
default:
  policy: MlpPolicy
  gamma: 0.5
"""


@pytest.fixture
def conf(tmp_path):
    (tmp_path / "conf.yml").write_text(CONF)
    return tmp_path / "conf.yml"


def test_it_trains_exactly_as_zoo_does(train, conf):
    through_zoo = DoubleDQN.load(train("--eval-freq", -1, env="CartPole-v1", conf=CONF))
    assert_same_state(through_zoo, make_model("CartPole-v1", conf=conf, seed=0).learn(60), exactly=True)


def test_a_task_gets_its_own_entry_and_any_other_the_default():
    assert make_model("Banana-v0").tau == make_model(gym.make("Banana-v0")).tau == 0.001
    tau = read_entry(str(PRESETS / "ddqn.yml"), None)[1]["tau"]
    assert make_model(Scripted()).tau == make_model(gym.wrappers.ClipReward(gym.make("Banana-v0"), 0, 1)).tau == tau
    model = make_model("Banana-v0", "rainbow", gamma=0.5, seed=3, env_kwargs={"wall_friction": False})
    assert (type(model), model.gamma, model.seed, model.env_kwargs) == (Rainbow, 0.5, 3, {"wall_friction": False})


def test_one_given_environment_learns_at_the_pace_of_an_entry_for_several(conf):
    model = make_model(gym.make("CartPole-v1", sutton_barto_reward=True), conf=conf)
    assert (model.n_envs, model.train_freq.frequency, model.gradient_steps) == (1, 4, 1)
    model = make_model(make_vec_env(Scripted, 8), conf=conf, train_freq=3)
    assert (model.n_envs, model.train_freq.frequency) == (8, 3)


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        ("CartPole-v1", {"gama": 0.5}, "Did you mean 'gamma'"),
        ("CartPole-v1", {"algo": "ppo"}, "algo must be one of"),
        ("CartPole-v1", {"n_timesteps": 5}, r"learn\(\)"),
        (gym.make("CartPole-v1"), {}, "needs an environment made with {'sutton_barto_reward': True}"),
        (make_vec_env("CartPole-v1", env_kwargs={"sutton_barto_reward": True}), {}, "sets env_wrapper"),
        (Scripted(), {"n_envs": 2}, "n_envs must be 1"),
    ],
)
def test_what_cannot_be_obeyed_is_refused(conf, env, settings, message):
    with pytest.raises(ValueError, match=message):
        make_model(env, conf=conf, **settings)


class Alternating(Scripted):
    """Only one action is legal in each step, and the other one is an error."""

    def action_masks(self):
        return np.arange(2) == self.steps % 2

    def step(self, action):
        assert self.action_masks()[action]
        return super().step(action)


class StrictTaxi(gym.Wrapper):
    def step(self, action):
        assert self.unwrapped.action_mask(self.unwrapped.s)[action]
        return super().step(action)


def latest(name):
    return max(env_id for env_id in gym.registry if env_id.startswith(f"{name}-v"))


TASKS = {
    "Dict": lambda: Scripted(observation_space=spaces.Dict(a=spaces.Discrete(3), b=spaces.Box(0, 1, (2,)))),
    "action_masks": Alternating,
    "Taxi": lambda: StrictTaxi(gym.make(latest("Taxi"), max_episode_steps=10)),
    "Blackjack-v1": None,
    "MiniGrid-Empty-5x5-v0": None,
    "MinAtar/Breakout-v1": None,
}


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("algo", ["ddqn", "rainbow"])
def test_any_task_trains_is_evaluated_continues_and_plays_with_no_settings(train, zoo, scripted, capsys, algo, task):
    if task.startswith("Min"):
        pytest.importorskip(task[:8].strip("/").lower())
    if TASKS[task]:
        scripted(TASKS[task])
    env_id = "Scripted-v0" if TASKS[task] else task
    small = {"learning_starts": 8, "buffer_size": 100, **({"mask_source": "info"} if task == "Taxi" else {})}
    assert make_model(env_id, algo, **small).learn(32)._n_updates > 0
    assert make_model(gym.make(env_id), algo, **small).learn(32)._n_updates > 0

    flags = ["-n", 32, "--eval-freq", 32, "--eval-episodes", 1]
    train(*flags, "-params", *(f"{name}:{value!r}" for name, value in small.items()), algo=algo, env=env_id)
    assert "greedy episodes" in capsys.readouterr().out
    train(*flags, "--verbose", 0, "-i", next(Path("logs").rglob("*-v?.zip")), algo=algo, env=env_id)
    assert "Continuing" not in capsys.readouterr().out and len(list(Path("logs").rglob("evaluations.npz"))) == 2
    zoo("enjoy", "--algo", algo, "--env", env_id, "-f", "logs", "-n", 12, "--no-render")


def test_all_minatar_games_share_an_entry_and_a_time_limit(tmp_path):
    import rl_zoo3  # noqa: F401

    (tmp_path / "mine.yml").write_text("MinAtar: {tau: 0.5}\ndefault: {tau: 0.1}\n")
    for game in ("Asterix", "Breakout", "Freeway", "Seaquest", "SpaceInvaders"):
        assert read_entry(str(tmp_path / "mine.yml"), f"MinAtar/{game}-v1") == ("MinAtar", {"tau": 0.5})
        assert gym.spec(f"MinAtar/{game}-v1").max_episode_steps == 10_000
