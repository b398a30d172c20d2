import gymnasium as gym
import numpy as np
import pytest
import torch as th
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from sb3_banana.agents.models import q_values
from sb3_banana.analysis.values import ValueRecorder, discounted_returns, measure_values
from sb3_banana.zoo.evaluations import RecordValues
from tests.analysis.samples import small_model


class Salary(gym.Env):
    """Pays 1 on every step and never ends, so that every true value is 1 / (1 - gamma)."""

    observation_space, action_space = gym.spaces.Box(0, 1, (1,)), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), 1.0, False, False, {}


def short_salary():
    return gym.wrappers.TimeLimit(Salary(), 2)


def predicting(values, env, **settings):
    model = small_model(env, gamma=0.9, **settings)
    with th.no_grad():
        model.q_net.q_net[-1].weight.zero_()
        model.q_net.q_net[-1].bias.copy_(th.tensor(values))
    return model


def test_returns_are_discounted_and_go_on_at_the_mean_reward_after_a_time_limit():
    assert discounted_returns([1, 0, 8], 0.5).tolist() == [3, 4, 8]
    assert discounted_returns([1, 0, 8], 0.5, truncated=True).tolist() == [3 + 6 / 8, 4 + 6 / 4, 8 + 6 / 2]
    assert discounted_returns([1, 0, 8], 1.0, truncated=True).tolist() == [9, 8, 8]


def test_a_time_limit_neither_lowers_the_return_nor_hides_an_overestimate():
    estimate = measure_values(predicting([3.0, 15.0], short_salary()), short_salary())
    assert (estimate.predicted_value, estimate.discounted_return) == pytest.approx((15, 10))


def test_a_model_that_learned_the_time_limit_as_the_end_is_held_to_that():
    model = predicting([0.0, 0.0], short_salary(), replay_buffer_kwargs={"handle_timeout_termination": False})
    assert measure_values(model, short_salary()).discounted_return == pytest.approx((1.9 + 1) / 2)


def test_values_learned_from_normalized_rewards_are_given_in_the_rewards_units():
    env = VecNormalize(DummyVecEnv([short_salary]), norm_obs=False)
    env.ret_rms.var = np.array(16.0)
    assert measure_values(predicting([0.0, 2.0], env), short_salary()).predicted_value == pytest.approx(8)


@pytest.mark.parametrize("as_dict", [False, True])
def test_interleaved_episodes_give_the_means_of_a_plain_loop(as_dict):
    env, random = gym.make("CartPole-v1"), np.random.default_rng(0)
    wrap = (lambda state: {"state": state}) if as_dict else (lambda state: state)
    space = gym.spaces.Dict(state=env.observation_space) if as_dict else env.observation_space
    policy = "MultiInputPolicy" if as_dict else "MlpPolicy"
    model = small_model(gym.wrappers.TransformObservation(env, wrap, space), policy=policy, gamma=0.9)
    recorder, reused = ValueRecorder(model), np.zeros(4, np.float32)
    rewards, values = {"long": random.normal(size=300), "short": random.normal(size=7)}, []
    for step in range(300):
        for key in (key for key in rewards if step < len(rewards[key])):
            reused[:] = random.normal(size=4)
            values.append(q_values(model, wrap(reused)).max())
            recorder.add(key, wrap(reused), rewards[key][step], step == len(rewards[key]) - 1, False)
    recorder.add("unfinished", wrap(reused), 1000, False, False)
    returns = [r[t:] @ 0.9 ** np.arange(len(r) - t) for r in rewards.values() for t in range(len(r))]
    assert recorder.estimate().predicted_value == pytest.approx(np.mean(values), abs=1e-6)
    assert recorder.estimate().discounted_return == pytest.approx(np.mean(returns))


def evaluated_run(model, folder, recording):
    env = Monitor(gym.make("CartPole-v1"))
    env.reset(seed=0)
    callbacks = [EvalCallback(env, n_eval_episodes=2, eval_freq=64, log_path=str(folder), verbose=0)]
    if recording:
        callbacks[0].callback = RecordValues(callbacks[0], folder / "values.npz")
    model.learn(128, callbacks)
    with np.load(folder / "evaluations.npz") as saved:
        return th.nn.utils.parameters_to_vector(model.policy.parameters()), saved["results"]


def test_recording_at_each_evaluation_changes_neither_training_nor_the_evaluation(tmp_path):
    weights, scores = evaluated_run(small_model("CartPole-v1", gamma=0.9), tmp_path / "with", True)
    plain_weights, plain_scores = evaluated_run(small_model("CartPole-v1", gamma=0.9), tmp_path / "without", False)
    assert th.equal(weights, plain_weights) and np.array_equal(scores, plain_scores)
    expected = [np.mean([10 * (1 - 0.9**left) for n in row for left in range(1, int(n) + 1)]) for row in scores]
    with np.load(tmp_path / "with" / "values.npz") as saved:
        assert saved["timesteps"].tolist() == [64, 128]
        assert saved["discounted_return"] == pytest.approx(expected)
