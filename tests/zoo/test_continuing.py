"""Under ``-i``, the zip's settings and environment options win over the default YAML."""

import shutil
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3 import DQN
from stable_baselines3.common.monitor import load_results

from sb3_banana import DoubleDQN, Rainbow, make_env
from sb3_banana.agents.run_folder import RunFolder
from tests.zoo.conftest import HEAD

UNUSUAL = HEAD + (
    "  tau: 0.5\n  learning_rate: lin_0.01\n  train_freq: 5\n  n_envs: 2\n  frame_stack: 3\n  buffer_size: 500\n"
    "  policy_kwargs: dict(net_arch=[4], activation_fn=nn.Tanh)\n  env_kwargs:\n    wall_friction: false\n"
    "  env_wrapper:\n    - gymnasium.wrappers.ClipReward: {min_reward: 0}\n"
)
QUICK = ("--eval-freq", -1, "-n", 20)


def changes(capsys):
    return [line for line in capsys.readouterr().out.splitlines() if line.startswith("Continuing")]


@pytest.mark.parametrize(("algo", "algorithm"), [("ddqn", DoubleDQN), ("rainbow", Rainbow)])
@pytest.mark.parametrize("is_alone", [False, True], ids=["in its folder", "copied out"])
def test_nothing_changes_without_a_flag(train, zoo, capsys, algo, algorithm, is_alone):
    first = train(*QUICK, "--env-kwargs", "bite_slowdown:False", algo=algo, conf=UNUSUAL)
    second = train(*QUICK, "-i", shutil.copy(first, "alone.zip") if is_alone else first, algo=algo)
    assert changes(capsys) == []
    model = algorithm.load(second)
    assert (model.tau, model.lr_schedule(0.5), model.train_freq.frequency, model.n_envs) == (0.5, 0.005, 5, 2)
    assert (model.num_timesteps, model.frame_stack, model.wrapper_names) == (40, 3, ["ClipReward"])
    assert model.env_kwargs == {"wall_friction": False, "bite_slowdown": False}
    config = RunFolder(second.parent).config
    assert config["tau"] == 0.5 and (is_alone or config == RunFolder(first.parent).config)
    zoo("enjoy", "--algo", algo, "--env", "Banana-v0", "-f", "logs", "-n", 1, "--no-render")


def test_a_setting_that_is_newer_than_the_zip_is_obeyed_and_logged(train, capsys):
    old = Path(__file__).parents[1] / "formats/1/imported.zip"
    assert DoubleDQN.load(train(*QUICK, "-i", old, "-params", "gap_penalty:0.5")).gap_penalty == 0.5
    assert "Continuing with a setting that the zip does not hold: gap_penalty is 0.5" in changes(capsys)


def test_flags_and_a_named_file_change_what_they_name_and_the_log_says_so(train, capsys):
    first = train(*QUICK, conf=UNUSUAL)
    conf = HEAD + "  gamma: 0.5\n  n_envs: 1\n  policy_kwargs:\n    net_arch: [8]\n"
    second = train(*QUICK, "-i", first, "-params", "tau:0.25", "--env-kwargs", "bite_slowdown:False", conf=conf)
    model = DoubleDQN.load(second)
    assert (model.tau, model.gamma, model.n_envs, model.buffer_size) == (0.25, 0.5, 1, 500)
    assert [line.removeprefix("Continuing with ").removeprefix("a changed setting: ") for line in changes(capsys)] == [
        "the saved policy_kwargs, not {'net_arch': [8]}: a trained network cannot change.",
        "n_envs was 2, and is now 1",
        "env_kwargs was {'wall_friction': False}, and is now {'wall_friction': False, 'bite_slowdown': False}",
        "gamma was 0.99, and is now 0.5",
        "tau was 0.5, and is now 0.25",
    ]


@pytest.mark.parametrize("is_alone", [False, True], ids=["in its folder", "copied out"])
def test_normalization_goes_on_from_the_zips_statistics(train, is_alone):
    first = train("--eval-freq", -1, "-n", 600, "-params", "normalize:True", "learning_starts:600")
    second = train("--eval-freq", -1, "-n", 4, "-i", shutil.copy(first, "alone.zip") if is_alone else first)
    before, after = (DoubleDQN.load(path).normalization["statistics"][""] for path in (first, second))
    assert before != after and np.allclose(before["mean"], after["mean"], atol=0.1)
    assert np.allclose(before["var"], after["var"], rtol=0.05, atol=0.01)
    with pytest.raises(ValueError, match="normalize cannot change"):
        train("-i", second, "-params", "normalize:False")


