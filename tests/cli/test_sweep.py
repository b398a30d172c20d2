import os
import signal
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import pytest
from filelock import FileLock

from sb3_banana.agents.run_folder import SweepFolder
from sb3_banana.analysis.runs import find_runs, read_run
from sb3_banana.cli.sweep import parse_seeds
from sb3_banana.zoo import sweep as zoo_sweep
from tests.analysis.samples import cli, small_model, write_run
from tests.systems import needs_signals
from tests.unity.stand_ins import eventually, make_player


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(zoo_sweep, "_POLL_SECONDS", 0.02)


@pytest.fixture
def quick_zoo(monkeypatch):
    """In place of Zoo, which takes seconds to start: write a run at once, then run the seed's entry of ``endings``."""
    popen = subprocess.Popen

    def start(command, **options):
        seed, logs = int(command[-2]), Path(command[-1].removeprefix("--log-folder="))
        ending = start.endings.get(seed, "")
        if "refused" not in ending:
            args = {"env_kwargs": {"backend": "simulator"} if "backend:'simulator'" in command else None}
            run = write_run(logs / "ddqn" / "Banana-v0_1", [seed], seed, backend="simulator", args=args)
            small_model().save(run / "Banana-v0")
        start.commands[seed] = command
        start.processes[seed] = popen([sys.executable, "-S", "-c", ending], **options)
        return start.processes[seed]

    start.endings, start.commands, start.processes = {}, {}, {}
    monkeypatch.setattr(zoo_sweep, "Popen", start)
    return start


@pytest.mark.parametrize(
    ("text", "seeds"), [("0", [0]), ("1-3,7", [1, 2, 3, 7]), ("2, 1 - 3,", [2, 1, 3]), ("4 5", [4, 5])]
)
def test_seeds_are_read_as_people_type_them(text, seeds):
    assert parse_seeds(text) == seeds


def test_zoo_trains_each_seed_with_the_options_given_and_only_once():
    command = ["sweep", "--seeds", "3-4", "-n", 600, "-f", "my logs", "-conf", "dqn-published.yml", "--eval-freq", -1]
    command += ["-params", "target_rule:'double'", "fused:False"]
    assert cli(*command).exit_code == 0
    runs = [read_run(path) for path in find_runs("my logs")]
    assert [(run.seed, len(run.scores)) for run in runs] == [(3, 2), (4, 2)]
    assert (runs[0].settings["target_rule"], runs[0].settings["learning_starts"]) == ("double", 4000)
    before = {path: path.stat().st_mtime_ns for path in Path().glob("*/seed*/**/*")}
    assert "Skipping finished seeds: 3, 4" in cli(*command).stdout
    assert {path: path.stat().st_mtime_ns for path in Path().glob("*/seed*/**/*")} == before


def test_failed_and_interrupted_seeds_run_again_and_their_first_attempts_are_kept(quick_zoo):
    quick_zoo.endings.update({2: "raise ValueError('diverged')", 3: "raise SystemExit(130)"})
    result = cli("sweep", "--seeds", "1-4", "-j", 1)
    assert result.exit_code == 1 and "did not finish: 2, 3" in result.stderr
    assert "Seed 2 failed: ValueError: diverged" in result.stdout
    assert "Seed 3 failed: it was interrupted" in result.stdout
    quick_zoo.endings.clear()
    quick_zoo.processes.clear()
    assert cli("sweep", "--seeds", "1-5").exit_code == 0
    assert sorted(quick_zoo.processes) == [2, 3, 5]
    assert [read_run(path).seed for path in find_runs("logs")] == [1, 2, 3, 4, 5]
    assert len(list(Path("logs/sweep/.unfinished").rglob("*.zip"))) == 2


def test_a_setting_that_zoo_refuses_is_tried_once_and_can_be_corrected(quick_zoo):
    quick_zoo.endings[1] = "raise ValueError('refused')"
    assert cli("sweep", "-j", 1, "-params", "tau:2").exit_code == 1
    assert list(quick_zoo.processes) == [1]
    quick_zoo.endings.clear()
    assert cli("sweep", "--seeds", 1, "-params", "tau:0.2").exit_code == 0


