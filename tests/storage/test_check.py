"""A rebuilt task is checked against steps of training, and ``env=`` is the task as the user gave it."""

import random
import warnings
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import wrappers
from sb3_contrib.common.wrappers import ActionMasker
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import SubprocVecEnv, VecEnvWrapper, VecFrameStack, VecNormalize

from sb3_banana import DoubleDQN, evaluate, make_env, make_model, record_video
from sb3_banana.agents.environment import open_env
from sb3_banana.agents.models import load_model
from sb3_banana.storage.plain_data import decode
from sb3_banana.storage.trace import STEPS, Trace
from sb3_banana.suites import find_spec
from tests.storage.tasks import Centred, Echo, Road, Skip, Times
from tests.storage.test_recorded import QUICK

pytestmark = pytest.mark.filterwarnings("error:.*(cannot be checked|is not the task)")
DIFFERS = "not the task that the model was trained on"


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def trained(env, seed=0, steps=STEPS, **settings):
    small = {"buffer_size": 100, "learning_starts": 1000, "fused": False, "policy_kwargs": {"net_arch": [4]}}
    model = DoubleDQN("auto", env, seed=seed, **small | settings).learn(steps)
    model.save("model.zip")
    return model


def two_lanes():
    env = gym.make("Road-v0")
    env.unwrapped.configure({"lanes_count": 2})
    return env


@pytest.mark.parametrize("seed", [0, None])
def test_a_task_that_was_configured_after_make_is_refused_and_played_only_on_purpose(seed):
    model = trained(two_lanes(), seed)
    for play in (lambda: evaluate(model), lambda: evaluate("model.zip"), lambda: record_video(model, "a.gif")):
        with pytest.raises(ValueError, match=f"{DIFFERS}.* observations differ .*env="):
            play()
    assert evaluate("model.zip", 3, lanes=2).scores == evaluate("model.zip", 3, env=two_lanes()).scores
    with pytest.warns(UserWarning, match=DIFFERS):
        assert make_env("model.zip", "Road-v0").unwrapped.lanes == 3


def test_a_change_in_a_worker_or_between_two_runs_is_noticed():
    trained(workers := SubprocVecEnv([two_lanes], "fork"))
    workers.close()
    with pytest.raises(ValueError, match=DIFFERS):
        make_env("model.zip")
    model = trained(env := gym.make("Road-v0"))
    make_env(model)
    env.unwrapped.configure({"lanes_count": 2})
    with pytest.raises(ValueError, match=DIFFERS):
        make_env(model.learn(STEPS))


def test_an_edit_of_the_source_is_noticed(monkeypatch):
    trained("Road-v0")
    monkeypatch.setattr(Road, "step", lambda self, action: (self.reset()[0], action * 1.01, False, False, {}))
    with pytest.raises(ValueError, match="rewards differ"):
        make_env("model.zip")


def test_an_option_that_is_changed_on_purpose_is_obeyed_without_a_word():
    trained("Road-v0")
    assert make_env("model.zip", lanes=1).unwrapped.lanes == 1


@pytest.mark.parametrize("luck", [np.random.random, random.random, np.random.default_rng().random])
def test_a_task_that_does_not_repeat_itself_is_played_with_a_line(monkeypatch, luck):
    step, reset = Road.step, Road.reset
    monkeypatch.setattr(Road, "step", lambda self, action: step(self, action + luck()))
    # Seeding the global generator makes replays alike, but training drew from it too.
    monkeypatch.setattr(
        Road, "reset", lambda self, seed=None, options=None: (seed and np.random.seed(seed)) or reset(self, seed=seed)
    )
    trained("Road-v0", seed=3, learning_starts=0, batch_size=2)
    with pytest.warns(UserWarning, match="cannot be checked"):
        assert len(evaluate("model.zip", 2).scores) == 2


def test_the_record_changes_no_step_and_the_check_never_touches_the_live_environment():
    env = gym.make("Echo-v0")
    env.reset(seed=5)
    model = trained(env, seed=None, steps=STEPS + 4)
    assert not {"reset", "step_async", "step_wait"} & vars(model.env).keys()
    (twin := gym.make("Echo-v0")).reset(seed=5)
    np.testing.assert_array_equal(model.replay_buffer.observations[0, 0], twin.reset()[0])
    before = env.unwrapped.place, env.np_random.bit_generator.state
    evaluate(model, 1)
    assert (env.unwrapped.place, env.np_random.bit_generator.state) == before


UNCHANGED = [
    *("CartPole-v1", "Acrobot-v1", "MountainCar-v0", "FrozenLake-v1", "CliffWalking-v1", "Taxi", "Blackjack-v1"),
    *("Banana-v0", "BananaMemory-v0", "VisualBanana-v0", "MiniGrid-DoorKey-5x5-v0", "MinAtar/Seaquest-v1"),
]


@pytest.mark.parametrize("env_id", UNCHANGED)
def test_an_unchanged_task_passes_even_if_another_machine_rounded_differently(env_id):
    pytest.importorskip({"MiniG": "minigrid", "MinAt": "minatar"}.get(env_id[:5], "gymnasium"))
    env_id = max(name for name in gym.registry if name.startswith("Taxi-")) if env_id == "Taxi" else env_id
    model = trained(env := find_spec(env_id).make(), seed=1)
    (trace,) = model.env_record.traces
    assert len(trace.actions) == STEPS
    trace.rows *= 1 + 1e-5 * np.random.default_rng(0).uniform(-1, 1, trace.rows.shape).astype(np.float32)
    trace.rows[[7, 30], 2:5] += 1  # a sensor that flipped
    make_env(model)
    make_env(trained(env, seed=2).learn(8))  # in an environment that has been used, and from a reset without a seed


