"""The start-up hook's offer of our client under the name ``unityagents``."""

import os
import subprocess
import sys
from importlib import import_module
from importlib.machinery import PathFinder
from pathlib import Path

import pytest

import sb3_banana.unityagents

STARTUP = Path(__file__).parents[2] / "startup"


@pytest.mark.parametrize("submodule", ["", ".brain", ".environment", ".exception"])
def test_either_name_gives_the_same_module(hook, submodule):
    assert import_module(f"unityagents{submodule}") is sys.modules[f"sb3_banana.unityagents{submodule}"]


@pytest.mark.parametrize("finder_added_later", [False, True], ids=["on the path", "editable install"])
def test_a_real_unityagents_is_never_hidden(hook, tmp_path, monkeypatch, finder_added_later):
    (tmp_path / "site" / "unityagents").mkdir(parents=True)
    (tmp_path / "site" / "unityagents" / "__init__.py").write_text("ORIGINAL = True", encoding="utf-8")

    class EditableFinder:
        def find_spec(self, name, path, target=None):
            return PathFinder.find_spec(name, [str(tmp_path / "site")])

    if finder_added_later:
        (tmp_path / "unityagents").mkdir()  # a mere folder of that name is found first
        monkeypatch.syspath_prepend(tmp_path)
        sys.meta_path.append(EditableFinder())
    else:
        monkeypatch.syspath_prepend(tmp_path / "site")
    assert import_module("unityagents").ORIGINAL


def test_a_leftover_folder_of_that_name_is_not_a_real_one(hook, tmp_path, monkeypatch):
    (tmp_path / "unityagents" / "__pycache__").mkdir(parents=True)
    monkeypatch.syspath_prepend(tmp_path)
    assert import_module("unityagents") is sb3_banana.unityagents


@pytest.mark.parametrize("name", ["unityagents", "rl_zoo3"])
def test_a_finder_without_find_spec_is_passed_over(hook, monkeypatch, name):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "meta_path", [sys.meta_path[0], object(), PathFinder])
        assert sys.meta_path[0].find_spec(name).name == name


def test_plain_python_runs_the_courses_first_lines_with_one_notice_and_without_torch():
    script = (
        "from unityagents import UnityEnvironment; import logging, sys\n"
        "env = UnityEnvironment(file_name='...'); env.reset(); env.step(0); logging.info('Episode 1')\n"
        "print(env.brain_names, {'torch', 'grpc', 'pygame'} & {*sys.modules})"
    )
    # The installed .pth file then imports this checkout's hook, and not a copy from the day of the install.
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, (STARTUP, STARTUP.parent)))}
    result = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert result.stderr.splitlines() == [
        "WARNING:unityagents:Running sb3-banana's simulator of Banana, because there is no Unity player at '...'.",
        "INFO:root:Episode 1",  # as with the original, which switches this level on
    ]
    assert result.stdout == "['BananaBrain'] set()\n"
