"""The course's client: what it runs for each ``file_name``, and how it behaves where the original did not."""

import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch

from sb3_banana.analysis.parity import random_actions
from sb3_banana.rendering import window
from sb3_banana.unity.builds import SUFFIXES, THIS_SYSTEM
from sb3_banana.unity.connection import Connection
from sb3_banana.unityagents import UnityActionException, UnityEnvironmentException, UnityTimeOutException, real
from sb3_banana.unityagents.environment import SIMULATOR_VARIABLE
from tests.unity.stand_ins import launches, leftovers, make_player

BRAIN = "BananaBrain"
COMMAND_IS_TRAINING = "3"


def test_the_simulator_plays_the_episodes_of_banana_v0(open_env):
    env, twin = open_env(seed=3), gym.make("Banana-v0")
    for seed in (3, None):
        infos, expected = [env.reset()[BRAIN]], [(twin.reset(seed=seed)[0], 0, False, False)]
        for action in random_actions(1):
            assert env.global_done is False
            infos.append(env.step(action)[BRAIN])
            expected.append(twin.step(action))
        assert env.global_done is True
        # Compared only now, so an array that was reused would show.
        np.testing.assert_array_equal([info.vector_observations[0] for info in infos], [step[0] for step in expected])
        assert [(info.rewards, info.local_done) for info in infos] == [([step[1]], [step[3]]) for step in expected]


@pytest.mark.filterwarnings("ignore:An action other than")
@pytest.mark.parametrize("camera", [False, True])
def test_the_simulator_reports_what_the_stand_in_does(tmp_path, monkeypatch, open_env, camera):
    monkeypatch.setenv("DISPLAY", "stand-in")
    player = open_env(make_player(tmp_path, camera=camera), seed=2)  # its folder's name does not tell of the camera
    simulator = open_env("VisualBanana.app" if camera else "Banana.app", seed=2)
    assert vars(simulator.brains[BRAIN]) == vars(player.brains[BRAIN])
    for arguments in (None, (0,), (2.5,), (7,), (-1,), (1, [0.1, 2], "hello"), (), None):
        ours, theirs = (
            vars((env.reset() if arguments is None else env.step(*arguments))[BRAIN]) for env in (simulator, player)
        )
        assert len(ours.pop("agents")) == len(theirs.pop("agents")) == 1
        np.testing.assert_equal(ours, theirs)
        assert repr(ours) == repr(theirs)  # the types too


@pytest.mark.parametrize(
    ("file_name", "camera"),
    [
        (None, False),
        ("...", False),
        (".", False),
        ("Banana.app", False),
        ("/data/Banana_Linux_NoVis/Banana.x86_64", False),
        (r"C:\Users\me\Visual Studio\Banana_Windows_x86_64\Banana.exe", False),
        ("tennis-and-VisualBanana/Banana_Linux/Banana.x86_64", False),
        ("visual-banana/p1_navigation/Banana.app", False),
        ("Tennis-club/p1/env.x86_64", False),
        ("x" * 5000, False),
        ("VisualBanana.app", True),
        ("visual_banana/Banana.x86_64", True),
        (r"p1\VisualBanana_Windows_x86_64\Banana.exe", True),
        (Path("VisualBanana_Linux"), True),
    ],
    ids=lambda value: str(value)[:60],
)
def test_without_a_player_the_simulator_runs_with_one_notice(open_env, caplog, file_name, camera):
    info = open_env(file_name).reset()[BRAIN]
    assert info.vector_observations.shape == (1, 0 if camera else 37)
    assert [frame.shape for frame in info.visual_observations] == [(1, 84, 84, 3)] * camera
    (notice,) = caplog.messages
    reason = f"there is no Unity player at {str(file_name)!r}" if file_name else "no file_name was given"
    assert f"simulator of {'Visual' * camera}Banana, because {reason}" in notice


@pytest.mark.parametrize(
    ("file_name", "task"),
    [
        ("Reacher.app", "Reacher"),
        ("banana/Crawler_Linux/Crawler.x86_64", "Crawler"),
        (r"C:\Tennis_Windows_x86_64\Tennis.exe", "Tennis"),
        ("soccer", "Soccer"),
    ],
)
def test_the_courses_other_tasks_are_refused(open_env, file_name, task):
    with pytest.raises(UnityEnvironmentException, match=f"the course's {task} task.*only Banana and VisualBanana"):
        open_env(file_name)


@pytest.mark.parametrize(
    ("config", "error_type", "message"),
    [
        ({"fault": "exit_at_launch"}, UnityTimeOutException, "exited with code 1 before it connected"),
        ({"fault": "die"}, UnityEnvironmentException, "exited with code 139"),
        ({"tennis": True}, UnityEnvironmentException, "it has TennisBrain"),
        ({"kind": "mlagents"}, UnityEnvironmentException, r"ML-Agents 1\.x.*gymnasium\.make"),
    ],
)
def test_a_broken_player_is_an_error_that_names_the_variable(tmp_path, open_env, config, error_type, message):
    executable = make_player(tmp_path, counting=True, fault_step=1, **config)
    with pytest.raises(error_type, match=f"(?s){message}.*{SIMULATOR_VARIABLE}=1"):
        env = open_env(executable)
        env.reset()
        env.step(0)
    assert leftovers(executable) == []


