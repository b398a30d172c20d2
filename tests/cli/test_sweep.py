import signal
import subprocess
import sys
from pathlib import Path

import pytest
from filelock import FileLock

from sb3_banana.analysis.runs import find_runs, read_run
from sb3_banana.cli import _seeds
from sb3_banana.cli.sweep import parse_seeds
from tests.analysis.samples import cli, small_model, write_run


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(_seeds, "_POLL_SECONDS", 0.02)


@pytest.fixture
def quick_zoo(monkeypatch):
    """In place of Zoo, which takes seconds to start: write a run at once, then run the seed's entry of ``endings``."""
    popen = subprocess.Popen

    def start(command, **options):
        seed, logs = int(command[-2]), Path(command[-1].removeprefix("--log-folder="))
        ending = start.endings.get(seed, "")
        if "refused" not in ending:
            model = small_model()
            model.num_timesteps, model._total_timesteps = 5 if "interrupted" in ending else 10, 10
            model.save(write_run(logs / "ddqn" / "Banana-v0_1", [seed], seed) / "Banana-v0")
        start.processes[seed] = popen([sys.executable, "-S", "-c", ending], **options)
        return start.processes[seed]

    start.endings, start.processes = {}, {}
    monkeypatch.setattr(_seeds, "Popen", start)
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
    quick_zoo.endings.update({2: "raise ValueError('diverged')", 3: "'interrupted'"})
    result = cli("sweep", "--seeds", "1-4", "-j", 1)
    assert result.exit_code == 1 and "did not finish: 2, 3" in result.stderr
    assert "Seed 2 failed: ValueError: diverged" in result.stdout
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


def test_two_sweeps_cannot_share_a_folder():
    Path("busy").mkdir()
    with FileLock("busy/.lock"):
        assert "Another sweep is running" in cli("sweep", "-f", "busy").stderr


def test_sigterm_ends_the_seeds_that_are_training(quick_zoo):
    quick_zoo.endings[1] = "import os, time; time.sleep(0.2); os.kill(os.getppid(), 15); time.sleep(60)"
    assert cli("sweep", "-j", 1).exit_code == 143
    assert {seed: process.returncode for seed, process in quick_zoo.processes.items()} == {1: -15}


def test_ctrl_c_leaves_the_seeds_time_to_save_and_marks_none_finished(quick_zoo):
    quick_zoo.endings[1] = "import os, time; time.sleep(0.2); os.kill(os.getppid(), 2); time.sleep(0.3)"
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
    try:
        assert cli("sweep", "-j", 1).exit_code == 1
    finally:
        signal.signal(signal.SIGINT, previous)
    assert {seed: process.returncode for seed, process in quick_zoo.processes.items()} == {1: 0}
    assert not list(Path().rglob("finished"))