def test_a_small_thing_in_a_large_picture_counts_and_rounded_pixels_do_not():
    def trace(pictures):
        made = Trace(0)
        for picture in pictures:
            made.add(picture[None])
        return made

    coin = np.random.default_rng(0)
    pictures = np.full((10, 84, 84), 100)
    moved = pictures.copy()
    pictures[:, 10:13, 10:13] = moved[:, 14:17, 10:13] = 255
    assert trace(pictures).difference(trace(moved)) == "its observations differ from step 0"
    assert trace(pictures).difference(trace(pictures + (coin.random(pictures.shape) < 0.01))) is None


def test_a_wrapper_that_gathers_state_is_refused_and_plays_as_given():
    trained(env := Centred(gym.make("Echo-v0")))
    with pytest.raises(ValueError, match=r"\(Centred\) carries something .*env="):
        evaluate("model.zip")
    assert len(evaluate("model.zip", 2, env=env).scores) == 2


class VecCentred(VecEnvWrapper):
    mean = 0

    def reset(self):
        return self.venv.reset() - self.mean

    def step_wait(self):
        observations, *rest = self.venv.step_wait()
        self.mean = 0.9 * self.mean + 0.1 * observations
        return observations - self.mean, *rest


def test_a_vector_wrapper_that_gathers_state_is_refused():
    with pytest.raises(ValueError, match=r"\(VecCentred\) carries something"):
        make_env(trained(VecCentred(make_vec_env("Echo-v0"))))


def test_a_real_player_is_neither_recorded_nor_replayed(monkeypatch):
    model = trained("Road-v0")
    for name, value in {"machine_options": (), "backend": "api4"}.items():
        monkeypatch.setattr(Road, name, value, raising=False)
    assert trained("Road-v0").env_record.traces == []
    monkeypatch.setattr(Road, "reset", lambda *_, **__: pytest.fail("The player was used."))
    make_env(model)


def test_a_mask_method_is_never_taken_from_a_copy():
    """The environment fails on an illegal action."""

    def given():
        env = gym.make("Shelves-v0")
        env.legal = lambda env: env.unwrapped.action_masks()
        return ActionMasker(env, "legal")

    trained(given(), mask_source="auto")
    with pytest.raises(ValueError, match=r"ActionMasker.*env="):
        evaluate("model.zip", trust=True)
    assert len(evaluate("model.zip", 3, epsilon=0.5, env=given()).scores) == 3


def test_wrappers_below_an_outer_order_enforcing_are_kept():
    trained(wrappers.OrderEnforcing(Skip(gym.make("MountainCar-v0"), 4)))
    assert evaluate("model.zip", 1, max_steps=10).scores == [-40]


def test_a_zoo_run_with_a_time_limit_below_a_frame_stack_plays(zoo):
    limit = {"gymnasium.wrappers.TimeLimit": {"max_episode_steps": 7}}
    both = [limit, {"gymnasium.wrappers.FrameStackObservation": {"stack_size": 2}}]
    zoo("train", "--algo", "ddqn", "--env", "MountainCar-v0", *QUICK, f"env_wrapper:{both}")
    assert evaluate("logs", 1).scores == evaluate("logs", 1, env=gym.make("MountainCar-v0")).scores == [-7]


def test_images_whose_channels_come_first_play():
    trained(wrappers.FrameStackObservation(wrappers.GrayscaleObservation(gym.make("Road-v0", shape=(40, 40, 3))), 4))
    assert make_env("model.zip").observation_space.shape == (4, 40, 40)
    assert len(evaluate("model.zip", 1).scores) == 1


def test_an_own_environment_gets_the_frame_stack_and_the_statistics_but_only_once():
    model = trained(VecNormalize(VecFrameStack(make_vec_env("Echo-v0"), 2)))
    expected = model.env.normalize_obs(np.concatenate([np.zeros(3), Echo().reset(seed=1)[0]]))
    for own in (gym.make("Echo-v0"), make_env(model)):
        with open_env(load_model("model.zip"), own, None, {}) as env:
            np.testing.assert_allclose(env.reset(seed=1)[0], expected, rtol=1e-6)


def test_an_own_environment_gets_the_entrys_wrappers_and_is_asked_for_the_users():
    def given():
        return wrappers.DelayObservation(Times(gym.make("Echo-v0"), 2), 1)

    entry = {"tests.storage.tasks.Skip": {"skip": 3}}
    make_model(given(), env_wrapper=entry, buffer_size=100).learn(8).save("model.zip")
    assert evaluate("model.zip", 2, env=given()).mean == pytest.approx(2 * evaluate("model.zip", 2).mean)
    with warnings.catch_warnings(record=True) as said, pytest.raises(ValueError, match="DelayObservation, which this"):
        warnings.simplefilter("always")
        evaluate("model.zip", env=gym.make("Echo-v0"))
    assert "Times, which this environment lacks" in str(said[-1].message)


def test_a_path_of_python_3_13_loads():
    saved = "gASMDnBhdGhsaWIuX2xvY2FsjAlQb3NpeFBhdGiTjANhL2KFUi4="  # pathlib._local.PosixPath("a/b")
    assert decode("data", {":pickled:": saved}) == Path("a/b")
