"""What a run leaves in its folder, however it ends."""

import json
import os
import shutil
import signal
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch as th
from stable_baselines3 import DQN

from sb3_banana import DoubleDQN
from sb3_banana.ddqn.finite import NotFiniteError
from sb3_banana.zoo import saving, signals
from tests.ddqn.toys import Scripted
from tests.systems import WINDOWS

RUN = Path("logs/ddqn/Scripted-v0_1")
SMALL = "Scripted-v0:\n  policy: MlpPolicy\n  n_timesteps: 600\n  buffer_size: 1000\n"


@pytest.fixture
def at_step_101(train, scripted):
    """Train on an environment that calls ``event`` in its 101st step."""

    def run(event, *arguments):
        class Eventful(Scripted):
            steps_taken = 0

            def step(self, action):
                self.steps_taken += 1
                if self.steps_taken == 101:
                    event()
                return super().step(action)

        scripted(Eventful)
        return train("--eval-freq", -1, *arguments, env="Scripted-v0", conf=SMALL)

    return run


@pytest.fixture(autouse=True)
def usual_handlers():
    """A test run in the background, or under nohup, starts with signals ignored."""
    previous = {number: signal.signal(number, signal.default_int_handler) for number in signals.STOP_SIGNALS}
    yield
    for number, handler in previous.items():
        assert signal.signal(number, handler) in (signal.default_int_handler, signal.SIG_IGN)


def saved_steps():
    return DoubleDQN.load(RUN / "Scripted-v0.zip").num_timesteps


@pytest.mark.parametrize("stop", [False, True])
def test_the_run_folder_keeps_the_moment_of_solving(train, scripted, stop, capsys):
    scripted(lambda: Scripted(4, [0.0] * 70 + [26.0]))
    final = train("--eval-freq", -1, "-params", f"stop_when_solved:{stop}", env="Scripted-v0", conf=SMALL)
    assert json.loads(final.with_name("solved.json").read_text()) == {"episode": 120, "timesteps": 480}
    assert "Solved at episode 120" in capsys.readouterr().out
    solved, last = DoubleDQN.load(final.with_name("solved.zip")), DoubleDQN.load(final)
    assert (solved.num_timesteps, last.num_timesteps) == (480, 480 if stop else 600)
    assert th.equal(solved.q_net.q_net[0].weight, last.q_net.q_net[0].weight) == stop


def test_evaluations_record_value_estimates(train, scripted):
    scripted(Scripted)
    train("-n", 40, "--eval-freq", 20, env="Scripted-v0", conf=SMALL)
    assert np.load(RUN / "values.npz")["timesteps"].tolist() == [20, 40]


def test_an_envs_failure_saves_the_model_and_is_raised(at_step_101, capsys):
    with pytest.raises(ZeroDivisionError):
        at_step_101(lambda: 1 / 0)
    assert saved_steps() == 100 and "Stopped at step 100" in capsys.readouterr().out


@pytest.mark.parametrize("number", signals.STOP_SIGNALS)
def test_a_signal_saves_the_model_once_although_more_follow(at_step_101, monkeypatch, number):
    save, saves = DoubleDQN.save, []

    def save_under_fire(model, path):
        saves.append(path)
        for further in signals.STOP_SIGNALS:
            signal.raise_signal(further)
        save(model, path)

    monkeypatch.setattr(DoubleDQN, "save", save_under_fire)
    monkeypatch.setattr(signals, "SECONDS_BEFORE_FORCING", float("inf"))
    if number == signal.SIGINT:
        at_step_101(lambda: signal.raise_signal(number))
    else:
        with pytest.raises(SystemExit, match=str(128 + number)):
            at_step_101(lambda: signal.raise_signal(number))
    assert (saved_steps(), len(saves)) == (100, 1)


def test_a_signal_whose_exception_is_swallowed_still_stops_the_run(at_step_101):
    def swallow():
        with pytest.raises(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)

    at_step_101(swallow)
    assert saved_steps() == 101


def test_the_model_is_saved_when_nothing_can_be_printed_any_more(at_step_101, monkeypatch):
    class ClosedTerminal:
        def write(self, text):
            raise OSError(5, "Input/output error")

    def hang_up():
        monkeypatch.setattr("sys.stdout", ClosedTerminal())
        signal.raise_signal(signal.SIGTERM)

    with pytest.raises(SystemExit):
        at_step_101(hang_up)
    assert saved_steps() == 100


