"""Under ``-i``, the zip's settings and environment options win over the default YAML."""

import json
import pickle
import shutil
from pathlib import Path
from zipfile import ZipFile

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3 import DQN
from stable_baselines3.common.monitor import load_results

from sb3_banana import DoubleDQN, Rainbow, make_env
from sb3_banana.agents.run_folder import RunFolder
from tests.ddqn.toys import Scripted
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
    assert (model.num_timesteps, model.frame_stack, model.env_record.layers[0].short_name) == (40, 3, "ClipReward")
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
        train("-i", "alone.zip" if is_alone else second, "-params", "normalize:False")


@pytest.mark.parametrize(("start", "epsilon"), [(None, 0.5), (0.3, 0.3), (1.0, 1.0)])
def test_params_can_set_epsilon_anew(train, start, epsilon):
    first = train("--eval-freq", -1, "-n", 300, "-params", "exploration_decay:0.5", "learning_starts:300")
    flags = ["-params", f"exploration_initial_eps:{start}"] if start else []
    assert DoubleDQN.load(train(*QUICK, "-i", first, *flags)).exploration_rate == epsilon


def test_frames_that_a_vec_env_wrapper_stacks_are_not_stacked_twice(train):
    conf = HEAD + "  vec_env_wrapper:\n    - stable_baselines3.common.vec_env.VecFrameStack: {n_stack: 2}\n"
    assert DoubleDQN.load(train(*QUICK, "-i", train(*QUICK, conf=conf))).observation_space.shape == (74,)


def test_a_model_from_python_goes_on_once_its_wrapper_is_named(train):
    env = gym.wrappers.ClipReward(gym.make("Banana-v0", wall_friction=False), 0, 1)
    DoubleDQN("MlpPolicy", env, learning_rate=lambda _: 0.25).learn(4).save("mine.zip")
    with pytest.raises(ValueError, match=r"trained behind \S+ClipReward. Name that with -params env_wrapper"):
        train(*QUICK, "-i", "mine.zip")
    wrapper = "env_wrapper:{'gymnasium.wrappers.ClipReward': dict(min_reward=0, max_reward=1)}"
    model = DoubleDQN.load(train(*QUICK, "-i", "mine.zip", "-params", wrapper))
    assert (model.lr_schedule(1), model.env_kwargs) == (0.25, {"wall_friction": False})
    assert model.env_record.layers[0].short_name == "ClipReward"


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


def test_tensorboard_goes_into_a_new_folder_and_never_into_another_runs(train):
    first = train(*QUICK, "-tb", "boards")
    train(*QUICK, "-tb", "boards")
    train(*QUICK, "-tb", "boards", "-i", first)
    files = {folder.name: len(list(folder.iterdir())) for folder in Path("boards/Banana-v0").iterdir()}
    assert files == {"DoubleDQN_1": 1, "DoubleDQN_2": 1, "DoubleDQN_3": 1}


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        (["replay_buffer_kwargs:dict(handle_timeout_termination=True)"], "handle_timeout_termination=False"),
        (["optimize_memory_usage:True"], "optimize_memory_usage=False"),
        (["noisy_sigma:0.1"], "noisy_sigma must be 0.5"),
        (["policy_kwargs:dict(net_arch=[4])"], "cannot change under -i"),
    ],
)
def test_what_the_saved_buffer_or_network_cannot_follow_is_refused(train, changed, message):
    settings = ["n_steps:1", "prioritized:False", "noisy:True", "noisy_sigma:0.5", "buffer_size:100"]
    settings += ["replay_buffer_kwargs:dict(handle_timeout_termination=False)"]
    first = train(*QUICK, "--save-replay-buffer", "-params", *settings, algo="rainbow", conf=HEAD)
    with pytest.raises(ValueError, match=message):
        train(*QUICK, "-i", first, "-params", *changed, algo="rainbow")


def test_beta_rises_from_a_new_priority_beta(train):
    second = train(
        "--eval-freq",
        -1,
        "-n",
        5,
        "-i",
        train(*QUICK, algo="rainbow", conf=HEAD),
        "-params",
        "priority_beta:0.2",
        algo="rainbow",
    )
    assert Rainbow.load(second)._current_beta() == pytest.approx(0.2 + 0.8 * 8 / 20)  # a rollout has four steps


def statistics_of(path):
    return pickle.loads(RunFolder(path.parent).statistics.read_bytes())


def test_rewards_are_scaled_with_a_new_gamma_and_otherwise_with_the_saved_one(train):
    first = train(*QUICK, conf=HEAD + "  normalize: {gamma: 0.9}\n")
    assert statistics_of(train(*QUICK, "-i", first)).gamma == 0.9
    assert statistics_of(train(*QUICK, "-i", first, "-params", "gamma:0.5")).gamma == 0.5


def test_observations_that_a_vec_env_wrapper_normalizes_are_not_normalized_twice(train):
    first = train(*QUICK, conf=HEAD + "  vec_env_wrapper: stable_baselines3.common.vec_env.VecNormalize\n")
    second = train(*QUICK, "-n", 4, "-i", first)
    assert [layer.short_name for layer in DoubleDQN.load(second).env_record.layers] == ["VecNormalize"]
    assert statistics_of(second).obs_rms.count == pytest.approx(statistics_of(first).obs_rms.count + 5)


class Errand(Scripted):
    """Pays only if its options have the types that they were given."""

    def __init__(self, goal=None, pay=None):
        super().__init__(length=2, scores=[pay[1] if goal == (0, 3) else 0.0])


@pytest.mark.parametrize("is_alone", [False, True], ids=["in its folder", "copied out"])
def test_options_come_back_equal(train, scripted, capsys, is_alone):
    scripted(Errand)
    first = train("-n", 8, "--env-kwargs", "goal:(0,3)", "pay:{0:0,1:7}", env="Scripted-v0")
    assert "Saved agent:    7.00" in capsys.readouterr().out
    second = train(*QUICK, "-i", shutil.copy(first, "alone.zip") if is_alone else first, env="Scripted-v0")
    assert set(load_results(second.parent).r) == {7} and changes(capsys) == []


def test_the_run_folder_wins_over_an_old_zip_whose_options_json_has_altered(train, scripted):
    scripted(Errand)
    first = train(*QUICK, "--env-kwargs", "goal:(0,3)", "pay:{0:0,1:7}", env="Scripted-v0")
    with ZipFile(first) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    altered = json.loads(members["data"]) | {"env_kwargs": {"goal": [0, 3], "pay": {"0": 0, "1": 7}}}
    with ZipFile(first, "w") as archive:
        for name, content in (members | {"data": json.dumps(altered)}).items():
            archive.writestr(name, content)
    assert set(load_results(train(*QUICK, "-i", first, env="Scripted-v0").parent).r) == {7}
