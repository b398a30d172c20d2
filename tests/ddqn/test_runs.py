"""The course of a run: exploring, solving, continuing, and the spaces and policies that it works with."""

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3 import DQN
from stable_baselines3.common.callbacks import StopTrainingOnMaxEpisodes
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from sb3_banana import DoubleDQN
from sb3_banana.ddqn.targets import toss_coin
from tests.ddqn.toys import Scripted, assert_same_state, learned_state


def make(env=None, **settings):
    return DoubleDQN("MlpPolicy", env or Scripted(), **{"policy_kwargs": {"net_arch": [4]}, "seed": 0, **settings})


def test_the_defaults_are_the_published_ones():
    model = DoubleDQN("MlpPolicy", "Banana-v0")
    expected = {
        "learning_rate": 5e-4,
        "buffer_size": 100_000,
        "batch_size": 64,
        "gamma": 0.99,
        "tau": 0.001,
        "exploration_decay": 0.995,
        "exploration_final_eps": 0.01,
        "target_rule": "randomized",
        "max_grad_norm": None,
    }
    assert {name: getattr(model, name) for name in expected} == expected
    assert [layer.out_features for layer in model.q_net.q_net[::2]] == [100, 100, 4]


def test_the_coin_is_fair():
    np.random.seed(0)
    assert np.mean([toss_coin() for _ in range(10_000)]) == pytest.approx(0.5, abs=0.02)


@pytest.mark.parametrize(("steps", "epsilon"), [(4, 0.8), (5, 0.4), (9, 0.4), (10, 0.2), (100, 0.15)])
def test_epsilon_decays_on_the_step_that_ends_an_episode_down_to_its_floor(steps, epsilon):
    model = make(exploration_initial_eps=0.8, exploration_decay=0.5, exploration_final_eps=0.15, train_freq=1)
    assert model.learn(steps).exploration_rate == epsilon


def test_epsilon_decays_once_for_each_episode_of_each_env():
    env = DummyVecEnv([lambda length=length: Scripted(length) for length in (4, 4, 3)])
    assert make(env, exploration_decay=0.9).learn(36).exploration_rate == pytest.approx(0.9 ** (3 + 3 + 4))


def test_epsilon_decays_every_1000_steps_of_an_episode_that_never_ends():
    env = DummyVecEnv([lambda length=length: Scripted(length) for length in (10**9, 1200, 1000)])
    model = make(env, exploration_decay=0.9, gradient_steps=0).learn(3 * 2400)
    assert model.exploration_rate == pytest.approx(0.9 ** (2 + 4 + 2))


@pytest.mark.parametrize("settings", [{"exploration_fraction": 0.5}, {"exploration_decay": None}], ids=str)
def test_the_linear_schedule_is_sb3s(settings):
    def rates(model):
        seen = []
        model.learn(100, lambda *_: seen.append(model.exploration_rate) or True)
        return seen[1:]  # SB3's starts at 0

    stock = DQN("MlpPolicy", Scripted(), exploration_fraction=settings.get("exploration_fraction", 0.1))
    assert rates(make(exploration_final_eps=0.05, **settings)) == pytest.approx(rates(stock))


def test_each_env_tosses_its_own_exploration_coin():
    model = make()
    model.exploration_rate = 0.5
    observations = np.zeros((4000, 2), np.float32)
    greedy = model.predict(observations, deterministic=True)[0]
    assert np.mean(model.predict(observations)[0] != greedy) == pytest.approx(0.25, abs=0.03)
    assert model.predict(observations[0])[0].shape == ()


@pytest.mark.parametrize(("scores", "episode"), [([13.0], 100), ([0.0] * 70 + [26.0], 120), ([12.99], None)])
def test_the_solving_episode_is_the_first_whose_last_100_reach_the_threshold(scores, episode, capsys):
    model = make(Scripted(2, scores, threshold=13), verbose=1).learn(300, log_interval=None)
    assert (model.solved_episode, model.num_timesteps) == (episode, 300)
    assert capsys.readouterr().out.count(f"Solved at episode {episode}:") == (episode is not None)


def test_episodes_that_end_together_are_counted_one_by_one():
    env = DummyVecEnv([lambda: Monitor(Scripted(2, [13.0], threshold=13))] * 3)
    assert make(env).learn(240).solved_episode == 100


def test_a_run_can_stop_when_solved_and_then_go_on():
    model = make(Scripted(4, [13.0], threshold=13), stop_when_solved=True).learn(1000)
    assert (model.num_timesteps, model._episode_num) == (400, 100)
    assert model.learn(40, reset_num_timesteps=False).num_timesteps == 440


