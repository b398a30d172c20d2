"""The course-style project in examples/course. docs/course.md has the runs that solve the task."""

import json
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from sb3_banana.rendering import window
from tests.unity.stand_ins import launches, make_player

PROJECT = Path(__file__).parents[2] / "examples" / "course"


@pytest.fixture
def train(hook, monkeypatch):
    """Runs train.py for one episode, and returns its scores and its weights."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["train.py", *map(str, arguments), "--episodes", "1"])
        runpy.run_path(str(PROJECT / "train.py"), run_name="__main__")
        return np.loadtxt("scores.txt", ndmin=1), torch.load("checkpoint.pth", weights_only=True)

    monkeypatch.syspath_prepend(PROJECT)
    yield run
    for name in ("agent", "model", "train"):
        sys.modules.pop(name, None)


def test_its_first_episode_teaches_it_the_same_on_the_stand_in_as_on_the_simulator(tmp_path, train):
    executable = make_player(tmp_path)
    (scores, weights), (simulated_scores, simulated_weights) = train(executable), train()
    assert launches(executable)[0]["quit"]
    assert scores.tolist() == simulated_scores.tolist()
    torch.testing.assert_close(weights, simulated_weights, rtol=0, atol=0)


def test_it_runs_from_pixels(train, monkeypatch):
    monkeypatch.setattr("agent.BATCH_SIZE", 2)
    scores, weights = train("VisualBanana.app")
    assert (len(scores), weights["layers.0.weight"].shape) == (1, (16, 3, 8, 8))


@pytest.mark.filterwarnings("ignore:FigureCanvasAgg is non-interactive")
def test_its_notebook_runs(train, monkeypatch, capsys):
    def no_display():
        raise window.NoDisplayError

    monkeypatch.setattr(window, "require_display", no_display)
    cells = json.loads((PROJECT / "Navigation.ipynb").read_text(encoding="utf-8"))["cells"]
    code = "\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")
    exec(code.replace("episodes=1000", "episodes=1") + "\nplt.close()", {})
    assert capsys.readouterr().out.splitlines()[-1].startswith("Score: ")