@pytest.mark.parametrize(("start", "epsilon"), [(None, 0.5), (0.3, 0.3), (1.0, 1.0)])
def test_params_can_set_epsilon_anew(train, start, epsilon):
    first = train("--eval-freq", -1, "-n", 300, "-params", "exploration_decay:0.5", "learning_starts:300")
    flags = ["-params", f"exploration_initial_eps:{start}"] if start else []
    assert DoubleDQN.load(train(*QUICK, "-i", first, *flags)).exploration_rate == epsilon


def test_frames_that_a_vec_env_wrapper_stacks_are_not_stacked_twice(train):
    conf = HEAD + "  vec_env_wrapper:\n    - stable_baselines3.common.vec_env.VecFrameStack: {n_stack: 2}\n"
    assert DoubleDQN.load(train(*QUICK, "-i", train(*QUICK, conf=conf))).observation_space.shape == (74,)


def test_a_model_from_python_goes_on_and_the_log_names_the_wrapper_that_zoo_cannot_rebuild(train, capsys):
    env = gym.wrappers.ClipReward(gym.make("Banana-v0", wall_friction=False), 0, 1)
    DoubleDQN("MlpPolicy", env, learning_rate=lambda _: 0.25).learn(4).save("mine.zip")
    model = DoubleDQN.load(train(*QUICK, "-i", "mine.zip"))
    assert (model.lr_schedule(1), model.env_kwargs) == (0.25, {"wall_friction": False})
    assert changes(capsys) == ["Continuing with a changed setting: wrapper_names was ['ClipReward'], and is now []"]


def test_the_back_end_that_the_run_chose_is_kept(train, monkeypatch):
    first = train(*QUICK, "--env-kwargs", "backend:'simulator'")
    monkeypatch.setenv("SB3_BANANA_EXECUTABLE", "no such player")
    assert RunFolder(train(*QUICK, "-i", first).parent).args["backend"] == "simulator"


def test_a_stock_algorithm_keeps_its_settings_too(train):
    first = train(*QUICK, "-params", "gamma:0.5", "frame_stack:2", algo="dqn")
    second = train(*QUICK, "-i", first, algo="dqn")
    assert DQN.load(second).gamma == 0.5 and make_env(second).observation_space.shape == (74,)


def test_an_imported_agent_keeps_its_network_and_stays_greedy(train):
    model = DoubleDQN.load(train(*QUICK, "-i", Path(__file__).parents[1] / "formats/1/imported.zip"))
    assert model.policy.net_arch == [4] and model.exploration_rate <= 0.01


def test_a_continued_run_carries_on_without_a_dip(train, capsys):
    first = train("-n", 24_000, "--save-replay-buffer", "--eval-freq", -1, env="BananaMemory-v0")
    second = train("-n", 6000, "-i", first, "--eval-freq", -1, env="BananaMemory-v0")
    before, after = DoubleDQN.load(first), DoubleDQN.load(second)
    assert (after.num_timesteps, after._episode_num, after._n_updates) == (30_000, 100, before._n_updates + 1500)
    expected = max(before.exploration_rate * after.exploration_decay**20, after.exploration_final_eps)
    assert after.exploration_rate == pytest.approx(expected)
    score_before, score_after = (load_results(path.parent).r[-20:].mean() for path in (first, second))
    assert score_before > 10 and score_after > score_before - 2
    assert "Refilling" not in capsys.readouterr().out


def test_the_options_of_the_evaluation_environment_are_kept(train):
    path = train(*QUICK, "--eval-env-kwargs", "wall_friction:False")
    for flags in ((), ("--eval-env-kwargs", "bite_slowdown:False")):
        path = train(*QUICK, "-i", path, *flags)
    assert RunFolder(path.parent).args["eval_env_kwargs"] == {"wall_friction": False, "bite_slowdown": False}


def test_a_stock_algorithm_says_that_its_schedules_restart(train, capsys):
    train(*QUICK, "-i", train(*QUICK, algo="dqn"), algo="dqn")
    assert "DQN keeps its weights, but its step count and schedules restart" in capsys.readouterr().out
