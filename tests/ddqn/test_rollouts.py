"""The rollout loop, against that of SB3's own DQN."""

import cProfile

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3 import DQN, HerReplayBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.envs import BitFlippingEnv
from stable_baselines3.common.vec_env import VecNormalize

from sb3_banana import DoubleDQN, Rainbow
from tests.ddqn.test_fused import BUFFER_ARRAYS, EachStep, make


class Diary(BaseCallback):
    """Notes every event of the rollout loop, with what a callback can see at it."""

    def __init__(self, last_step):
        super().__init__()
        self.events, self.last_step = [], last_step

    def note(self, event, **more):
        model = self.model
        counters = model.num_timesteps, model._episode_num, model._n_updates, model.replay_buffer.pos
        self.events.append([event, counters, model._current_progress_remaining, len(model.ep_info_buffer), more])

    def _on_rollout_start(self):
        self.note("start")

    def _on_rollout_end(self):
        self.note("end")

    def _on_step(self):
        arrays = ("actions", "buffer_actions", "new_obs", "rewards", "dones")
        counts = ("num_collected_steps", "num_collected_episodes", "continue_training", "log_interval")
        self.note("step", infos=list(map(sorted, self.locals["infos"])), **{n: self.locals[n] for n in arrays + counts})
        return self.n_calls != self.last_step


@pytest.mark.parametrize("fused", [True, False])
@pytest.mark.parametrize(
    ("n_envs", "wrap", "settings"),
    [
        (1, None, {}),
        (3, None, {}),
        (2, VecNormalize, {}),
        (1, None, {"train_freq": (2, "episode"), "gradient_steps": -1}),
    ],
)
def test_callbacks_see_and_the_buffer_holds_what_they_do_under_sb3s_dqn(n_envs, wrap, settings, fused):
    def run(algorithm, **more):
        class Leaning(algorithm):  # the two draw their random actions differently
            def predict(self, observation, *args, **kwargs):
                return (observation[:, 2] > 0).astype(int), None

        env, diary = make_vec_env("CartPole-v1", n_envs, env_kwargs={"max_episode_steps": 17}), Diary(last_step=70)
        model = Leaning("MlpPolicy", wrap(env) if wrap else env, learning_starts=20, seed=1, **settings, **more)
        return model.learn(1000, diary, log_interval=2), diary

    (ours, seen), (stock, expected) = run(DoubleDQN, fused=fused), run(DQN, buffer_size=1000)
    assert (ours._engine.path == "torch (fused=False)") != fused
    np.testing.assert_equal(seen.events, expected.events)
    assert len(seen.events) > 70 and seen.locals["self"] is ours
    assert expected.locals.keys() - seen.locals.keys() <= {"idx", "done"}  # left over from a loop at the step before
    assert (stock.replay_buffer.pos, ours.replay_buffer.pos) == (69, 70)  # SB3 drops the step at which it is stopped
    for name in BUFFER_ARRAYS:
        np.testing.assert_array_equal(getattr(ours.replay_buffer, name)[:69], getattr(stock.replay_buffer, name)[:69])


@pytest.mark.parametrize("fused", [True, False])
def test_overrides_of_acting_and_storing_are_obeyed(fused):
    class Own(DoubleDQN):
        def _sample_action(self, *args):
            return np.array([0]), np.array([1])

        def _store_transition(self, replay_buffer, buffer_action, new_obs, reward, dones, infos):
            super()._store_transition(replay_buffer, buffer_action, new_obs, -reward, dones, infos)

    model = make(fused, cls=Own).learn(40)
    assert (model._engine.path == "fused") == fused
    assert (set(model.replay_buffer.actions[:40].flat), set(model.replay_buffer.rewards[:40].flat)) == ({1}, {-1})


@pytest.mark.parametrize("fused", [True, False])
@pytest.mark.parametrize(("cls", "n_steps"), [(DoubleDQN, 1), (DoubleDQN, 5), (Rainbow, 1), (Rainbow, 5)])
def test_gamma_and_n_steps_may_be_annealed_from_a_callback(cls, n_steps, fused):
    anneal = EachStep(lambda callback: vars(callback.model).update(gamma=0.5, n_steps=2))
    batch = make(fused, cls=cls, n_steps=n_steps).learn(60, anneal)._sample(200)
    assert (set(batch.rewards.ravel().tolist()), set(batch.discounts.ravel().tolist())) == ({1, 1.5}, {0.5, 0.25})


