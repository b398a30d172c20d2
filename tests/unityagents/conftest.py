import runpy
import sys
from pathlib import Path

import pytest

from sb3_banana.unityagents import UnityEnvironment
from sb3_banana.unityagents.environment import SIMULATOR_VARIABLE

HOOK = Path(__file__).parents[2] / "startup" / "sb3_banana_hook.py"


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv(SIMULATOR_VARIABLE, raising=False)


@pytest.fixture
def hook(monkeypatch):
    """This checkout's start-up hook in place of the installed one, with ``unityagents`` not imported yet."""

    def forget_client():
        for name in [name for name in sys.modules if name.split(".")[0] == "unityagents"]:
            del sys.modules[name]

    monkeypatch.setattr(sys, "meta_path", [finder for finder in sys.meta_path if "sb3_banana_hook" not in repr(finder)])
    monkeypatch.delenv("SB3_BANANA_NO_HOOK", raising=False)
    runpy.run_path(str(HOOK))
    forget_client()
    yield
    forget_client()


@pytest.fixture
def open_env():
    """``UnityEnvironment``, closed at the end of the test."""
    envs = []

    def make(*arguments, **options):
        envs.append(UnityEnvironment(*arguments, **options))
        return envs[-1]

    yield make
    for env in envs:
        env.close()