def test_a_folder_holds_one_setting(quick_zoo):
    conf = Path("mine.yml")
    conf.write_text("Banana-v0:\n  tau: 0.1\n")
    assert cli("sweep", "--seeds", 1, "-conf", conf).exit_code == 0
    assert "another setting: the arguments" in cli("sweep", "-conf", conf, "-n", 5).stderr
    conf.write_bytes(b"\xef\xbb\xbf# only a comment\r\nBanana-v0:\r\n\r\n  tau: 0.1\r\n")
    assert cli("sweep", "--seeds", 1, "-conf", conf).exit_code == 0
    conf.write_text("Banana-v0:\n  tau: 0.2\n")
    assert "another setting: the conf" in cli("sweep", "-conf", conf).stderr


def test_a_sweep_is_refused_once_the_users_class_has_been_edited():
    source = "from sb3_banana import DoubleDQN\nclass Mine(DoubleDQN):\n    scale = 1\n"
    Path("variant.py").write_text(source)
    command = ["sweep", "--seeds", 1, "-n", 4, "--eval-freq", -1, "-params", "algorithm_class:'variant.Mine'"]
    assert cli(*command).exit_code == 0
    Path("variant.py").write_text("# Only a comment is new.\n" + source)
    assert cli(*command).exit_code == 0
    Path("variant.py").write_text(source.replace("1", "2"))
    assert "variant.py has been edited" in cli(*command, "--seeds", "1-2").stderr


def test_the_record_of_a_sweep_holds_no_password_and_still_matches(quick_zoo):
    flags = ["--storage", "postgresql://me:hunter2@db/study", "--env-kwargs", "api_key:'hunter2'"]
    assert cli("sweep", "--seeds", 1, *flags).exit_code == cli("sweep", "--seeds", 2, *flags).exit_code == 0
    assert "hunter2" not in Path("logs/sweep/sweep.json").read_text() and flags[1] in quick_zoo.commands[2]


def test_a_sweep_keeps_its_settings_when_the_default_yaml_is_retuned(quick_zoo, tmp_path, monkeypatch):
    monkeypatch.setattr(zoo_sweep.config, "PRESETS", tmp_path)
    Path("ddqn.yml").write_text("Banana-v0:\n  tau: 0.1\n")
    assert cli("sweep", "--seeds", 1).exit_code == 0
    Path("ddqn.yml").write_text("Banana-v0:\n  tau: 0.2\n")
    assert "keeps its earlier settings" in cli("sweep", "--seeds", 2).stdout
    command = quick_zoo.commands[2]
    assert zoo_sweep.config.read_entry(command[command.index("-conf") + 1], "Banana-v0")[1] == {"tau": 0.1}


def test_a_folder_holds_one_back_end(quick_zoo, tmp_path, monkeypatch):
    pinned = ["sweep", "-f", "pinned", "--env-kwargs", "backend:'simulator'"]
    assert cli("sweep", "--seeds", 1).exit_code == cli(*pinned, "--seeds", 1).exit_code == 0
    monkeypatch.setenv("SB3_BANANA_EXECUTABLE", str(make_player(tmp_path)))
    assert "back end simulator, and these would run on api4" in cli("sweep", "--seeds", 2).stderr
    assert cli(*pinned, "--seeds", 2).exit_code == 0


@pytest.mark.parametrize("algo", ["dqn", "qrdqn"])
def test_a_run_that_is_all_zoos_needs_no_preset(quick_zoo, algo):
    assert cli("sweep", "--seeds", 1, "--algo", algo, "--env", "CartPole-v1").exit_code == 0


def test_an_atari_game_is_held_to_the_atari_entry(quick_zoo, monkeypatch):
    monkeypatch.setitem(gym.registry, "Game-v0", gym.envs.registration.EnvSpec("Game-v0", "ale_py.env:AtariEnv"))
    monkeypatch.setattr("sb3_banana.suites.NEEDS", {})
    for tau, exit_code in ((0.1, 0), (0.2, 1)):
        Path("mine.yml").write_text(f"atari:\n  tau: {tau}\n")
        assert cli("sweep", "--seeds", 1, "--env", "Game-v0", "-conf", "mine.yml").exit_code == exit_code


def test_a_value_may_be_joined_to_a_short_flag(quick_zoo):
    assert "1 at a time, in here" in cli("sweep", "--seeds", "1-2", "-j1", "-f=here").stdout


