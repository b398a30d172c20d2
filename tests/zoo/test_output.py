"""What a run under Zoo prints."""

import os
import re
import shlex
import signal
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from sb3_banana import DoubleDQN, evaluate, make_model
from sb3_banana.analysis.runs import read_run
from sb3_banana.zoo import summary
from tests.analysis.samples import cli
from tests.ddqn.toys import Scripted

CONF = "Scripted-v0:\n  policy: MlpPolicy\n  n_timesteps: 880\n  learning_starts: 880\n"
TABLE = "| rollout/"


@pytest.fixture
def output(train, scripted, capsys):
    """What 220 episodes of 4 steps print. Their scores are 0, and 26 from episode 71 on."""
    scripted(lambda: Scripted(4, [0.0] * 70 + [26.0]))

    def run(*arguments, **options):
        train(*arguments, env="Scripted-v0", conf=CONF, **options)
        return capsys.readouterr().out

    return run


def rows(text):
    return dict(
        re.findall(r"^(\w[\w ]*): +(.*)$", text[re.search("^(Finished|Stopped) at", text, re.M).start() :], re.M)
    )


def arguments_of(command):
    return [word.strip('"') for word in shlex.split(command, posix=os.name != "nt")][1:]


def test_a_pipe_gets_a_line_per_100_episodes_and_the_summary(output):
    text = output("--eval-freq", 400)
    assert [line for line in text.splitlines() if line.startswith(("Step", "Finished", "Eval ", "|"))] == [
        "Step 400 of 880: episode 100, mean of last 100: 7.80, epsilon 0.609",
        "Step 800 of 880: episode 200, mean of last 100: 26.00, epsilon 0.369",
        "Finished at step 880, after 220 episodes.",
    ]
    assert rows(text)["Solved"].startswith("at episode 120 ")
    assert rows(text)["Training score"] == "26.00 (mean of the last 100 episodes)"


