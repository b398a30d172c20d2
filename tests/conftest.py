import os
import runpy
import sys

import pytest

# Set before the libraries that read them are imported: test workers share the cores, and there is no screen.
os.environ["OMP_NUM_THREADS"] = "1"
os.environ["SDL_VIDEODRIVER"] = "dummy"
os.environ["MPLBACKEND"] = "agg"
os.environ.pop("SB3_BANANA_EXECUTABLE", None)
os.environ.pop("SB3_BANANA_VISUAL_EXECUTABLE", None)


@pytest.fixture
def zoo(tmp_path, monkeypatch):
    """``zoo("train", "--algo", "ddqn", ...)`` runs one of Zoo's scripts in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))  # importing a user's module adds its folder

    def run(script, *arguments):
        monkeypatch.setattr(sys, "argv", [script, *map(str, arguments)])
        monkeypatch.delitem(sys.modules, f"rl_zoo3.{script}", raising=False)
        runpy.run_module(f"rl_zoo3.{script}", run_name="__main__")

    yield run
    for written in tmp_path.glob("*.py"):  # the next test may write another module of the same name
        sys.modules.pop(written.stem, None)