@pytest.mark.parametrize("fused", [True, False])
def test_the_same_seed_gives_the_same_weights(fused):
    first, again, other = (make("Banana-v0", seed=seed, fused=fused).learn(200) for seed in (5, 5, 6))
    assert_same_state(first, again, exactly=True)
    assert not th.equal(learned_state(first)[0], learned_state(other)[0])


IMAGE = spaces.Box(0, 255, (36, 36, 3), np.uint8)
PARTS = spaces.Dict(image=IMAGE, cell=spaces.Discrete(3), vector=spaces.Box(-1, 1, (2,)))


@pytest.mark.parametrize("n_steps", [1, 3])
@pytest.mark.parametrize(
    ("policy", "space"),
    [("CnnPolicy", IMAGE), ("MultiInputPolicy", PARTS), ("MlpPolicy", spaces.Discrete(5))],
    ids=["image", "dict", "discrete"],
)
def test_every_policy_learns_saves_and_predicts(policy, space, n_steps, tmp_path):
    env = DummyVecEnv([lambda: Scripted(scores=[1.0], observation_space=space)] * 2)
    model = DoubleDQN(policy, env, buffer_size=50, batch_size=4, learning_starts=8, n_steps=n_steps, device="cpu")
    before = learned_state(model)[0]
    model.learn(24).save(tmp_path / "model")
    assert not th.equal(learned_state(model)[0], before)
    loaded, observation = DoubleDQN.load(tmp_path / "model"), space.sample()
    assert_same_state(loaded, model, exactly=True)
    assert loaded.predict(observation, deterministic=True)[0] == model.predict(observation, deterministic=True)[0]


def test_tensorboard_gets_the_usual_keys(tmp_path):
    make(tensorboard_log=str(tmp_path)).learn(100)
    tags = EventAccumulator(str(tmp_path / "DoubleDQN_1")).Reload().Tags()["scalars"]
    assert {"train/q_mean", "train/td_error"} <= set(tags)
    assert {"train/loss", "train/learning_rate", "rollout/ep_rew_mean", "rollout/exploration_rate"} <= set(tags)


@pytest.mark.parametrize("settings", [{"exploration_decay": 0.99}, {"exploration_fraction": 2.0}], ids=str)
def test_continuing_carries_epsilon_and_the_counters_on(settings, tmp_path):
    first = make(**settings).learn(100)
    first.save(tmp_path / "model")
    first.save_replay_buffer(tmp_path / "buffer")
    model = DoubleDQN.load(tmp_path / "model", Scripted())
    model.load_replay_buffer(tmp_path / "buffer")
    model.learn(60, reset_num_timesteps=False)
    assert model.exploration_rate == pytest.approx(0.99**32 if model.exploration_decay else 1 - 0.99 * 160 / 200)
    assert (model.num_timesteps, model._episode_num, model._n_updates) == (160, 32, first._n_updates + 15)
    assert all(state["step"] == model._n_updates for state in model.policy.optimizer.state.values())


def test_a_continued_run_without_its_buffer_refills_one_before_it_learns(tmp_path, capsys):
    first = make(verbose=1).learn(200, log_interval=None)
    first.save(tmp_path / "model")
    model, sizes = DoubleDQN.load(tmp_path / "model", Scripted()), {}
    callback = lambda *_: sizes.setdefault(model._n_updates, model.replay_buffer.size()) is not None  # noqa: E731
    model.learn(1000, callback, log_interval=None, reset_num_timesteps=False)
    assert sizes[first._n_updates + 1] == 200
    assert "Refilling the replay buffer for 200 steps" in capsys.readouterr().out


def test_a_fresh_learn_forgets_the_solve():
    assert make(Scripted(2, [13.0], threshold=13)).learn(200).learn(4).solved_episode is None


@pytest.mark.parametrize("stopped_by_callback", [False, True])
def test_no_stored_transition_or_return_spans_a_reset(stopped_by_callback):
    model = make(Scripted(6), n_steps=3)
    model.learn(8, StopTrainingOnMaxEpisodes(1) if stopped_by_callback else None)
    model.learn(8, reset_num_timesteps=not stopped_by_callback)
    batch = model.replay_buffer.sample(300)
    assert th.equal(batch.observations[:, 0], batch.next_observations[:, 0])  # the episode's number
    assert not batch.dones.any()


def test_a_loaded_model_follows_new_n_steps_and_gamma(tmp_path):
    make(n_steps=3).save(tmp_path / "model")
    buffer = DoubleDQN.load(tmp_path / "model", n_steps=5, gamma=0.5).replay_buffer
    assert (buffer.n_steps, buffer.gamma) == (5, 0.5)
    assert not hasattr(DoubleDQN.load(tmp_path / "model", n_steps=1).replay_buffer, "n_steps")
