import re

import gymnasium as gym
import pytest
import torch as th
from stable_baselines3.common.buffers import NStepReplayBuffer, ReplayBuffer
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecCheckNan, VecFrameStack, VecNormalize

from sb3_banana import DoubleDQN
from tests.ddqn.test_customizing import LEAN_BUFFER
from tests.ddqn.toys import Scripted, assert_same_state


@pytest.mark.parametrize(
    ("name", "value", "allowed"),
    [
        ("target_rule", "dobule", "one of 'randomized', 'double', 'vanilla'"),
        ("loss", "l1", "one of 'mse', 'huber'"),
        ("predict_with", "average", "one of 'auto', 'online', 'target'"),
        ("detach_target", "false", "True or False"),
        ("exploration_weights", [1, 1, 1], "a list of 2 numbers"),
        ("exploration_weights", [0, 0], "not all 0"),
        ("exploration_weights", [2, -1], "none below 0"),
        ("gap_penalty", -0.5, "at least 0"),
        ("gap_penalty", 1, "below 1"),
        ("mirror", "yes", "True or False"),
        ("mirror", [0, 1, 2], "the lists [order, signs, actions]"),
        ("tau", 0, "above 0 and at most 1"),
        ("tau", 1.5, "above 0 and at most 1"),
        ("tau", None, "a number"),
        ("tau", float("nan"), "a number"),
        ("gamma", "0,99", "at least 0 and at most 1"),
        ("exploration_initial_eps", 1.1, "at least 0 and at most 1"),
        ("exploration_final_eps", -0.1, "at least 0 and at most 1"),
        ("exploration_decay", 99.5, "above 0 and at most 1"),
        ("learning_rate", -1e-3, "at least 0"),
        ("max_grad_norm", 0, "above 0"),
        ("batch_size", 0, "a whole number of at least 1"),
        ("buffer_size", 10.5, "a whole number"),
        ("n_steps", True, "a whole number"),
        ("train_freq", 0, "a whole number"),
        ("target_update_interval", 0, "a whole number"),
    ],
)
def test_a_bad_setting_is_refused_with_its_value_and_what_is_allowed(name, value, allowed):
    with pytest.raises(ValueError, match=f"{name}.* must be .*{re.escape(allowed)}.*, not {re.escape(repr(value))}"):
        DoubleDQN("MlpPolicy", Scripted(), **{name: value})


def test_the_keywords_of_load_are_checked_too(tmp_path):
    DoubleDQN("MlpPolicy", Scripted()).save(tmp_path / "model")
    with pytest.raises(ValueError, match="target_rule must be one of"):
        DoubleDQN.load(tmp_path / "model", target_rule="triple")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"exploration_decay": 0.9, "exploration_fraction": 0.1}, "Set one of them to None"),
        ({"exploration_initial_eps": 0.1, "exploration_final_eps": 0.5}, "at most exploration_initial_eps"),
        (
            {"replay_buffer_class": type("Own", (ReplayBuffer,), {}), "n_steps": 3},
            "would not reach your replay_buffer_class",
        ),
        ({**LEAN_BUFFER, "n_steps": 3}, "1 when optimize_memory_usage"),
        ({"buffer_size": 1e15}, "needs 16,000,000.0 GB"),
        ({"stop_when_solved": True}, "reward_threshold"),
        ({"mirror": True}, "mirror_symmetry"),
    ],
)
def test_settings_that_cannot_be_honoured_are_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        DoubleDQN("MlpPolicy", Scripted(), **settings).learn(1)


def test_whole_numbers_may_be_written_as_floats():
    model = DoubleDQN("MlpPolicy", Scripted(), buffer_size=1e3, batch_size=8.0, train_freq=[1.0, "episode"]).learn(80)
    assert (model.replay_buffer.buffer_size, model._n_updates) == (1000, 4)


@pytest.mark.parametrize("settings", [{}, {"exploration_decay": None}])
def test_an_exploration_schedule_of_the_users_is_obeyed(settings):
    model = DoubleDQN("MlpPolicy", Scripted(), **settings)
    assert model.exploration_schedule(0.0) == 0.01
    model.exploration_schedule = lambda remaining: 0.42 + remaining
    assert model.learn(20).exploration_rate == 0.42


def test_the_buffer_cannot_disagree_with_the_model_about_returns():
    own_class = {"gamma": 0.9, "replay_buffer_class": NStepReplayBuffer}
    model = DoubleDQN("MlpPolicy", Scripted(), **own_class, replay_buffer_kwargs={"n_steps": 3})
    assert (model.replay_buffer.gamma, model.replay_buffer.n_steps) == (0.9, 3)
    with pytest.raises(ValueError, match="gamma in replay_buffer_kwargs must be the model's own"):
        DoubleDQN("MlpPolicy", Scripted(), **own_class, replay_buffer_kwargs={"gamma": 0.5})
    with pytest.raises(ValueError, match="n_steps in replay_buffer_kwargs must be the model's own, 3, not 5"):
        DoubleDQN("MlpPolicy", Scripted(), n_steps=3, replay_buffer_kwargs={"n_steps": 5})


def test_a_stack_that_sb3_would_misread_is_refused():
    env = VecFrameStack(make_vec_env("VisualBanana-v0", env_kwargs={"frame_size": 15}), 5)
    with pytest.raises(ValueError, match=r"misreads stacked frames of shape \(15, 15, 15\)"):
        DoubleDQN("CnnPolicy", env, buffer_size=10)
    DoubleDQN("MlpPolicy", env, buffer_size=10).learn(2)  # which only flattens them


