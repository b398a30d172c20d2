"""One gradient step, against numbers worked by hand and against SB3's DQN. Both paths take every test."""

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3 import DQN

from sb3_banana import DoubleDQN
from tests.ddqn.toys import Scripted, assert_same_state, silenced

pytestmark = pytest.mark.parametrize("fused", [False, True])
HEADS, TAILS = 0.25, 0.75


def table_model(fused, *, done=False, timeout=False, **settings):
    """States are one-hot and there is no hidden layer, so the weights are a table of Q-values.

    In s', the online network has (2, 5) and the target network (10, 3): they disagree on the best action.
    The one transition takes action 0 in s, valued at 1, for a reward of 1.
    """
    model = DoubleDQN("MlpPolicy", Scripted(), gamma=0.5, fused=fused, policy_kwargs={"net_arch": []}, **settings)
    for network, table in ((model.q_net, [[1, 2], [100, 5]]), (model.q_net_target, [[-100, 10], [-100, 3]])):
        network.q_net[0].load_state_dict({"weight": th.tensor(table, dtype=th.float32), "bias": th.zeros(2)})
    state, next_state = np.eye(2, dtype=np.float32)[:, None]
    model.replay_buffer.add(state, next_state, np.array([0]), 1.0, done, [{"TimeLimit.truncated": timeout}])
    return silenced(model)


def step(model):
    model.train(1, batch_size=4)
    assert (model._engine.path == "fused") == model.fused
    return model.logger.name_to_value["train/loss"], model.q_net.q_net[0].weight.grad.tolist()


@pytest.mark.parametrize("detach", [True, False])
@pytest.mark.parametrize(
    ("rule", "coin", "target"),
    [
        ("vanilla", HEADS, 1 + 0.5 * 10),
        ("vanilla", TAILS, 1 + 0.5 * 10),
        ("double", HEADS, 1 + 0.5 * 3),
        ("double", TAILS, 1 + 0.5 * 3),
        ("randomized", HEADS, 1 + 0.5 * 2),
        ("randomized", TAILS, 1 + 0.5 * 3),
    ],
)
def test_each_rule_gives_the_hand_worked_loss_and_gradient(fused, rule, coin, target, detach, monkeypatch):
    model = table_model(fused, target_rule=rule, detach_target=detach)
    monkeypatch.setattr(np.random, "random", lambda: coin)
    error = 1 - target
    through_next = -0.5 * 2 * error if (rule, coin, detach) == ("randomized", HEADS, False) else 0
    assert step(model) == (error**2, [[2 * error, through_next], [0, 0]])
    assert all(parameter.grad is None for parameter in model.q_net_target.parameters())


def test_the_mean_q_value_and_td_error_are_logged(fused):
    model = table_model(fused, target_rule="vanilla")
    step(model)
    assert [model.logger.name_to_value[f"train/{name}"] for name in ("q_mean", "td_error")] == [1, 0.5 * 10]


@pytest.mark.parametrize(("other_value", "gap"), [(-96, 4), (-104, 0)])
def test_the_gap_penalty_lowers_the_target_of_an_action_that_is_not_the_best(fused, other_value, gap):
    model = table_model(fused, target_rule="vanilla", gap_penalty=0.25)
    model.q_net_target.q_net[0].weight.data[1, 0] = other_value  # the action that was taken has -100
    error = 1 - (1 - 0.25 * gap + 0.5 * 10)
    assert step(model) == (error**2, [[2 * error, 0], [0, 0]])
    assert model.replay_buffer.rewards[0] == 1


def test_huber_loss_is_linear_beyond_one(fused):
    assert step(table_model(fused, target_rule="vanilla", loss="huber")) == (4.5, [[-1, 0], [0, 0]])


def test_the_gradient_is_clipped_only_on_request(fused):
    _, gradient = step(table_model(fused, target_rule="vanilla", max_grad_norm=2**0.5))
    assert gradient[0][0] == pytest.approx(-1)  # the weight and the bias share the norm


@pytest.mark.parametrize(
    ("timeout", "handled", "loss"), [(False, True, 0.0), (True, True, 25.0), (True, False, 0.0)], ids=str
)
def test_only_a_handled_timeout_bootstraps_through_an_episodes_end(fused, timeout, handled, loss):
    keywords = {"handle_timeout_termination": handled}
    model = table_model(fused, done=True, timeout=timeout, target_rule="vanilla", replay_buffer_kwargs=keywords)
    assert step(model)[0] == loss


@pytest.mark.parametrize("gradient_steps", [1, 3])
def test_there_is_exactly_one_soft_update_per_gradient_step(fused, gradient_steps):
    settings = {"learning_rate": 0, "tau": 0.25, "learning_starts": 0, "gradient_steps": gradient_steps}
    model = table_model(fused, **settings).learn(8)
    assert model._n_updates == 2 * gradient_steps
    assert model.q_net_target.q_net[0].weight[0, 1].item() == pytest.approx(2 + 8 * 0.75**model._n_updates)


def test_the_soft_update_follows_the_gradient_step(fused):
    model = table_model(fused, learning_rate=0.5, tau=0.5, target_rule="vanilla")
    step(model)
    assert model.q_net.q_net[0].weight[0, 0].item() == pytest.approx(1.5)  # Adam's first step is the learning rate
    assert model.q_net_target.q_net[0].weight[0, 0].item() == pytest.approx((1.5 - 100) / 2)


def test_stock_settings_with_the_vanilla_rule_give_stock_dqns_run(fused):
    stock = {
        "learning_rate": 1e-3,
        "buffer_size": 1000,
        "learning_starts": 300,  # DQN tosses its exploration coins differently, so both only act at random
        "batch_size": 32,
        "max_grad_norm": 0.1,
        "target_update_interval": 10,
        "exploration_fraction": 0.5,
        "exploration_final_eps": 0.05,
        "policy_kwargs": {"net_arch": [16, 16]},
        "seed": 3,
    }
    ours = DoubleDQN("MlpPolicy", "CartPole-v1", target_rule="vanilla", loss="huber", fused=fused, **stock)
    theirs = DQN("MlpPolicy", "CartPole-v1", **stock)
    for model in (ours, theirs):
        model.set_random_seed(3)
        model.learn(200)
        for _ in range(50):
            model.train(1, 32)
            model._on_step()
    assert (ours.tau, ours.exploration_rate) == (theirs.tau, pytest.approx(theirs.exploration_rate))
    assert_same_state(ours, theirs, exactly=not fused)


def test_a_loss_that_is_not_finite_stops_the_run_before_it_harms_the_weights(fused):
    model = DoubleDQN("MlpPolicy", Scripted(scores=[1e30]), fused=fused, seed=0)
    with pytest.raises(ValueError, match=r"loss is not finite \(inf\) at step 68.*learning_rate"):
        model.learn(200)
    assert all(parameter.isfinite().all() for parameter in model.policy.parameters())


def test_it_learns_a_one_step_task(fused):
    class PickTheLarger(Scripted):
        def observe(self):
            self.shown = super().observe()
            return self.shown

        def step(self, action):
            reward = float(action == self.shown.argmax())
            return self.observe(), reward, True, False, {}

    env = PickTheLarger(observation_space=spaces.Box(-1, 1, (2,)))
    model = DoubleDQN("MlpPolicy", env, learning_rate=3e-3, fused=fused, seed=0).learn(1200)
    observations = np.array([env.observation_space.sample() for _ in range(200)])
    assert np.mean(model.predict(observations, deterministic=True)[0] == observations.argmax(axis=1)) > 0.9
