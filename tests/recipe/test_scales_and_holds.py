"""The mechanisms of the ``default`` entry: scaling, weight decay and held random actions."""

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from gymnasium.wrappers import TransformObservation, TransformReward
from stable_baselines3.common.buffers import ReplayBuffer

from sb3_banana import DoubleDQN, Rainbow
from sb3_banana.ddqn.exploration import RandomActions
from sb3_banana.recipe import fitting
from tests.ddqn.toys import Scripted, assert_paths_agree, assert_same_state

SMALL = {"learning_starts": 100, "batch_size": 16, "buffer_size": 2000, "seed": 0, "policy_kwargs": {"net_arch": [16]}}


def cartpole(factor=1.0, reward=1.0):
    env = TransformObservation(gym.make("CartPole-v1"), lambda x: x * factor, spaces.Box(-np.inf, np.inf, (4,)))
    return TransformReward(env, lambda r: r * reward)


@pytest.mark.parametrize("fused", [True, False])
def test_with_scaling_the_units_of_a_task_change_only_those_of_its_q_values(fused):
    small, large = (
        DoubleDQN("auto", cartpole(size, size), scaling=True, fused=fused, **SMALL | {"learning_starts": 299}).learn(
            500
        )
        for size in (2.0**-20, 2.0**-10)
    )
    assert_same_state(small, large)
    x = th.tensor([[0.1, 0.2, 0.0, -0.1]])
    th.testing.assert_close(small.q_net(x * 2.0**-20) * 2.0**20, large.q_net(x * 2.0**-10) * 2.0**10)


@pytest.mark.parametrize("settings", [{"gamma": "auto", "weight_decay": "auto"}, {"weight_decay": 2, "loss": "huber"}])
def test_both_paths_learn_alike(settings):
    fast, slow = (
        DoubleDQN("auto", cartpole(100, 1000), scaling=True, gap_penalty=0.5, fused=fused, **settings, **SMALL).learn(
            600
        )
        for fused in (True, False)
    )
    assert_paths_agree(fast, slow)
    assert fast.q_net.unit.item() == 1000


def test_inputs_are_centred_and_scaled_but_flags_keep_their_zeros():
    inputs = np.array([[0.0, 7.0, 10.0, 100.0], [1.0, 7.0, 12.0, 300.0], [0.0, 7.0, 14.0, 500.0]])
    centre, factor = fitting.input_scales(inputs, np.zeros(4), np.ones(4))
    assert centre.tolist() == [0, 7, 12, 300]
    assert factor.tolist() == pytest.approx([1, 1, 1.5**0.5 / 2, 1.5**0.5 / 200])
    # Only the third column outgrows its scale, and later only that one shrinks enough.
    centre, factor = fitting.input_scales(inputs * [1, 1, 100, 2], centre, factor)
    assert centre.tolist() == [0, 7, 1200, 300]
    assert factor.tolist() == pytest.approx([1, 1, 1.5**0.5 / 200, 1.5**0.5 / 200])
    centre, factor = fitting.input_scales(inputs * [1, 1, 1, 0.25], centre, factor)
    assert centre.tolist() == [0, 7, 12, 300]
    assert factor.tolist() == pytest.approx([1, 1, 1.5**0.5 / 2, 1.5**0.5 / 200])


def test_what_is_left_of_a_decaying_value_is_not_magnified():
    trace = np.r_[np.zeros(500), 1e-42, 0.25].astype(np.float32)
    assert fitting.wanted_scales(trace[:, None])[1].tolist() == [1]


@pytest.mark.parametrize("dtype", [np.uint32, np.uint64])
def test_wide_unsigned_observations_may_lie_below_their_origin(dtype):
    def model(fused):
        space = spaces.Box(0, 2**31, (1,), dtype)
        env = TransformObservation(gym.make("CartPole-v1"), lambda x: (1e9 + 100 * x[2:3]).astype(dtype), space)
        return DoubleDQN("MlpPolicy", env, scaling=True, fused=fused, seed=0).learn(100)

    fast = model(fused=True)
    assert fast.q_net.origin.item() == pytest.approx(1e9, abs=20)
    assert_paths_agree(fast, model(fused=False))


def test_wide_one_hot_inputs_are_enlarged():
    centre, factor = fitting.input_scales(np.eye(400), np.zeros(400), np.ones(400))
    assert not centre.any()
    assert factor.tolist() == pytest.approx([20 * fitting.FLAG_SIZE] * 400)


def test_far_inputs_are_squashed():
    extractor = DoubleDQN("auto", Scripted(), scaling=True, **SMALL).q_net.features_extractor
    scaled = extractor(th.tensor([[3.0, -8.0], [7 + np.e, -7 - np.e**5]]))
    th.testing.assert_close(scaled, th.tensor([[3.0, -8.0], [9.0, -13.0]]))


@pytest.mark.parametrize(
    ("rewards", "typical", "limit"),
    [
        ([0, 0], 0, np.inf),
        ([0, 2, -9999, 1, -3], 2.5, 20),
        ([-1, -1, -1, 100], 25, 10),
        ([-9999] * 3 + [5] * 4, 5, 99990),
    ],
)
def test_the_typical_reward_ignores_fines_and_the_limit_two_odd_rewards(rewards, typical, limit):
    assert (fitting.typical_reward(np.array(rewards)), fitting.reward_limit(np.array(rewards))) == (typical, limit)