def test_a_bad_value_in_mid_run_is_refused():
    with pytest.raises(ValueError, match="tau must be a number above 0"):
        make().learn(60, EachStep(lambda callback: setattr(callback.model, "tau", -1)))


class Spoiled(gym.Wrapper):
    """Gives one bad value, at its 30th step."""

    def __init__(self, env, where, value):
        super().__init__(env)
        self.where, self.value, self.steps = where, value, 0

    def step(self, action):
        observation, reward, terminated, truncated, info = self.env.step(action)
        self.steps += 1
        if self.steps != 30:
            return observation, reward, terminated, truncated, info
        if self.where == "reward":
            return observation, self.value, terminated, truncated, info
        return observation * 0 + self.value, reward, False, self.where == "last observation", info


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("normalized", [False, True])
@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("where", ["observation", "last observation", "reward"])
def test_a_value_that_is_not_finite_is_neither_stored_nor_counted_and_the_run_can_go_on(where, value, normalized):
    if normalized and where == "last observation" and value == np.inf:
        pytest.skip("VecNormalize clips it, and does not count it")
    env = make_vec_env(lambda: Spoiled(gym.make("CartPole-v1"), where, value))
    model = DoubleDQN("MlpPolicy", VecNormalize(env) if normalized else env, learning_starts=8, seed=0)
    with pytest.raises(ValueError, match=f"{where.split()[-1]} that is NaN or infinite at step 30"):
        model.learn(100)
    assert (model.num_timesteps, model.replay_buffer.size()) == (29, 29)
    model.learn(40, reset_num_timesteps=False)
    assert all(np.isfinite(getattr(model.replay_buffer, name)).all() for name in BUFFER_ARRAYS)
    if normalized:
        assert np.isfinite([*model.env.obs_rms.var, model.env.ret_rms.var]).all()


def test_a_first_observation_that_is_not_finite_leaves_the_statistics_sound():
    env = VecNormalize(
        make_vec_env(
            "CartPole-v1",
            wrapper_class=gym.wrappers.TransformObservation,
            wrapper_kwargs={"func": lambda observation: observation * np.nan, "observation_space": None},
        )
    )
    with pytest.raises(ValueError, match="NaN or infinite at step 0"):
        DoubleDQN("MlpPolicy", env).learn(8)
    assert np.isfinite(env.obs_rms.mean).all()


def test_hindsight_replay_gets_an_environment_that_is_set_after_loading(tmp_path):
    env = BitFlippingEnv(4, continuous=False, max_steps=4)
    DoubleDQN("MultiInputPolicy", env, replay_buffer_class=HerReplayBuffer, buffer_size=200).save(tmp_path / "model")
    model = DoubleDQN.load(tmp_path / "model")
    model.set_env(env)
    assert model.learn(80)._n_updates == 4


def python_calls_per_step(model, callback):
    """Those in the middle of a run, whether of ours, SB3's or the task's."""
    calls = []
    for steps in (300, 900):  # the difference leaves out what a call of learn() needs to begin
        profile = cProfile.Profile()
        profile.runcall(model.learn, steps, callback, reset_num_timesteps=False)
        calls.append(sum(entry.callcount for entry in profile.getstats() if not isinstance(entry.code, str)))
    return (calls[1] - calls[0]) / 600


@pytest.mark.parametrize(
    ("cls", "callback", "most"), [(DoubleDQN, None, 53), (DoubleDQN, lambda *_: True, 62), (Rainbow, None, 69)]
)
def test_a_step_makes_few_python_calls(cls, callback, most):
    """Most of a step's time goes to these calls. If you need more of them, see what benchmarks/speed.py says."""
    model = cls("MlpPolicy", gym.make("Banana-v0"), seed=0, exploration_initial_eps=0.01).learn(300)
    assert most / 2 < python_calls_per_step(model, callback) <= most
    assert model._engine.path == "fused"