def test_a_player_for_another_system_is_an_error_until_the_variable_is_set(monkeypatch, open_env, caplog):
    file_name = "Banana" + next(suffix for suffix in (".exe", ".x86_64") if SUFFIXES[suffix] != THIS_SYSTEM)
    Path(file_name).touch()
    with pytest.raises(UnityEnvironmentException, match=f"(?s)is a build for.*{SIMULATOR_VARIABLE}=1"):
        open_env(file_name)
    monkeypatch.setenv(SIMULATOR_VARIABLE, "1")
    assert open_env(file_name).reset()[BRAIN].vector_observations.shape == (1, 37)
    assert caplog.messages == [f"Running sb3-banana's simulator of Banana, because {SIMULATOR_VARIABLE} is set."]


def test_players_can_be_open_together_closed_twice_and_reopened(tmp_path, open_env, caplog):
    executable = make_player(tmp_path, counting=True)
    # As in the original, another system's suffix finds this system's player.
    first, second = open_env(executable, seed=1), open_env(str(executable.with_suffix(".app")), seed=2)
    first.reset(), second.reset()
    assert [env.step(action)[BRAIN].rewards for action, env in enumerate((first, second))] == [[1], [-1]]
    first.close()
    first.close()
    assert second.step(2)[BRAIN].rewards == [2]
    second.close()
    assert leftovers(executable) == []
    assert open_env(executable).reset()[BRAIN].agents == [7]
    assert ([run["seed"] for run in launches(executable)], caplog.messages) == ([1, 2, 0], [])


def test_reset_launches_a_player_again_after_ctrl_c_and_against_the_cameras_leak(tmp_path, monkeypatch, open_env):
    def interrupt(connection):
        raise KeyboardInterrupt

    monkeypatch.setenv("DISPLAY", "stand-in")
    monkeypatch.setattr(real, "CAMERA_RELAUNCH_EPISODES", 2)
    executable = make_player(tmp_path, folder="VisualBanana_Linux", camera=True, counting=True)
    env = open_env(executable, seed=4)
    env.reset()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Connection, "receive", interrupt)
        env.step(0)
    with pytest.raises(UnityEnvironmentException, match=r"Call reset\(\)"):
        env.step(0)
    for _ in range(3):
        env.reset()
    assert env.step(2)[BRAIN].rewards == [2]
    assert [run["seed"] for run in launches(executable)] == [4, 5, 6]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can be without a display")
@pytest.mark.parametrize(
    ("display", "folder", "options", "shown"),
    [
        ("stand-in", "Banana_Linux", {}, True),
        ("", "Banana_Linux", {}, False),
        ("stand-in", "Banana_Linux_NoVis", {}, False),
        ("stand-in", "Banana_Linux", {"no_graphics": True}, False),
    ],
)
def test_a_player_slows_down_only_if_it_can_be_seen(tmp_path, monkeypatch, open_env, display, folder, options, shown):
    monkeypatch.setenv("DISPLAY", display)
    executable = make_player(tmp_path, folder=folder, counting=True)
    open_env(executable, **options).reset(train_mode=False)
    (run,) = launches(executable)
    assert ("-nographics" in run["arguments"], COMMAND_IS_TRAINING in run["reset"]) == (not shown, not shown)


@pytest.mark.parametrize("file_name", ["Banana.app", "VisualBanana.app"])
def test_the_simulator_opens_a_window_only_outside_train_mode(monkeypatch, open_env, file_name):
    shown_in = []
    monkeypatch.setattr(window.Window, "show", lambda self, frame: shown_in.append(self))
    env, unseen = open_env(file_name), open_env(file_name, no_graphics=True)
    for train_mode, frames_so_far in ((True, 0), (False, 2), (True, 2)):
        for each in (env, unseen):
            each.reset(train_mode=train_mode)
            each.step(0)
        assert len(shown_in) == frames_so_far
    assert (shown_in[0].frame_seconds, shown_in[0].closed) == (0.1, True)


def test_without_a_display_watching_runs_on_and_says_so_once(monkeypatch, open_env, caplog):
    def no_display():
        raise window.NoDisplayError

    monkeypatch.setattr(window, "require_display", no_display)
    env = open_env()
    for _ in range(2):
        env.reset(train_mode=False)
        assert env.step(2)[BRAIN].local_done == [False]
    assert caplog.messages[1:] == ["There is no display, so train_mode=False shows no window."]


@pytest.mark.parametrize("action", [np.int32(2), np.uint8(2), np.float32(2), (2,), torch.tensor([[2]])], ids=repr)
def test_actions_of_types_that_the_original_stumbled_over_work(open_env, action):
    env, twin = open_env(), open_env()
    env.reset(), twin.reset()
    np.testing.assert_equal(vars(env.step(action)[BRAIN]), vars(twin.step(2)[BRAIN]))


def test_mistakes_are_named(open_env):
    env = open_env()
    env.reset()
    with pytest.raises(UnityActionException, match=r"one number \(0 forward, 1 backward, 2 left, 3 right\), not 'up'"):
        env.step("up")
    with pytest.warns(UserWarning, match="An action other than .* does nothing") as caught:
        assert env.step(float("nan"))[BRAIN].vector_observations[0, 35:].tolist() == [0, 0]
    assert caught[0].filename == __file__
    with pytest.raises(UnityEnvironmentException, match="no parameters for a curriculum"):
        open_env(curriculum="lessons.json")
    with pytest.raises(ValueError, match="seed must be"):
        open_env(seed=2**31)
    with pytest.raises(TypeError):
        open_env(seed=0.5)
