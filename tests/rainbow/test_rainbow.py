"""Rainbow as a user meets it."""

import warnings

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.envs import IdentityEnv
from stable_baselines3.common.vec_env import VecFrameStack
from stable_baselines3.dqn.policies import DQNPolicy

from sb3_banana import DoubleDQN, Rainbow
from sb3_banana.rainbow import MlpPolicy
from tests.ddqn.toys import Scripted, assert_same_state
from tests.rainbow.models import ALL_OFF, SWITCHES, make, short_episodes

OBSERVATIONS = np.random.default_rng(0).normal(size=(40, 4)).astype(np.float32)


@pytest.mark.parametrize(
    "settings",
    [
        {"target_rule": "double", "n_steps": 3},
        {"target_rule": "randomized", "n_steps": 1, "detach_target": False, "n_envs": 2},
        {"target_rule": "vanilla", "n_steps": 1, "loss": "huber", "max_grad_norm": 0.1},
    ],
)
def test_with_the_switches_off_it_gives_double_dqns_weights(settings):
    rainbow = make(**ALL_OFF, **settings, fused=False).learn(120)
    double = make(cls=DoubleDQN, **settings, fused=False).learn(120)
    assert_same_state(rainbow, double, exactly=True)
    assert rainbow.policy.state_dict().keys() == double.policy.state_dict().keys()


def test_everything_is_on_by_default():
    model = Rainbow("MlpPolicy", "CartPole-v1")
    assert (model.target_rule, model.n_steps, model.n_atoms) == ("double", 3, 51)
    assert model.dueling and model.prioritized and model.noisy
    assert model.policy.net_arch == [100, 100]


@pytest.mark.parametrize(
    ("settings", "epsilons"),
    [
        ({}, (0.0, 0.0)),
        ({"noisy": False}, (1.0, 0.01)),
        ({"exploration_fraction": 0.2}, (1.0, 0.01)),
        ({"exploration_final_eps": 0.05}, (1.0, 0.05)),
        ({"exploration_weights": [1, 2]}, (1.0, 0.01)),
        ({"exploration_initial_eps": 0.2}, (0.2, 0.01)),
        ({"exploration_initial_eps": 0.0, "noisy": False}, (0.0, 0.0)),
    ],
)
def test_noise_replaces_epsilon_unless_epsilon_is_asked_for(settings, epsilons):
    model = make(**settings)
    assert (model.exploration_initial_eps, model.exploration_final_eps) == epsilons


@pytest.mark.parametrize("fused", [True, False])
@pytest.mark.parametrize(("noisy_sigma", "actions"), [(2.0, {0, 1}), (0.0, None)])
def test_noise_alone_explores_during_training(fused, noisy_sigma, actions):
    constant = Scripted(observation_space=spaces.Box(1, 1, (2,)))
    frozen = {"learning_rate": 0.0, "v_min": 0, "v_max": 1000}  # a support that moves would change the weights too
    model = make(constant, noisy_sigma=noisy_sigma, learning_starts=0, fused=fused, **frozen).learn(60)
    greedy = int(model.predict(np.ones(2, np.float32), deterministic=True)[0])
    assert set(model.replay_buffer.actions.ravel()) == (actions or {greedy})


@pytest.mark.parametrize("training", [True, False])
def test_noise_is_on_for_exploring_predictions_only(training):
    model = make(noisy_sigma=2.0)
    model.policy.set_training_mode(training)
    q_values = model.q_net(th.from_numpy(OBSERVATIONS))
    assert q_values.shape == (40, 2) and th.equal(q_values, model.q_net(th.from_numpy(OBSERVATIONS)))
    for _ in range(5):
        assert model.predict(OBSERVATIONS, deterministic=True)[0].tolist() == q_values.argmax(dim=1).tolist()
    assert {int(model.predict(OBSERVATIONS[0])[0]) for _ in range(30)} == {0, 1}


@pytest.mark.parametrize("n_atoms", [1, 11])
def test_both_networks_are_noisy_in_the_loss_and_the_noise_scale_is_learned(n_atoms):
    model = make(n_atoms=n_atoms, fused=False).learn(40)
    assert model.q_net.value_stream.layers[0].weight_sigma.std() > 0
    for name, parameter in model.q_net.named_parameters():
        if "sigma" in name:
            parameter.data.zero_()
    batch = model._sample(16)
    assert len({model._loss(batch, model.q_net, model.q_net).item() for _ in range(3)}) == 1
    assert len({model._loss(batch, model.q_net, model.q_net_target).item() for _ in range(3)}) == 3


