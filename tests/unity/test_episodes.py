"""A player behind the environment behaves as the simulator does."""

import struct
from ast import literal_eval

import gymnasium as gym
import numpy as np
import pytest

import sb3_banana
from sb3_banana.analysis.parity import play, random_actions
from sb3_banana.envs.visual import through_jpeg
from sb3_banana.unity import PlayerError
from tests.systems import needs_no_display
from tests.unity.stand_ins import is_running, launches, make_player

COMMAND_IS_TRAINING, COMMAND_SIDE_CHANNEL = "3", "5"


def test_two_episodes_equal_the_simulators(tmp_path, make_env, kind):
    player, simulator = make_env(make_player(tmp_path, kind)), gym.make("Banana-v0")
    assert (player.unwrapped.backend, player.spec.reward_threshold) == (kind, 13)
    assert (player.observation_space, player.action_space) == (simulator.observation_space, simulator.action_space)
    for seed in (3, None):
        (observation, info), (expected, _) = player.reset(seed=seed), simulator.reset(seed=seed)
        assert info == {"backend": kind}
        np.testing.assert_array_equal(observation, expected, strict=True)
        for step, action in enumerate(random_actions(1), start=1):
            previous = expected
            (observation, *rest), (expected, *expected_rest) = player.step(np.int32(action)), simulator.step(action)
            assert rest == expected_rest
            assert list(map(type, rest)) == [float, bool, bool, dict]
            hidden_by_the_quirk = step == 300 and kind == "api4"
            np.testing.assert_array_equal(observation, previous if hidden_by_the_quirk else expected, strict=True)
        assert rest[1:3] == [False, True]
        assert rest[3]["yellow"] > 0
        with pytest.raises(gym.error.ResetNeeded):
            player.step(0)


def test_a_seed_relaunches_and_arrives_as_its_low_32_bits(tmp_path, make_env, kind):
    executable = make_player(tmp_path, kind, counting=True)
    env = make_env(executable)
    for seed in (0, 0, None, 2**31, 2**40 + 5):
        env.reset(seed=seed)
    runs = launches(executable)
    assert [run["seed"] for run in runs] == [0, 0, -(2**31), 5]
    assert [is_running(run["pid"]) for run in runs] == [False, False, False, True]
    assert len({run["folder"] for run in runs}) == 4


def test_the_last_observation_survives_a_caller_who_overwrites_the_one_before(tmp_path, make_env):
    env = make_env(make_player(tmp_path, counting=True, episode_steps=2, reward_at_reset=1))
    env.reset()
    observation, reward, *_ = env.step(3)
    expected = observation.copy()
    observation[:] = 0
    last, _, _, _, info = env.step(1)
    np.testing.assert_array_equal(last, expected)
    assert (reward, info) == (0, {"yellow": 0, "blue": 1})  # the reward that came with the reset is not counted


def test_an_end_that_is_no_time_limit_is_a_termination(tmp_path, make_env, kind):
    env = make_env(make_player(tmp_path, kind, counting=True, episode_steps=1, terminal=True))
    env.reset()
    assert env.step(2)[1:4] == (2.0, True, False)


def test_envs_side_by_side_keep_their_own_players_and_reopen(tmp_path, make_env):
    kinds = ("api4", "api4", "mlagents")
    envs = [make_env(make_player(tmp_path, kind, folder=str(i), counting=True)) for i, kind in enumerate(kinds)]
    for env in envs:
        env.reset(seed=0)
    envs[1].close()
    envs[1].close()
    envs[1].reset(seed=0)
    for _ in range(3):
        assert [round(env.step(action)[0][2] * 1000) for action, env in enumerate(envs)] == [0, 1, 2]


def test_training_is_headless_and_fast_and_watching_is_neither(tmp_path, make_env, display, kind):
    executable = make_player(tmp_path, kind, counting=True)
    make_env(executable).reset(seed=0)
    watched = make_env(executable, render_mode="human")
    watched.reset(seed=0)
    assert watched.unwrapped.viewer is None
    assert watched.render() is None
    training, watching = launches(executable)
    assert {"-nographics", "-batchmode"} <= set(training["arguments"])
    assert not {"-nographics", "-batchmode"} & set(watching["arguments"])
    if kind == "api4":
        assert [run["reset"].get(COMMAND_IS_TRAINING) for run in (training, watching)] == ["1", None]
    else:
        for run, time_scale in ((training, 20), (watching, 1)):
            assert struct.pack("<if", 2, time_scale) in literal_eval(run["reset"][COMMAND_SIDE_CHANNEL])
        for window_or_quality in (struct.pack("<iii", 0, 84, 84), struct.pack("<iii", 8, 1, 5)):
            sent = [
                window_or_quality in literal_eval(run["reset"][COMMAND_SIDE_CHANNEL]) for run in (training, watching)
            ]
            assert sent == [True, False]