def test_a_failure_to_save_is_not_hidden_by_the_signal(at_step_101, monkeypatch):
    monkeypatch.setattr(DoubleDQN, "save", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        at_step_101(lambda: signal.raise_signal(signal.SIGTERM))


def test_an_ignored_signal_stays_ignored(at_step_101):
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    at_step_101(lambda: signal.raise_signal(signal.SIGTERM))
    assert saved_steps() == 600


def test_a_third_signal_forces_the_end(monkeypatch):
    exits = []
    monkeypatch.setattr(os, "_exit", exits.append)
    monkeypatch.setattr(signals, "SECONDS_BEFORE_FORCING", 0)
    with pytest.raises(KeyboardInterrupt), signals.StopSignals():
        for expected in ([], [], [130]):
            signal.raise_signal(signal.SIGINT)
            assert exits == expected


def test_runs_that_start_together_get_a_folder_each(train, monkeypatch):
    monkeypatch.setattr("rl_zoo3.exp_manager.get_latest_run_id", lambda *_: 0)  # each looked before any had begun
    assert [train("-n", 4, "--eval-freq", -1).parent.name for _ in range(2)] == ["Banana-v0_1", "Banana-v0_2"]


@pytest.mark.parametrize(("algo", "algorithm"), [("ddqn", DoubleDQN), ("dqn", DQN)])
def test_a_killed_run_goes_on_from_a_checkpoint_with_its_buffer(train, monkeypatch, algo, algorithm):
    flags = ("--eval-freq", -1, "--save-replay-buffer")
    with monkeypatch.context() as patch:  # a killed run saves nothing at its end
        patch.setattr("sb3_banana.zoo.manager.Manager.save_trained_model", lambda *_: None)
        train(*flags, "-n", 52, "--save-freq", 20, "-params", "buffer_size:100", algo=algo)
    run = Path("logs", algo, "Banana-v0_1")
    assert [path.name for path in run.glob("*.pkl")] == ["replay_buffer.pkl"]
    final = train(*flags, "-n", 8, "-i", run / "rl_model_40_steps.zip", algo=algo)
    model = algorithm.load(final)
    model.load_replay_buffer(final.with_name("replay_buffer.pkl"))
    assert model.replay_buffer.size() == 39 + 8  # SB3 stores a step after its callbacks have run


@pytest.mark.skipif(WINDOWS, reason="Windows cannot delete the monitor file, which is still open")
def test_a_refused_run_leaves_no_folder_and_spares_the_earlier_ones(train):
    first = train("-n", 8)
    with pytest.raises((ValueError, SystemExit), match="gamma"):
        train("-n", 8, "-params", "gamma:2")
    assert list(Path("logs/ddqn").iterdir()) == [first.parent] and first.is_file()


def test_a_killed_run_goes_on_from_the_rolling_checkpoint_which_a_good_end_removes(at_step_101, train, monkeypatch):
    assert saving.CHECKPOINT_SECONDS <= 60
    seconds = iter(range(10**6))  # a second passes whenever the clock is read, which is about once a step
    monkeypatch.setattr(saving, "time", SimpleNamespace(monotonic=lambda: next(seconds)))
    at_step_101(lambda: shutil.copytree(RUN, "killed"), "-n", 104, "-params", "normalize:True")
    assert [path.name for path in Path("killed").glob("*.zip")] == ["latest.zip"]
    assert [path.name for path in RUN.glob("*.zip")] == ["Scripted-v0.zip"]
    saved = DoubleDQN.load("killed/latest.zip")
    assert 100 - saving.CHECKPOINT_SECONDS <= saved.num_timesteps <= 100
    after = DoubleDQN.load(train("--eval-freq", -1, "-n", 8, "-i", "killed/latest.zip", env="Scripted-v0"))
    assert after.num_timesteps == saved.num_timesteps + 8 and after.normalization is not None
    assert after.exploration_rate <= saved.exploration_rate < 1


@pytest.mark.parametrize("part", [0, 1], ids=["observation", "reward"])
def test_a_nan_from_the_environment_leaves_files_that_continue(train, scripted, part):
    class Poisoned(Scripted):
        def step(self, action):
            result = list(super().step(action))
            result[part] *= np.nan if (self.episode, self.steps) == (20, 1) else 1
            return tuple(result)

    flags = ("--eval-freq", -1, "--save-replay-buffer")
    scripted(Poisoned)
    with pytest.raises(NotFiniteError, match="at step 101"):
        train(*flags, env="Scripted-v0", conf=SMALL + "  normalize: true\n")
    scripted(Scripted)
    final = train(*flags, "-n", 40, "-i", RUN / "Scripted-v0.zip", env="Scripted-v0")
    model = DoubleDQN.load(final)
    model.load_replay_buffer(final.with_name("replay_buffer.pkl"))
    assert model.num_timesteps == model.replay_buffer.size() == 140
    assert all(weights.isfinite().all() for weights in model.q_net.parameters())


def test_an_environment_whose_spec_cannot_be_pickled_trains_in_subprocesses(train):
    flags = ("-n", 40, "--eval-freq", -1, "--vec-env", "subproc")
    assert DoubleDQN.load(train(*flags, env="CartPoleNoVel-v1")).num_timesteps >= 40


def test_an_evaluation_ends_on_a_task_without_a_time_limit(train, scripted, monkeypatch):
    monkeypatch.setattr("sb3_banana.zoo.manager.DEFAULT_MAX_STEPS", 30)
    scripted(lambda: Scripted(length=None))
    train("-n", 40, "--eval-freq", 40, "--verbose", 0, env="Scripted-v0", conf=SMALL)
    assert np.load(RUN / "evaluations.npz")["ep_lengths"].tolist() == [[30] * 5]
