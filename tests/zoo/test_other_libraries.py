"""Where Zoo, the Hub's client or a package of tasks would otherwise do something else than users expect."""

import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import gymnasium as gym
import huggingface_hub
import numpy as np
import pytest
from huggingface_hub.errors import RemoteEntryNotFoundError
from PIL import Image
from stable_baselines3.common.callbacks import EvalCallback

from sb3_banana import DoubleDQN, evaluate, make_env, make_model, record_video
from sb3_banana.agents.run_folder import RunFolder
from sb3_banana.storage.saving import read_settings
from sb3_banana.zoo import saving
from sb3_banana.zoo.commands import flags_to_play
from tests.analysis.samples import cli

SMALL = ("-params", "buffer_size:100", "learning_starts:100", "n_envs:1")
QUICK = ("-n", 40, "--eval-freq", -1, *SMALL)


class FolderHub:
    """Stands in for the Hub's client. It keeps a repository in the folder ``remote``."""

    def create_repo(self, **_):
        return "remote"

    def snapshot_download(self, local_dir, **_):
        local_dir.mkdir(parents=True)

    def upload_folder(self, folder_path, **_):
        shutil.copytree(folder_path, "remote")

    @staticmethod
    def download(filename, **_):
        if not Path("remote", filename).exists():
            raise RemoteEntryNotFoundError(filename, response=SimpleNamespace(headers={}, request=None))
        return f"remote/{filename}"


def test_a_run_goes_to_a_stand_in_for_the_hub_and_comes_back(train, zoo, monkeypatch):
    monkeypatch.setattr(huggingface_hub, "HfApi", FolderHub)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", FolderHub.download)
    monkeypatch.setenv("TRUST_REMOTE_CODE", "True")
    path, run = train(*QUICK, env="CartPole-v1"), ("--algo", "ddqn", "--env", "CartPole-v1", "-orga", "me")
    zoo("push_to_hub", *run, "-f", "logs", "--no-render")
    assert "mean_reward" in Path("remote/README.md").read_text(encoding="utf-8")
    zoo("load_from_hub", *run, "-f", "fetched")
    assert evaluate("fetched", 2).scores == evaluate(path, 2).scores


def test_zoos_evaluations_are_greedy_on_minigrid(train, monkeypatch):
    pytest.importorskip("minigrid")
    seen = []
    monkeypatch.setattr(EvalCallback, "_on_step", lambda self: seen.append(self.deterministic) or True)
    monkeypatch.setattr("sb3_banana.zoo.manager.print_summary", lambda *_: None)
    train("-n", 8, *SMALL, env="MiniGrid-Empty-5x5-v0")
    assert set(seen) == {True}


def test_an_atari_action_lasts_four_frames():
    pytest.importorskip("ale_py")
    env = make_env(make_model("ALE/Pong-v5", buffer_size=100, n_envs=1).learn(8))
    env.reset(seed=0)
    before = env.unwrapped.ale.getEpisodeFrameNumber()
    env.step(0)
    assert env.unwrapped.ale.getEpisodeFrameNumber() - before == 4


def test_minatars_tiny_frames_of_floats_make_a_video(tmp_path):
    pytest.importorskip("minatar")
    record_video(lambda observation: 0, tmp_path / "a.gif", env_id="MinAtar/Breakout-v1", steps=3)
    picture = np.array(Image.open(tmp_path / "a.gif").convert("RGB"))
    assert picture.shape == (400, 400, 3) and len(np.unique(picture.reshape(-1, 3), axis=0)) >= 3


def test_train_works_on_demonstrations_before_any_learn():
    model, state = DoubleDQN("MlpPolicy", gym.make("CartPole-v1"), fused=False), np.zeros((1, 4))
    model.replay_buffer.add(state, state, np.array([0]), np.array([1.0]), np.array([True]), [{}])
    model.train(2, batch_size=1)
    assert model._n_updates == 2


def test_a_checkpoint_that_cannot_be_written_does_not_stop_training(train, monkeypatch):
    def locked(partial, target):
        if target.name == "latest.zip":
            raise PermissionError(13, "another program has it open")
        partial.replace(target)

    monkeypatch.setattr(saving, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr("sb3_banana.files._replace", locked)
    with pytest.warns(UserWarning, match=r"latest\.zip.*Training goes on"):
        assert DoubleDQN.load(train("-n", 4, "--eval-freq", -1, *SMALL)).num_timesteps == 4


def test_a_python_file_of_settings_may_give_the_class_itself(train, user_module):
    entry = "dict(policy='MlpPolicy', n_timesteps=4, algorithm_class=Contrary, normalize=True, gamma='auto')"
    user_module(f"from tests.storage.tasks import Contrary\nhyperparams = {{'CartPole-v1': {entry}}}")
    path = train("-conf", "mine.py", "--eval-freq", -1, env="CartPole-v1")
    assert RunFolder(path.parent).config["algorithm_class"] == "tests.storage.tasks.Contrary"
    continued = train("-i", path, "--eval-freq", -1, env="CartPole-v1")
    assert type(DoubleDQN.load(continued)).__name__ == "Contrary" and "gamma" in read_settings(continued)["_automatic"]


def test_a_linear_schedule_stops_at_0(train):
    assert DoubleDQN.load(train(*QUICK, "learning_rate:'lin_0.1'")).lr_schedule(-0.5) == 0


def test_the_commands_that_a_run_prints_have_the_flags_that_it_needs(train, user_module, capsys):
    assert flags_to_play(RunFolder(train(*QUICK).parent)) == []
    user_module("import gymnasium as gym\nclass Same(gym.Wrapper): pass")
    options = ("--gym-packages", "tests.storage.tasks", "--env-kwargs", "api_key:'VALUE'")
    train(*options, *QUICK, "env_wrapper:'mine.Same'", env="Echo-v0")
    command = capsys.readouterr().out.rpartition("-m sb3_banana evaluate ")[2].splitlines()[0].split()
    del sys.modules["mine"]
    assert command[1:] == ["--trust", "--env-kwargs", "api_key:VALUE"]
    assert cli("evaluate", *command, "-n", 1).exit_code == 0