def test_a_late_large_reward_changes_the_unit_but_no_q_value():
    model = DoubleDQN("auto", Scripted(), scaling=True, **SMALL)
    networks, x = [model.q_net, model.q_net_target], th.zeros(1, 2)
    with th.no_grad():
        fitting.fit_unit(networks, np.array([3.0]))
        before = model.q_net(x)
        fitting.fit_unit(networks, np.array([0, -3e4, 1e4]))
    assert model.q_net.unit.item() == model.q_net_target.unit.item() == 2e4
    th.testing.assert_close(model.q_net(x), before)


@pytest.mark.parametrize("fused", [True, False])
@pytest.mark.parametrize(("odds", "best"), [(1.0, 0), (0.02, 0), (0.001, 1)])
def test_a_fine_is_learned_only_until_it_rules_its_action_out(fused, odds, best):
    """Action 0 pays 1. Action 1 pays 3, or else brings a fine of 1,000."""
    model = DoubleDQN(
        "auto", Scripted(), scaling=True, gap_penalty=0.5, tau=0.1, fused=fused, **SMALL | {"batch_size": 500}
    )
    x = np.zeros((1, 2))
    for row in range(2000):
        reward = 1 if row % 2 == 0 else -1000 if row < 2000 * odds else 3
        model.replay_buffer.add(x, x, np.array([row % 2]), np.array([reward]), np.ones(1), [{}])
    model.learning_rate = 0.01
    model._follow_settings()
    model.train(300, 500)
    values = model.q_net(th.zeros(1, 2))[0]
    assert values.argmax() == best and values.min() > -40


@pytest.mark.parametrize("cls", [DoubleDQN, Rainbow])
def test_the_scales_are_saved_with_the_model_and_with_its_policy(cls, tmp_path):
    model = cls("auto", cartpole(100, 1000), scaling=True, **SMALL).learn(200)
    model.save(tmp_path / "model")
    model.policy.save(tmp_path / "policy")
    loaded, x = cls.load(tmp_path / "model"), 100 * th.randn(3, 4)
    for network in (loaded.q_net, model.policy_class.load(tmp_path / "policy").q_net):
        assert th.equal(network(x), model.q_net(x))
    with pytest.raises(ValueError, match="scaling must be True, which the saved network was built for"):
        cls.load(tmp_path / "model", scaling=False)


def test_weight_decay_is_that_of_adamw():
    adamw = {"net_arch": [16], "optimizer_class": th.optim.AdamW, "optimizer_kwargs": {"weight_decay": 3}}
    ours = DoubleDQN("auto", cartpole(), weight_decay=3, **SMALL).learn(200)
    assert_same_state(ours, DoubleDQN("auto", cartpole(), **SMALL | {"policy_kwargs": adamw}).learn(200), exactly=True)
    with pytest.raises(ValueError, match="no weight decay of its own"):
        DoubleDQN("auto", cartpole(), weight_decay=3, **SMALL | {"policy_kwargs": adamw}).learn(1)


def test_holds_have_the_lengths_of_a_zeta_distribution():
    np.random.seed(0)
    explorer, draws = RandomActions(), iter(range(10**6))
    actions = [explorer.explore(np.zeros(1, int), None, lambda _: next(draws), None, 10)[0] for _ in range(20_000)]
    shares = np.bincount(np.bincount(actions)) / (actions[-1] + 1)
    assert len(shares) == 11
    assert shares[1:4] == pytest.approx(6 / np.pi**2 / np.array([1, 4, 9]), abs=0.015)


def test_only_every_other_episode_has_holds():
    model = DoubleDQN("auto", Scripted(length=400), exploration_hold=100, **SMALL | {"learning_starts": 1600})
    changes = np.count_nonzero(np.diff(model.learn(1600).replay_buffer.actions[:1600].reshape(4, -1)), axis=1)
    assert changes[::2].max() < 130 < 170 < changes[1::2].min()


def test_a_hold_ends_with_its_episode():
    model = DoubleDQN("auto", Scripted(length=1), exploration_hold=100, **SMALL).learn(40)
    assert model._random_actions.holds == {}
    assert 10 < np.count_nonzero(np.diff(model.replay_buffer.actions[:40].ravel())) < 30


def test_another_models_parameters_bring_no_weight_decay():
    model = DoubleDQN("auto", Scripted(), **SMALL)
    model.set_parameters(DoubleDQN("auto", Scripted(), weight_decay=0.5, **SMALL).learn(1).get_parameters())
    assert model.learn(1).policy.optimizer.param_groups[0]["weight_decay"] == 0


def test_a_buffer_that_cannot_give_its_newest_rows_is_scaled():
    class Closed(ReplayBuffer):
        def sample(self, batch_size, env=None):
            return super()._get_samples(np.random.randint(0, self.size(), batch_size), env)

        def _get_samples(self, *_):
            raise NotImplementedError

    settings = {"replay_buffer_class": Closed, "scaling": True, **SMALL}
    assert DoubleDQN("auto", cartpole(reward=7), **settings).learn(110).q_net.unit == 7


def test_a_hold_turns_rainbows_epsilon_on():
    assert Rainbow("auto", Scripted(), exploration_hold=9, **SMALL).exploration_initial_eps == 1
