"""What the default entry learns depends on the task and the number of steps, and not on how it is called."""

import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.buffers import NStepReplayBuffer
from stable_baselines3.common.env_util import make_vec_env

from sb3_banana import DoubleDQN, Rainbow, make_model
from tests.ddqn.toys import Scripted, assert_same_state

QUICK = {"learning_starts": 200, "batch_size": 32, "policy_kwargs": {"net_arch": [32]}, "seed": 0}
UNRACED = QUICK | {"gamma": 0.99, "weight_decay": 0}


class Signs(gym.Env):
    """Say whether a reading is above its offset, ten times an episode. One step may have an odd reading or reward."""

    action_space = spaces.Discrete(2)
    observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float64)

    def __init__(self, unit=1.0, offset=0.0, pay=1.0, odd_reading=None, odd_reward=None):
        self.unit, self.offset, self.pay, self.odd_reading, self.odd_reward = unit, offset, pay, odd_reading, odd_reward
        self.steps = 0

    def observe(self):
        self.x = self.np_random.uniform(-1, 1, 2)
        return self.offset + self.unit * (np.array([9999.0, 0.0]) if self.steps == self.odd_reading else self.x)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.observe(), {}

    def step(self, action):
        self.steps += 1
        reward = -1e6 if self.steps == self.odd_reward else 1.0 if action == (self.x[0] > 0) else -1.0
        return self.observe(), self.pay * reward, self.steps % 10 == 0, False, {}

    def accuracy(self, model):
        x = np.random.default_rng(0).uniform(-1, 1, (400, 2))
        return np.mean(model.predict(self.offset + self.unit * x, deterministic=True)[0] == (x[:, 0] > 0))


class Table(gym.Env):
    """``odds[state, action]`` gives those of each next state. Any that is left over ends the episode."""

    def __init__(self, odds, rewards):
        self.odds, self.rewards, self.bounds = np.array(odds), np.array(rewards), np.cumsum(odds, axis=2)
        self.observation_space, self.action_space = map(spaces.Discrete, self.odds.shape[:2])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = 0
        return 0, {}

    def step(self, action):
        following = int(np.searchsorted(self.bounds[self.state, action], self.np_random.random(), "right"))
        reward, has_ended = self.rewards[self.state, action], following == len(self.odds)
        self.state = 0 if has_ended else following
        return self.state, float(reward), has_ended, False, {}