def test_the_loss_is_weighted_and_its_errors_become_priorities():
    model = make(**SWITCHES["prioritized"], priority_alpha=1.0, gamma=0.0).learn(60)
    batch = model._sample(16)
    errors = batch.rewards - model.q_net(batch.observations).gather(1, batch.actions)
    assert batch.weights.min() < 0.95
    th.testing.assert_close(model._loss(batch, model.q_net, model.q_net_target), (batch.weights * errors**2).mean())
    priorities = model.replay_buffer.priorities.tree.weights[batch.indices]
    assert priorities == pytest.approx(errors.detach().abs().ravel().numpy(), abs=1e-5)


def test_a_whole_lap_of_the_buffer_between_two_updates_renews_every_priority():
    model = make(buffer_size=20, train_freq=20, learning_starts=0).learn(20)
    assert len(set(model.replay_buffer.priorities.tree.weights)) > 1
    model.gradient_steps = 0
    model.learn(20, reset_num_timesteps=False)
    model._sample(1)
    assert set(model.replay_buffer.priorities.tree.weights) == {model.replay_buffer.priorities.highest}


def test_beta_rises_to_one_and_stays_there_when_training_continues():
    model, betas = make(priority_beta=0.2), {}

    def note(*_):
        betas[model.num_timesteps] = model._current_beta()
        return True

    model.learn(40, note).learn(400, lambda *_: note() and model.num_timesteps < 44, reset_num_timesteps=False)
    assert [betas[step] for step in (10, 20, 40, 41)] == pytest.approx([0.4, 0.6, 1.0, 1.0])


def test_a_new_beta_rises_from_there_over_the_length_of_the_first_run(tmp_path):
    make().learn(40).save(tmp_path / "model")
    model = Rainbow.load(tmp_path / "model", short_episodes(), priority_beta=0.2)
    assert model.learn(20, reset_num_timesteps=False)._current_beta() == pytest.approx(0.6)


@pytest.mark.parametrize("switches", SWITCHES)
def test_a_saved_model_and_buffer_go_on_as_the_original_does(switches, tmp_path):
    model = make(**SWITCHES[switches], v_min=-3, v_max=20).learn(80)
    model.save(tmp_path / "model")
    model.save_replay_buffer(tmp_path / "buffer")
    loaded = Rainbow.load(tmp_path / "model", short_episodes())
    loaded.load_replay_buffer(tmp_path / "buffer")
    assert th.equal(loaded.q_net(th.from_numpy(OBSERVATIONS)), model.q_net(th.from_numpy(OBSERVATIONS)))
    assert hasattr(loaded.replay_buffer, "priorities") == model.prioritized
    for each in (model, loaded):
        each.set_env(short_episodes())
        each.set_random_seed(5)
        each.learn(40, reset_num_timesteps=False)
    assert loaded._n_updates == 25
    assert_same_state(model, loaded, exactly=True)


def test_a_policy_saved_alone_keeps_its_network(tmp_path):
    model = make(v_max=30)
    model.policy.save(tmp_path / "policy")
    observations = th.from_numpy(OBSERVATIONS)
    assert th.equal(MlpPolicy.load(tmp_path / "policy").q_net(observations), model.q_net(observations))


def test_a_buffer_saved_without_priorities_gets_equal_ones(tmp_path):
    make(prioritized=False).learn(40).save_replay_buffer(tmp_path / "buffer")
    model = make()
    model.load_replay_buffer(tmp_path / "buffer")
    assert sorted(model._sample(40).indices) == list(range(40))


@pytest.mark.parametrize(
    "change", [{"dueling": False}, {"noisy": False}, {"n_atoms": 21}, {"v_max": 50}, {"noisy_sigma": 0.1}]
)
def test_loading_refuses_a_setting_that_the_weights_do_not_fit(change, tmp_path):
    make().save(tmp_path / "model")
    with pytest.raises(ValueError, match=f"{next(iter(change))} must be .*saved network"):
        Rainbow.load(tmp_path / "model", **change)
    assert not Rainbow.load(tmp_path / "model", prioritized=False).prioritized


IMAGE = spaces.Box(0, 255, (36, 36, 1), np.uint8)


@pytest.mark.parametrize(
    ("policy", "space", "frames"),
    [
        ("CnnPolicy", IMAGE, 1),
        ("CnnPolicy", IMAGE, 2),
        ("MultiInputPolicy", spaces.Dict(vector=spaces.Box(0, 1, (3,)), choice=spaces.Discrete(3), image=IMAGE), 1),
        ("MlpPolicy", spaces.MultiBinary(3), 1),
    ],
)
def test_every_policy_type_trains_all_its_weights_and_loads(policy, space, frames, tmp_path):
    env = make_vec_env(lambda: Scripted(observation_space=space, scores=[1.0]), 2)
    env = VecFrameStack(env, frames) if frames > 1 else env
    model = Rainbow(policy, env, buffer_size=30, learning_starts=10, batch_size=4, seed=0)
    before = [parameter.clone() for parameter in model.q_net.parameters()]
    model.learn(40).save(tmp_path / "model")
    assert not any(map(th.equal, before, model.q_net.parameters()))
    observations = model.replay_buffer.sample(3).observations
    assert th.equal(Rainbow.load(tmp_path / "model").q_net(observations), model.q_net(observations))


