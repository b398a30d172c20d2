"""run.py, which sets up the virtual environment, and the Makefile that calls it."""

import os
import shlex
import shutil
import site
import subprocess
import sys
from pathlib import Path

import pytest

import run

ROOT = Path(__file__).parents[1]


def lay_out(folder, *files):
    for name in files:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("content")
    return folder


class Commands(list):
    """Stands in for ``subprocess.call``: notes what follows ``python -m``, and fails for the module ``failing``."""

    failing = None

    def __call__(self, command, **_):
        self.append(" ".join(command[2:]))
        return 3 if command[2] == self.failing else 0


@pytest.fixture
def commands(tmp_path, monkeypatch):
    """The commands that run.py starts, in a checkout whose environments work and are empty."""
    files = ["pyproject.toml", "constraints.txt", "startup/hook.py", "tests/unity/peer-requirements.txt"]
    monkeypatch.setattr(run, "ROOT", lay_out(tmp_path / "Álvaro's", *files, f".venv/{run.PEER}/pyvenv.cfg"))
    monkeypatch.setattr(run, "works", lambda folder: True)
    monkeypatch.setattr(run, "hand_over", commands := Commands())
    monkeypatch.setattr(subprocess, "call", commands)
    monkeypatch.setenv("UNITYAGENTS_PYTHON", "restored afterwards")
    return commands


def test_a_half_made_environment_is_made_again_and_a_copied_or_moved_one_is_found_out(tmp_path):
    folder = lay_out(tmp_path.resolve() / "café au lait", "pyvenv.cfg", "bin/python", ".installed")
    run.make_venv(folder)
    assert not (folder / ".installed").exists()
    lay_out(folder, ".installed")
    run.make_venv(folder)
    assert (folder / ".installed").exists()  # it works, so it is kept

    copy = shutil.copytree(folder, folder.with_name("café"), symlinks=True)
    assert not run.works(copy) and run.is_disposable(copy)
    assert not run.works(folder.rename(folder.with_name("moved")))


@pytest.mark.parametrize(
    "files", [["thesis.tex"], ["bin/tool", "lib/library.so"], ["pyvenv.cfg", "thesis.tex"], ["pyvenv.cfg", ".git/HEAD"]]
)
def test_a_folder_with_other_files_is_never_emptied(tmp_path, files):
    lay_out(tmp_path, *files)
    for target in (tmp_path, tmp_path / files[-1]):
        with pytest.raises(SystemExit, match="left alone"):
            run.make_venv(target)
    assert all((tmp_path / name).read_text() == "content" for name in files)


def test_a_missing_folder_and_the_empty_folders_that_venv_begins_with_may_be_used(tmp_path):
    assert run.is_disposable(tmp_path / "new")
    (tmp_path / "lib" / "site-packages").mkdir(parents=True)
    assert run.is_disposable(tmp_path)


def test_flags_reach_pip_and_zoo(commands):
    assert run.main(["--pip-args=--no-cache-dir --retries 1", "train", "--seed", "1", "--help"]) == 0
    assert commands == [
        "pip install --no-cache-dir --retries 1 -c constraints.txt -e .",
        "rl_zoo3.train --algo ddqn --env Banana-v0 --seed 1 --help",
    ]


def test_pip_runs_again_only_after_a_failure_an_edit_or_for_a_new_extra(commands):
    def installs(*extras):
        commands.clear()
        run.main(["install", *extras])
        return [command.split()[-1] for command in commands]

    assert (installs(), installs()) == (["."], [])
    assert (installs("onnx", "box2d"), installs("onnx"), installs()) == ([".[onnx,box2d]"], [], [])
    (run.ROOT / "startup" / "hook.py").write_text("edited")
    assert installs() == ["."]
    commands.failing = "pip"
    with pytest.raises(SystemExit, match="pip failed"):
        installs("atari")
    commands.failing = None
    assert installs() == ["."]


def test_the_lowest_versions_are_those_of_pyproject_and_get_a_folder_of_their_own(commands):
    shutil.copy(ROOT / "pyproject.toml", run.ROOT)
    (run.ROOT / ".venv-lowest").mkdir()
    run.main(["--lowest", "install"])
    assert {"optuna==4.0", "gymnasium==1.1", "rl_zoo3==2.9.2", "imageio-ffmpeg==0.5"} < set(commands[0].split())
    assert "constraints.txt" not in commands[0] and "onnx" not in commands[0]
    run.main(["--venv", str(run.ROOT / ".venv-lowest"), "install"])
    assert "-c constraints.txt" in commands[1]


def test_windows_python_finds_a_checkout_whose_path_has_an_accent(commands, monkeypatch):
    packages = lay_out(run.ROOT / ".venv/Lib/site-packages", "_editable_impl_sb3_banana.pth")
    run.main(["install"])
    monkeypatch.setattr(sys, "path", [])
    site.addsitedir(packages)
    assert sys.path[-1] == str(run.ROOT)
    assert (packages / "_editable_impl_sb3_banana.pth").read_bytes().isascii()


@pytest.mark.parametrize(("failing", "code", "last"), [(None, 0, "-k x"), ("mypy", 3, "mypy"), ("pytest", 3, "-k x")])
def test_the_checks_stop_at_the_first_failure_and_report_it(commands, failing, code, last):
    commands.failing = failing
    assert run.main(["test", "-k", "x"]) == code
    assert [command.split()[0] for command in commands[:5]] == ["pip", "pip", "ruff", "ruff", "mypy"]
    assert commands[-1].endswith(last)
    assert Path(os.environ["UNITYAGENTS_PYTHON"]).parents[1].name == run.PEER


def test_ctrl_c_is_left_to_the_command_that_was_handed_over():
    child = "import sys, time; time.sleep(0.5); print('saved'); sys.exit(7)"
    # On Windows a parent stays to wait, and Ctrl-C reaches it too. Elsewhere the command has taken its place.
    interrupt = "threading.Timer(0.1, signal.raise_signal, [signal.SIGINT]).start(); run.WINDOWS = True"
    hand_over = f"sys.exit(run.hand_over([sys.executable, '-c', {child!r}]))"
    for before in ("pass", interrupt):
        script = f"import run, signal, sys, threading; {before}; {hand_over}"
        result = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True)
        assert (result.returncode, result.stdout, result.stderr) == (7, "saved\n", "")


@pytest.mark.skipif(not shutil.which("make"), reason="needs make")
@pytest.mark.parametrize("target", ["train", "test"])
def test_make_passes_its_variables_on(target):
    variables = ["PYTHON=py", "VENV=my env", "PIP_ARGS=--retries 1", "ARGS=--seed 1"]
    plan = subprocess.check_output(["make", "-s", "--dry-run", target, *variables], cwd=ROOT, text=True)
    assert shlex.split(plan) == ["py", "run.py", "--venv=my env", "--pip-args=--retries 1", target, "--seed", "1"]
