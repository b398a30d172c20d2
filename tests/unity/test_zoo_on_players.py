"""Zoo's own scripts on the stand-in players."""

import multiprocessing
import os
import subprocess
import sys
from pathlib import Path

import imageio_ffmpeg
import numpy as np
import psutil
import pytest

from sb3_banana import DoubleDQN
from sb3_banana.unity import PlayerError
from tests.systems import WINDOWS
from tests.unity.stand_ins import KILLED, eventually, launches, leftovers, make_player

BANANA = ("--algo", "ddqn", "--env", "Banana-v0")
RUN = Path("logs/ddqn/Banana-v0_1")
SMALL = ("-params", "buffer_size:1000", "learning_starts:16", "batch_size:16")


@pytest.fixture
def quick_workers():
    """Zoo is then imported once, and not by every subprocess env."""
    multiprocessing.set_forkserver_preload(["rl_zoo3"])
    yield
    multiprocessing.set_forkserver_preload(["__main__"])


def video_frames(folder):
    (video,) = folder.glob("*.mp4")
    return imageio_ffmpeg.count_frames_and_secs(video)[0]


def test_train_enjoy_and_record_video_need_only_the_variable(zoo, tmp_path, monkeypatch, capsys, display, kind):
    executable = make_player(tmp_path, kind, counting=True, episode_steps=20)
    monkeypatch.setenv("SB3_BANANA_EXECUTABLE", str(executable.parent))

    zoo("train", *BANANA, "-n", 100, "--eval-freq", 100, *SMALL)
    assert f"Back end: {kind}" in capsys.readouterr().out
    assert np.load(RUN / "evaluations.npz")["ep_lengths"].tolist() == [[20] * 5]
    assert DoubleDQN.load(RUN / "Banana-v0.zip").num_timesteps == 100
    assert leftovers(executable) == []

    zoo("enjoy", *BANANA, "-f", "logs", "-n", 20)
    assert "Episode Length 20" in capsys.readouterr().out
    assert "-nographics" not in launches(executable)[-1]["arguments"]

    zoo("record_video", *BANANA, "-f", "logs", "-n", 4)
    assert "-nographics" in launches(executable)[-1]["arguments"]
    assert video_frames(RUN / "videos") >= 4
    assert leftovers(executable) == []


def test_the_same_with_two_envs_in_subprocesses(zoo, tmp_path, quick_workers, kind):
    if WINDOWS and kind == "mlagents":
        pytest.skip("it is launched again for a new seed, and behind an .exe a stand-in cannot name its worker")
    executable = make_player(tmp_path, kind, counting=True, episode_steps=20)
    player = ("--env-kwargs", f"executable:{str(executable)!r}")

    def workers():
        return {run["parent"] for run in launches(executable)} - {os.getpid()}

    zoo("train", *BANANA, *player, "-n", 96, "--eval-freq", 96, "--vec-env", "subproc", *SMALL, "n_envs:2")
    assert np.load(RUN / "evaluations.npz")["ep_lengths"].tolist() == [[20] * 5]
    assert len(workers()) == 3  # with the one for evaluation
    # These two find the player in the run's saved arguments.
    zoo("enjoy", *BANANA, "-f", "logs", "-n", 25, "--n-envs", 2, "--no-render")
    assert len(workers()) == 5
    zoo("record_video", *BANANA, "-f", "logs", "-n", 2, "--n-envs", 2)
    assert len(workers()) == 7
    assert video_frames(RUN / "videos") >= 2
    assert leftovers(executable) == []


def test_an_agent_from_the_simulator_is_taken_to_a_player_by_the_variable_alone(zoo, tmp_path, monkeypatch, capsys):
    zoo("train", *BANANA, "-n", 32, "--eval-freq", -1, *SMALL)
    assert "Back end: simulator" in capsys.readouterr().out
    executable = make_player(tmp_path)
    monkeypatch.setenv("SB3_BANANA_EXECUTABLE", str(executable))
    zoo("enjoy", *BANANA, "-f", "logs", "-n", 300, "--no-render", "--seed", 1)
    assert "Episode Length 300" in capsys.readouterr().out
    assert [run["seed"] for run in launches(executable)] == [1]


def test_training_from_the_camera_carries_on_across_relaunches(zoo, tmp_path, monkeypatch, display):
    executable = make_player(tmp_path, camera=True, episode_steps=20)
    monkeypatch.setenv("SB3_BANANA_VISUAL_EXECUTABLE", str(executable))
    visual = ("--algo", "ddqn", "--env", "VisualBanana-v0", "--env-kwargs", "relaunch_every:3")
    zoo("train", *visual, "-n", 64, "--eval-freq", -1, *SMALL, "n_envs:1", "train_freq:4", "gradient_steps:1")
    model = DoubleDQN.load("logs/ddqn/VisualBanana-v0_1/VisualBanana-v0.zip")
    assert (model.num_timesteps, model.observation_space.dtype) == (64, np.uint8)
    assert model._n_updates > 0
    assert (len(launches(executable)), leftovers(executable)) == (2, [])


def test_a_player_that_dies_ends_the_run_with_the_model_saved(zoo, tmp_path, monkeypatch):
    executable = make_player(tmp_path, counting=True, fault="die", fault_step=50)
    monkeypatch.setenv("SB3_BANANA_EXECUTABLE", str(executable))
    with pytest.raises(PlayerError, match="exited with code 139"):
        zoo("train", *BANANA, *SMALL)
    assert DoubleDQN.load(RUN / "Banana-v0.zip").num_timesteps == 49
    assert (len(launches(executable)), leftovers(executable)) == (2, [])  # the evaluation's player too


def test_killing_the_second_of_two_subprocess_players_saves_the_model_and_exits(tmp_path):
    executable = make_player(tmp_path, counting=True, episode_steps=20)
    train = "import multiprocessing as m, rl_zoo3.train as t; m.set_forkserver_preload(['rl_zoo3']); t.train()"
    command = [sys.executable, "-c", train, *BANANA, "--seed", "0", "--vec-env", "subproc", *SMALL, "n_envs:2"]
    environment = {**os.environ, "SB3_BANANA_EXECUTABLE": str(executable)}

    def has_played(worker):
        monitor = tmp_path / RUN / f"{worker}.monitor.csv"
        return monitor.exists() and len(monitor.read_text().splitlines()) > 3

    with (tmp_path / "output.txt").open("w") as output:
        process = subprocess.Popen(command, cwd=tmp_path, env=environment, stdout=output, stderr=output)
    try:
        assert eventually(lambda: has_played(1), seconds=120)
        training = [run for run in launches(executable) if "seed" in run]
        psutil.Process(max(training, key=lambda run: run["seed"])["pid"]).kill()  # env i has the seed plus i
        assert process.wait(60) == 1
    finally:
        process.kill()
        process.wait()
    assert KILLED in (tmp_path / "output.txt").read_text()
    assert DoubleDQN.load(tmp_path / RUN / "Banana-v0.zip").num_timesteps >= 40
    assert eventually(lambda: not leftovers(executable), seconds=10)