def test_a_terminal_gets_a_bar_with_other_lines_above_it(output, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    text = output()
    assert re.search(r"\r100%.*episode 220, mean of last 100: 26.00, epsilon 0.33", text) and "Step 400" not in text
    assert "\rSolved at episode 120" in text


@pytest.mark.parametrize(
    ("flags", "shown"),
    [
        ("--log-interval 50", {TABLE, "Finished"}),
        ("--verbose 2", {TABLE, "Finished"}),
        ("--verbose 0", set()),
        ("--progress", {"Step 400", "Finished", "880/880"}),
    ],
)
def test_flags_choose_what_is_shown(output, flags, shown):
    text = output(*flags.split())
    assert {part for part in (TABLE, "Step 400", "Finished", "880/880") if part in text} == shown


def test_tensorboard_gets_its_points_without_the_tables(output):
    assert TABLE not in output("-tb", "boards")
    events = EventAccumulator(str(next(Path("boards").rglob("events*")))).Reload()
    assert [point.step for point in events.Scalars("rollout/ep_rew_mean")] == list(range(16, 881, 16))


def test_the_summary_scores_the_saved_agent_and_suggests_commands_that_work(train, capsys):
    train("-n", 600, "-f", "my logs")
    found, run = rows(capsys.readouterr().out), Path("my logs/ddqn/Banana-v0_1")
    assert found["Saved agent"] == f"{evaluate(run, 2).mean:.2f} (mean of 2 greedy episodes)"
    assert (found["Back end"], found["Folder"], found["Solved"][:7]) == ("simulator", str(run), "not yet")
    for purpose, more in (("Watch", ["-o", "a.gif", "--steps", 2]), ("Evaluate", ["-n", 1]), ("Plot", [])):
        assert cli(*arguments_of(found[purpose])[2:], *more).exit_code == 0


def test_a_rising_run_gets_its_verdict_and_the_command_that_continues(output, scripted, monkeypatch):
    monkeypatch.setattr(summary, "GREEDY_EPISODES", 10)
    scripted(lambda: Scripted(4, np.linspace(0, 11, 220)))
    found = rows(output())
    assert "still rising, from 6.83 to 9.62: go on with `model.learn(880, " in found["Verdict"]
    assert " -n 880" in found["Continue"]


def test_a_quiet_run_stores_its_score_and_evaluates_often_enough_for_a_curve(output, scripted):
    scripted(lambda: Scripted(4, [7.0]))
    output("--verbose", 0, "-n", 2000, "-params", "learning_starts:1999")
    output("--eval-freq", 25_000, "-n", 1000, "-params", "learning_starts:999")
    assert read_run("logs/ddqn/Scripted-v0_1").saved_score == 7
    assert [np.load(path)["timesteps"].tolist() for path in Path("logs").rglob("evaluations.npz")] == [[1000, 2000]]


@pytest.mark.parametrize(
    ("settings", "steps", "is_terminal", "is_shown"),
    [({}, 101, True, True), ({}, 100, True, False), ({"verbose": 0}, 101, True, False), ({}, 101, False, False)],
)
def test_make_model_shows_a_bar_for_a_long_call(settings, steps, is_terminal, is_shown, capsys, monkeypatch):
    monkeypatch.setattr("sb3_banana.entries.progress.SHORT_CALL", 100)
    monkeypatch.setattr(stdout := sys.stdout, "isatty", lambda: is_terminal)
    make_model(Scripted(4, [7.0]), learning_starts=90, **settings).learn(steps)
    text = capsys.readouterr().out
    assert re.search(r"\r100%.*mean of last 2\d: 7.00", text) if is_shown else text == ""
    assert sys.stdout is stdout


def test_the_greedy_score_is_skipped_on_request_and_where_it_would_be_slow(output, monkeypatch):
    assert "Saved agent" not in rows(output("--eval-freq", -1))
    monkeypatch.setattr(summary, "MOST_SECONDS", 0)
    assert "would be slow" in rows(output())["Saved agent"]


def test_an_agent_without_q_values_is_scored_too(train, capsys):
    train(
        "-n",
        8,
        "--eval-freq",
        8,
        "--eval-episodes",
        1,
        algo="a2c",
        conf="Banana-v0: {policy: MlpPolicy, n_timesteps: 8}",
    )
    found = rows(capsys.readouterr().out)
    assert "mean of 2 greedy episodes" in found["Saved agent"]
    assert [path.name for path in Path("logs").rglob("*.npz")] == ["evaluations.npz"]
    assert cli(*arguments_of(found["Watch"])[2:], "-o", "a.gif", "--steps", 2).exit_code == 0


def test_the_scores_are_the_tasks_own_behind_a_wrapper_that_scales_rewards(train, scripted, user_module, capsys):
    user_module("import gymnasium\nclass Scaled(gymnasium.RewardWrapper):\n    def reward(self, r): return 100 * r")
    sys.path.insert(0, str(Path.cwd()))  # as `python -m` has it
    scripted(lambda: Scripted(2, [2.0]))
    train("-n", 220, env="Scripted-v0", conf=CONF + "  env_wrapper: mine.Scaled\n")
    found = rows(capsys.readouterr().out)
    assert (found["Saved agent"][:5], found["Training score"][:5], found["Solved"][:7]) == ("2.00 ", "2.00 ", "not yet")


def test_after_ctrl_c_the_suggested_command_finishes_the_run(output, scripted, zoo):
    class Interrupted(Scripted):
        def step(self, action):
            if self.episode == 20:
                signal.raise_signal(signal.SIGINT)
            return super().step(action)

    scripted(Interrupted)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
    try:
        found = rows(output("-f", "my logs", "--save-replay-buffer"))
    finally:
        signal.signal(signal.SIGINT, previous)
    assert "Saved agent" not in found
    scripted(Scripted)
    zoo("train", *arguments_of(found["Continue"])[2:])
    run = Path("my logs/ddqn/Scripted-v0_2")
    assert DoubleDQN.load(run / "Scripted-v0.zip").num_timesteps == 880 and (run / "replay_buffer.pkl").exists()


def test_a_task_without_a_threshold_gets_no_solving_mark(output):
    gym.spec("Scripted-v0").reward_threshold = None
    assert "Solved" not in output() and not list(Path().rglob("solved.*"))