def test_a_symmetry_given_as_the_setting_is_used_and_saved(tmp_path):
    symmetry = [[0, 1, 2, 3], [-1, -1, -1, -1], [1, 0]]
    env = gym.make("CartPole-v1")
    env.unwrapped.mirror_symmetry = symmetry
    of_env = DoubleDQN("MlpPolicy", env, mirror=True, seed=0).learn(200)
    given = DoubleDQN("MlpPolicy", "CartPole-v1", mirror=symmetry, seed=0).learn(200)
    assert_same_state(given, of_env, exactly=True)
    given.save(tmp_path / "model")
    assert [part.tolist() for part in DoubleDQN.load(tmp_path / "model", "CartPole-v1")._mirror] == symmetry
    with pytest.raises(ValueError, match="does not rearrange the environment's 2 values and 3 actions"):
        DoubleDQN("MlpPolicy", "MountainCar-v0", mirror=symmetry)
    with pytest.raises(ValueError, match="The setting mirror has signs other than 1 and -1"):
        DoubleDQN("MlpPolicy", "CartPole-v1", mirror=[[0, 1, 2, 3], [0, 5, 1, 1], [1, 0]])
    given.mirror = [[0, 1, 2, 3], [1, 1, 1, 1], [0, 1]]
    assert given.learn(100, reset_num_timesteps=False)._mirror.actions.tolist() == [0, 1]


def test_the_mirror_is_the_outermost_wrappers_and_never_of_running_means():
    env = VecCheckNan(make_vec_env("Banana-v0"))
    env.mirror_symmetry = ([1, 0, *range(2, 37)], [2, 0.5, *[1] * 35], [1, 0, 2, 3])
    assert DoubleDQN("MlpPolicy", env, mirror=True)._mirror.actions.tolist() == [1, 0, 2, 3]
    with pytest.raises(ValueError, match="normalized observations"):
        DoubleDQN("MlpPolicy", gym.wrappers.NormalizeObservation(gym.make("Banana-v0")), mirror=True)


@pytest.mark.parametrize("fused", [True, False])
def test_random_actions_follow_their_weights_before_and_after_learning_starts(fused):
    settings = {"exploration_decay": 1, "learning_starts": 1000, "train_freq": 500, "seed": 0, "fused": fused}
    model = DoubleDQN("MlpPolicy", Scripted(), exploration_weights=[1, 4], **settings).learn(2000)
    assert model.replay_buffer.actions[:2000].reshape(2, -1).mean(axis=1) == pytest.approx([0.8, 0.8], abs=0.04)


def test_gymnasiums_vector_env_is_refused_with_the_name_of_sb3s():
    with pytest.raises(ValueError, match="make_vec_env"):
        DoubleDQN("MlpPolicy", gym.make_vec("CartPole-v1", 2))


def test_frames_may_be_stacked_and_then_normalized_but_not_the_other_way_round():
    with pytest.raises(ValueError, match="normalized and then stacked"):
        DoubleDQN("MlpPolicy", VecFrameStack(VecNormalize(make_vec_env("CartPole-v1")), 2)).learn(80)
    assert DoubleDQN("MlpPolicy", VecNormalize(VecFrameStack(make_vec_env("CartPole-v1"), 2))).learn(80)._n_updates


@pytest.mark.parametrize(("limit", "warns"), [(600, True), (300, False), (100, False), (None, False)])
def test_a_time_limit_beyond_the_environments_own_gives_a_warning(limit, warns, recwarn):
    DoubleDQN("MlpPolicy", gym.make("Banana-v0", max_episode_steps=limit)).learn(4)
    assert sum("ends every episode after 300 steps" in str(warning.message) for warning in recwarn) == warns


@pytest.mark.parametrize(
    ("settings", "warnings"),
    [({}, 1), ({"device": "cpu"}, 0), ({"fused": False}, 0), ({"policy_kwargs": {"activation_fn": th.nn.ELU}}, 0)],
)
def test_a_gpu_that_auto_chose_in_place_of_the_fused_path_gives_one_warning(settings, warnings, recwarn):
    model = DoubleDQN("MlpPolicy", Scripted(), **settings)
    model.device = th.device("cuda")  # only the name: these tests run where there is no GPU
    for _ in range(2):
        with model._engine.running(model, has_callbacks=True):
            assert model._engine.path.startswith("torch (")
    assert sum("device='auto' has chosen cuda" in str(warning.message) for warning in recwarn) == warnings


@pytest.mark.filterwarnings("error")
def test_a_small_tau_with_a_long_interval_gives_a_warning():
    DoubleDQN("MlpPolicy", "CartPole-v1", target_update_interval=100_000)
    DoubleDQN("MlpPolicy", "CartPole-v1", target_update_interval=4, tau=0.001)
    with pytest.warns(UserWarning, match="by about 1,000,000 steps.*set tau to 1"):
        DoubleDQN("MlpPolicy", "CartPole-v1", target_update_interval=1000, tau=0.001)


def test_an_exploration_schedule_of_the_users_is_saved(tmp_path):
    model = DoubleDQN("MlpPolicy", Scripted())
    model.exploration_schedule = lambda remaining: 0.42
    model.save(tmp_path / "model")
    assert DoubleDQN.load(tmp_path / "model", Scripted()).learn(5).exploration_rate == 0.42