def test_rgb_array_draws_the_senses_without_a_display(tmp_path, monkeypatch, make_env):
    monkeypatch.delenv("DISPLAY", raising=False)
    env = make_env(make_player(tmp_path, folder="Banana_Linux_NoVis"), render_mode="rgb_array")
    env.reset(seed=0)
    first = env.render()
    env.step(2)
    assert (first.dtype, first.ndim, first.shape[2]) == (np.uint8, 3, 3)
    assert (first != env.render()).any()


@needs_no_display
def test_a_window_that_cannot_be_shown_is_refused(tmp_path, monkeypatch, display):
    with pytest.raises(PlayerError, match=r"NoVis build has none.*--no-render"):
        gym.make("Banana-v0", executable=make_player(tmp_path, folder="Banana_Linux_NoVis"), render_mode="human")
    monkeypatch.delenv("DISPLAY")
    with pytest.raises(PlayerError, match=r"DISPLAY is not set.*--no-render"):
        gym.make("Banana-v0", executable=make_player(tmp_path), render_mode="human")


def test_another_mlagents_task_brings_its_own_spaces(tmp_path, make_env):
    executable = make_player(tmp_path, "mlagents", counting=True, observation_size=8, branches=[6], idle_messages=True)
    env = make_env(executable, render_mode="rgb_array")
    assert (env.observation_space.shape, env.action_space) == ((8,), gym.spaces.Discrete(6))
    assert env.unwrapped.mirror_symmetry is None
    assert env.unwrapped.episode_limit is None
    assert (env.spec.reward_threshold, env.unwrapped.spec.reward_threshold) == (None, None)
    assert gym.spec("Banana-v0").reward_threshold == 13
    env.reset(seed=0)
    assert [(round(o[1] * 1000), round(o[2] * 1000), r) for o, r, *_ in map(env.step, (5, 2))] == [
        (1, 5, -1),
        (2, 2, 2),
    ]
    with pytest.raises(ValueError, match="from 0 to 5"):
        env.step(6)
    with pytest.raises(PlayerError, match="Only Banana's rays can be drawn"):
        env.render()


def test_an_mlagents_task_with_branches_and_masks(tmp_path, make_env):
    env = make_env(make_player(tmp_path, "mlagents", counting=True, branches=[3, 2], masks=True, episode_steps=5))
    assert env.action_space == gym.spaces.MultiDiscrete([3, 2])
    env.reset(seed=0)
    assert env.unwrapped.action_masks().tolist() == [False, True, True, True, True]
    assert round(env.step(np.array([2, 1]))[0][2] * 1000) == 21
    assert env.unwrapped.action_masks().tolist() == [True, False, True, True, True]
    with pytest.raises(ValueError, match="a choice for each branch"):
        env.step([0, 2])
    assert sb3_banana.make_model(env, learning_starts=10).learn(40).uses_masks  # the player dies of a forbidden action


def test_camera_frames_arrive_in_the_simulators_space(tmp_path, make_env, display, kind):
    executable = make_player(tmp_path, kind, camera=True)
    player, simulator = make_env(executable, "VisualBanana-v0"), gym.make("VisualBanana-v0")
    assert player.observation_space == simulator.observation_space
    frames, expected = (play(env, 0, [0, 2, 0]).observations for env in (player, simulator))
    if kind == "api4":
        expected = np.array([through_jpeg(frame, 75) for frame in expected])
    np.testing.assert_array_equal(frames, expected, strict=True)
    assert "-nographics" not in launches(executable)[0]["arguments"]


@needs_no_display
def test_the_camera_player_is_refused_without_a_display(tmp_path, monkeypatch):
    monkeypatch.delenv("DISPLAY", raising=False)
    executable = make_player(tmp_path, camera=True)
    with pytest.raises(PlayerError, match=r"needs a display.*xvfb-run"):
        gym.make("VisualBanana-v0", executable=executable)
    assert launches(executable) == []


@pytest.mark.parametrize(("env_id", "launches_after_26"), [("VisualBanana-v0", 2), ("Banana-v0", 1)])
def test_only_the_camera_player_is_relaunched_after_25_episodes(tmp_path, make_env, display, env_id, launches_after_26):
    executable = make_player(tmp_path, camera=env_id != "Banana-v0", counting=True)
    env = make_env(executable, env_id)
    for _ in range(25):
        env.reset()
    assert len(launches(executable)) == 1
    env.reset()
    assert len(launches(executable)) == launches_after_26


def test_relaunches_get_new_seeds_that_follow_from_the_first(tmp_path, make_env):
    executable = make_player(tmp_path, counting=True)
    env = make_env(executable, relaunch_every=2)
    for seed in (4, None, None, None, None) * 2:
        env.reset(seed=seed)
    seeds = [run["seed"] for run in launches(executable)]
    assert seeds[:3] == seeds[3:]
    assert len(set(seeds)) == 3