class OwnStorage(ReplayBuffer):
    def add(self, obs, next_obs, action, reward, done, infos):
        super().add(obs, next_obs, action, 3 * reward, done, infos)


class OwnSampling(ReplayBuffer):
    def _get_samples(self, batch_inds, env=None):
        return super()._get_samples(0 * batch_inds, env)


def test_a_users_buffer_class_is_used():
    assert make(replay_buffer_class=OwnStorage, n_steps=1, v_max=400).learn(30)._sample(4).rewards.tolist() == [[3]] * 4
    batch = make(replay_buffer_class=OwnSampling, n_steps=1, prioritized=False).learn(30)._sample(4)
    assert len(batch.observations.unique(dim=0)) == 1


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"detach_target": False}, "detach_target=False has no meaning.*fixed target"),
        ({"loss": "huber"}, "huber.*KL divergence"),
        ({"dueling": "no"}, "dueling must be True or False"),
        ({"prioritized": None}, "prioritized must be True or False"),
        ({"n_atoms": True}, "n_atoms"),
        ({"n_atoms": 2.5}, "n_atoms"),
        ({"n_atoms": -1}, "n_atoms"),
        ({"n_atoms": 10**9}, "n_atoms.* from 1 to 10,000"),
        ({"v_min": 10, "v_max": 10}, "v_max must be a number above 10"),
        ({"v_max": float("inf")}, "v_max"),
        ({"priority_alpha": -0.1}, "priority_alpha"),
        ({"priority_beta": 1.5}, "priority_beta"),
        ({"noisy_sigma": float("nan")}, "noisy_sigma"),
        ({"policy": DQNPolicy}, "cannot build a dueling"),
        ({"replay_buffer_class": OwnSampling, "n_steps": 1}, "OwnSampling._get_samples would never run"),
        ({"optimize_memory_usage": True}, "optimize_memory_usage"),
    ],
)
def test_settings_without_a_meaning_are_refused_with_the_reason(settings, message):
    with pytest.raises(ValueError, match=message):
        make(**settings)


@pytest.mark.parametrize("fused", [True, False])
@pytest.mark.parametrize("n_atoms", [1, 11])
def test_a_nan_loss_stops_the_run_and_spares_the_priorities(fused, n_atoms):
    model = make(n_atoms=n_atoms, fused=fused).learn(20)
    model.replay_buffer.rewards[:] = np.nan
    with pytest.raises(ValueError, match="loss is not finite"):
        model.learn(40)
    assert np.isfinite(model.replay_buffer.priorities.tree.total)


def test_a_support_that_clips_the_returns_gives_a_warning():
    with pytest.warns(UserWarning, match="outside v_min=-0.1 to v_max=0.1"):
        make(v_min=-0.1, v_max=0.1).learn(24)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        make(v_min=0, v_max=100).learn(24)


def test_the_check_of_the_support_counts_the_gap_penalty(monkeypatch):
    model = make(v_min=0, v_max=100, gap_penalty=0.5, fused=False)
    monkeypatch.setattr("sb3_banana.ddqn.targets.action_gaps", lambda *_: 1000)
    with pytest.warns(UserWarning, match="outside v_min=0"):
        model.learn(24)


@pytest.mark.parametrize("switches", SWITCHES)
def test_each_switch_learns_to_name_what_it_sees(switches):
    one_hot = np.eye(4, dtype=np.float32)
    env = gym.wrappers.TransformObservation(IdentityEnv(4), one_hot.__getitem__, spaces.Box(0, 1, (4,)))
    settings = {"gamma": 0.3, "learning_rate": 0.01, "train_freq": 2, "buffer_size": 1000, "v_min": 0, "v_max": 2}
    model = make(env, **SWITCHES[switches], **settings, learning_starts=100, n_steps=1).learn(500)
    assert model.predict(one_hot, deterministic=True)[0].tolist() == [0, 1, 2, 3]
    assert model.q_net(th.from_numpy(one_hot)).amax(dim=1).tolist() == pytest.approx([1 / 0.7] * 4, abs=0.2)


def test_the_cnn_has_the_papers_streams(tmp_path):
    env = gym.make("VisualBanana-v0")
    model = Rainbow("CnnPolicy", env, buffer_size=10)
    for stream, outputs in ((model.q_net.value_stream, 51), (model.q_net.action_stream, 4 * 51)):
        assert [(type(layer).__name__, layer.in_features, layer.out_features) for layer in stream.layers] == [
            ("NoisyLinear", 3136, 512),
            ("NoisyLinear", 512, outputs),
        ]
    model.policy.save(tmp_path / "policy")
    assert str(type(model.policy).load(tmp_path / "policy")) == str(model.policy)