@pytest.mark.parametrize("case", range(8))
def test_any_cuts_envs_units_and_one_odd_value_give_a_good_agent(case, tmp_path):
    draw = np.random.default_rng(case)
    n_envs, unit = int(draw.choice([1, 2, 7, 63, 100])), 10.0 ** draw.integers(-4, 5)
    task = {"unit": unit, "offset": unit * draw.choice([0, 500, -1e9]), "pay": 10.0 ** draw.integers(-4, 5)}
    odd = iter([{str(draw.choice(["odd_reading", "odd_reward"])): int(draw.integers(1, 600 // n_envs))}])
    env = make_vec_env(lambda: Signs(**task, **next(odd, {})), n_envs)
    model = make_model(env, "rainbow" if case == 7 else "ddqn", **QUICK)
    while model.lifetime_steps < 2500:
        model.learn(int(draw.choice([50, 300, 1000])), reset_num_timesteps=bool(draw.integers(2)))
        if draw.random() < 0.3:
            model.save(tmp_path / "model")
            model.save_replay_buffer(tmp_path / "buffer")
            model = type(model).load(tmp_path / "model", env)
            model.load_replay_buffer(tmp_path / "buffer")
    assert Signs(**task).accuracy(model) > 0.9
    assert model._n_updates == pytest.approx((model.lifetime_steps - 200) / 2, rel=0.1)


@pytest.mark.parametrize("algo", ["ddqn", "rainbow"])
def test_many_short_calls_give_the_very_weights_of_one_long_call(algo, monkeypatch):
    monkeypatch.setattr("sb3_banana.recipe.race.JUDGE_EVERY", 300)
    whole = make_model(Signs(), algo, **QUICK).learn(1500)
    pieces = make_model(Signs(), algo, **QUICK)
    for _ in range(30):
        pieces.learn(50, reset_num_timesteps=False)
    assert_same_state(whole, pieces, exactly=True)
    assert (pieces.num_timesteps, pieces.exploration_rate) == (whole.num_timesteps, whole.exploration_rate)


def test_the_schedules_follow_the_steps_of_the_models_life(tmp_path):
    make_model(Signs(), **UNRACED).learn(400).learn(400).save(tmp_path / "model")
    model = DoubleDQN.load(tmp_path / "model", Signs()).learn(400)
    assert (model.num_timesteps, model.lifetime_steps) == (400, 1200)
    assert model.exploration_rate == pytest.approx(
        1 - (1 - model.exploration_final_eps) * 1200 / model.exploration_steps
    )
    rate = model.learning_rate / (1 + 1200 / model.learning_rate_halved_at)
    assert model.policy.optimizer.param_groups[0]["lr"] == pytest.approx(rate)


@pytest.mark.parametrize("rate", ["lin_0.001", lambda remaining: 0.001 * remaining])
def test_a_rollout_that_overshoots_does_not_turn_the_learning_rate_negative(rate):
    model = make_model(make_vec_env(Signs, 63), learning_rate=rate, train_freq=4, **UNRACED).learn(300)
    assert (model.num_timesteps, model.policy.optimizer.param_groups[0]["lr"]) == (504, 0)


@pytest.mark.parametrize(
    "settings", [{}, {"n_envs": 16}, {"n_envs": 63}, {"train_freq": 1}, {"train_freq": 3}], ids=str
)
@pytest.mark.parametrize("task", ["FrozenLake-v1", "CartPole-v1"])
def test_the_pace_of_updates_is_the_entrys(task, settings):
    model = make_model(task, **settings, **UNRACED).learn(1000)
    assert model._n_updates == pytest.approx((model.num_timesteps - 200) / 2, abs=32)


def test_a_change_replaces_only_what_it_names():
    for given in ({"activation_fn": th.nn.Tanh}, "dict(activation_fn=nn.Tanh)"):
        model = make_model(Signs(), policy_kwargs=given)
        assert (model.policy.net_arch, model.policy.activation_fn) == ([128, 128], th.nn.Tanh)
    model = make_model(Signs(), gradient_steps=3, learning_rate=0.01, exploration_fraction=0.5, **UNRACED).learn(208)
    assert (model._n_updates, model.policy.optimizer.param_groups[0]["lr"]) == (3, 0.01)
    assert model.exploration_rate == model.exploration_final_eps


@pytest.mark.parametrize("keeps_buffer", [True, False])
def test_rounds_shorter_than_learning_starts_add_up(keeps_buffer, tmp_path):
    model, first_readings = make_model(Signs(), **UNRACED | {"learning_starts": 300}), set()
    for _ in range(10):
        model.learn(200).save(tmp_path / "model")
        model.save_replay_buffer(tmp_path / "buffer")
        first_readings.add(model.replay_buffer.observations[model.replay_buffer.pos - 200, 0, 0])
        model = DoubleDQN.load(tmp_path / "model", Signs())
        if keeps_buffer:
            model.load_replay_buffer(tmp_path / "buffer")
    assert Signs().accuracy(model) > 0.85
    assert len(first_readings) == 10


def test_a_run_too_short_for_any_update_says_so():
    with pytest.warns(UserWarning, match="no update yet.*learning_starts=1,000"):
        make_model(Signs()).learn(100)


@pytest.mark.parametrize("fused", [True, False])
def test_a_timestamp_keeps_its_last_digits(fused):
    task = Signs(offset=1e9)
    assert task.accuracy(make_model(task, fused=fused, **UNRACED).learn(1200)) > 0.9


def test_one_odd_reading_changes_no_scale():
    clean, odd = (make_model(Signs(odd_reading=step), **UNRACED).learn(1200) for step in (None, 150))
    th.testing.assert_close(
        odd.q_net.features_extractor.factor, clean.q_net.features_extractor.factor, rtol=0.1, atol=0
    )
    assert Signs().accuracy(odd) > 0.9


class BadStart(Signs):
    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, reward * (1e6 if self.steps < 250 else 1), *rest


@pytest.mark.parametrize("task", [lambda: Signs(odd_reward=150), BadStart], ids=["one", "many"])
def test_the_unit_and_the_support_recover_from_huge_rewards(task):
    settings = UNRACED | {"gamma": 0.5, "tau": 0.1, "buffer_size": 400}
    plain, rainbow = (make_model(task(), x, **settings).learn(2400) for x in ("ddqn", "rainbow"))
    assert plain.q_net.unit.item() == 1
    assert rainbow.q_net.atoms.abs().max() < (1000 if task is BadStart else 50)


class Gamble(gym.Env):
    """Action 0 pays 1,000. Action 1 pays 1,500 on average, but mostly 500."""

    observation_space, action_space = spaces.Discrete(1), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        return 0, 1000.0 if action == 0 else 3000.0 if self.np_random.random() < 0.4 else 500.0, True, False, {}


@pytest.mark.parametrize("fused", [True, False])
def test_hubers_threshold_follows_the_unit(fused):
    model = make_model(Gamble(), loss="huber", fused=fused, gap_penalty=0, **UNRACED).learn(1500)
    values = model.q_net_target(th.zeros(1))[0].tolist()
    assert values == [pytest.approx(1000, abs=30), pytest.approx(500 + 1000 * 0.4 / 0.6, abs=130)]
    assert model.predict(0, deterministic=True)[0] == 1


STOP_OR_GO_ON = [[[0, 0], [0, 1]], [[0, 0], [0, 0]]], [[0.5, 0], [1, -1]]


@pytest.mark.parametrize(
    ("algo", "fused", "steps"), [("ddqn", True, 1200), ("ddqn", False, 1200), ("rainbow", True, 3600)]
)
def test_returns_do_not_run_through_random_actions(algo, fused, steps):
    model = make_model(Table(*STOP_OR_GO_ON), algo, fused=fused, tau=0.1, **UNRACED).learn(steps)
    assert model.predict(np.arange(2), deterministic=True)[0].tolist() == [1, 0]
    assert model.q_net(th.zeros(1))[0, 1].item() == pytest.approx(0.99, abs=0.06)


@pytest.mark.parametrize(
    ("cls", "settings"),
    [
        (DoubleDQN, {"exploration_decay": 1}),
        (DoubleDQN, {"exploration_decay": 1, "replay_buffer_class": NStepReplayBuffer}),
        (Rainbow, {"noisy_sigma": 5}),
    ],
)
@pytest.mark.parametrize("cut", [True, False])
def test_a_return_ends_exactly_where_the_next_action_is_explorations(cls, settings, cut):
    frozen = {"n_steps": 3, "learning_starts": 0, "gradient_steps": 0, "cut_returns": cut, "seed": 0}
    model = cls("auto", Scripted(length=7, terminates=True), **frozen, **settings).learn(100)
    buffer = model.replay_buffer
    strays = buffer.actions[1:100, 0, 0] != model.predict(buffer.observations[1:100, 0], deterministic=True)[0]
    assert 10 < strays.sum() < 90
    explored = strays | (model.exploration_rate == 1)  # a random action counts even if it is the greedy one
    assert buffer.timeouts[:99, 0].tolist() == (cut & explored & (buffer.dones[:99, 0] == 0)).tolist()


def test_make_model_leaves_gymnasium_alone():
    program = """
import sys, gymnasium as gym, sb3_banana
limit, env = gym.wrappers.TimeLimit, gym.make("CartPole-v1")
first, second = sb3_banana.make_model(env), sb3_banana.make_model(env)
sb3_banana.make_model("Acrobot-v1", learning_rate="lin_0.1", policy_kwargs="dict(activation_fn=nn.Tanh)")
assert first.n_steps == second.n_steps > 3 and "rl_zoo3" not in sys.modules and gym.wrappers.TimeLimit is limit
"""
    subprocess.run([sys.executable, "-c", program], check=True)