def test_a_flag_of_the_sweep_counts_however_zoo_would_let_it_be_written(quick_zoo):
    Path("my.yml").write_text("Banana-v0:\n  tau: 0.1\n")
    result = cli("sweep", "--seeds=1-2", "--conf", "my.yml", "--al", "dqn", "--job", 1, "--", "-n", 5, "-felsewhere")
    assert "1 at a time, in elsewhere" in result.stdout
    assert " ".join(quick_zoo.commands[2][6:-3]) == "--algo dqn --env Banana-v0 --num-threads 1 -conf my.yml -n 5"
    assert "Usage:" in cli("sweep", "-n", 5, "--help").stdout


@pytest.mark.parametrize("option", ["-tb boards", "--tensorboard=boards"])
def test_each_seed_has_its_own_tensorboard_folder(quick_zoo, option):
    assert cli("sweep", "--seeds", 7, *option.split(), "-tags", "a").exit_code == 0
    assert quick_zoo.commands[7][-4] == f"--tensorboard-log={Path('boards/seed7')}"


def sweep_on_a_zoo_that_runs(script):
    Path("rl_zoo3").mkdir()  # found before the real one, which takes seconds to start
    Path("rl_zoo3/__init__.py").touch()
    Path("rl_zoo3/train.py").write_text(script)
    return zoo_sweep.Sweep(SweepFolder(Path()), "ddqn", "Banana-v0", None, [])


def test_a_seed_is_unfinished_after_ctrl_c_although_zoo_ends_as_usual(monkeypatch):
    monkeypatch.setenv("SB3_BANANA_NO_HOOK", "1")
    script = "import contextlib, signal\nwith contextlib.suppress(KeyboardInterrupt): signal.raise_signal(2)"
    setting = sweep_on_a_zoo_that_runs(script)
    assert setting.conclude(1, setting.start(1).wait()) == "it was interrupted"


def test_a_trainer_ends_when_its_sweep_is_killed(monkeypatch):
    setting = sweep_on_a_zoo_that_runs("import time; print('training'); time.sleep(60)")
    sweep = subprocess.Popen([sys.executable, "-S", "-c", "import time; time.sleep(60)"])
    with monkeypatch.context() as patch:
        patch.setenv("SB3_BANANA_NO_HOOK", "1")
        patch.setattr(zoo_sweep.os, "getpid", lambda: sweep.pid)
        trainer = setting.start(1)
    try:
        assert eventually(lambda: "training" in setting.folder.output(1).read_text()) and trainer.poll() is None
        sweep.kill()
        assert trainer.wait(20) == 1
    finally:
        for process in (sweep, trainer):
            process.kill()
            process.wait()


def test_two_sweeps_cannot_share_a_folder():
    Path("busy").mkdir()
    with FileLock("busy/.lock"):
        assert "Another sweep is running" in cli("sweep", "-f", "busy").stderr


@needs_signals
@pytest.mark.parametrize(("number", "exit_code"), [(15, 143), (2, 1)])
def test_a_stopped_sweep_asks_its_seeds_to_end_and_marks_none_finished(quick_zoo, number, exit_code):
    waits = "while not os.path.exists('logs/sweep/seed1/.stop'): time.sleep(0.02)"
    quick_zoo.endings[1] = f"import os, time; time.sleep(0.2); os.kill(os.getppid(), {number})\n{waits}"
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
    try:
        assert cli("sweep", "-j", 1).exit_code == exit_code
    finally:
        signal.signal(signal.SIGINT, previous)
    assert {seed: process.returncode for seed, process in quick_zoo.processes.items()} == {1: 0}
    assert not list(Path().rglob("finished"))


@pytest.mark.parametrize("system", ["nt", os.name])
def test_a_trainer_that_is_asked_to_end_gets_to_save(monkeypatch, system):
    monkeypatch.setenv("SB3_BANANA_NO_HOOK", "1")
    training = "try:\n  print('training')\n  for _ in range(999): time.sleep(0.02)\n"
    saving = f"except KeyboardInterrupt: os.name = {os.name!r}; print('saved')"
    setting = sweep_on_a_zoo_that_runs(f"import os, time\nos.name = {system!r}\n{training}{saving}")
    trainer, output = setting.start(1), setting.folder.output(1)
    assert eventually(lambda: "training" in output.read_text())
    setting.folder.stop_mark(1).touch()
    assert setting.conclude(1, trainer.wait()) == "it was interrupted" and "saved" in output.read_text()
