import subprocess
import sys

import gymnasium as gym
import optuna
import pytest
import yaml
from optuna.storages.journal import JournalFileBackend, JournalStorage

from sb3_banana import DoubleDQN, Rainbow
from sb3_banana.entries.config import PRESETS
from sb3_banana.zoo.search import SAMPLERS, convert


@pytest.mark.parametrize(("algo", "algorithm"), [("ddqn", DoubleDQN), ("rainbow", Rainbow)])
def test_sampled_settings_are_accepted_on_top_of_the_yaml_and_can_be_rebuilt_from_a_trial(algo, algorithm):
    entry = yaml.safe_load((PRESETS / f"{algo}.yml").read_text())["Banana-v0"]
    del entry["n_timesteps"]
    entry |= {
        "exploration_fraction": 0.2,
        "exploration_decay": None,
        "target_update_interval": 50,
    }  # as for other tasks
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(0))
    for _ in range(12):
        trial = study.ask()
        settings = SAMPLERS[algo](trial, 4, 1, {})
        assert convert(trial.params) | {"stop_when_solved": False} == settings
        model = algorithm(env=gym.make("Banana-v0"), **entry | settings | {"buffer_size": 200})
        assert model.target_update_interval is None
        assert model.gamma == 1 - trial.params["one_minus_gamma"]
        if "one_minus_exploration_decay" in trial.params:
            assert model.exploration_initial_eps == 1  # or the sampled decay would have nothing to act on


def test_two_workers_share_a_journal_with_distinct_trials(zoo, tmp_path):
    study = ["--algo", "ddqn", "--env", "Banana-v0", "--study-name", "shared", "--storage", "study.log", "-n", "300"]
    search = ["-optimize", "--n-trials", "2", "--eval-episodes", "1", "--no-optim-plots", "-params", "fused:False"]
    command = [sys.executable, "-m", "rl_zoo3.train", *study, *search]
    workers = [subprocess.Popen([*command, "--seed", seed], stdout=subprocess.DEVNULL) for seed in "12"]
    assert [worker.wait() for worker in workers] == [0, 0]
    trials = optuna.load_study(study_name="shared", storage=JournalStorage(JournalFileBackend("study.log"))).trials
    assert [trial.state.name for trial in trials] == ["COMPLETE"] * 4
    assert len({trial.params["learning_rate"] for trial in trials}) == 4

    zoo("train", *study, "--trial-id", 0, "--eval-freq", -1, "-params", "fused:False")
    assert DoubleDQN.load(next(tmp_path.rglob("Banana-v0.zip"))).tau == trials[0].params["tau"]
