from pathlib import Path

import pytest
import torch as th

from tests.analysis.samples import cli, stack, write_run


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    th.save(stack(37, 4).state_dict(), "checkpoint.pth")
    write_run(tmp_path / "run", [1, 2])
    Path("empty").mkdir()


@pytest.mark.parametrize("command", ["plot run -o a.svg", "import checkpoint.pth -o a.zip", "export ddqn -o a.pth"])
def test_only_force_overwrites(command):
    output = Path(command.split()[-1])
    output.write_text("precious")
    result = cli(*command.split())
    assert (result.exit_code, output.read_text()) == (1, "precious") and "--force" in result.stderr
    assert cli(*command.split(), "--force").exit_code == 0 and output.stat().st_size > 500


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("evaluate missing.zip", "not a zip, a checkpoint, a Zoo run folder or a shipped agent"),
        ("evaluate run/0.monitor.csv", "not a state dict"),
        ("evaluate run", "not the folder of a finished Zoo run"),
        ("evaluate ddqn --env CartPole-v1", "does not fit CartPole-v1"),
        ("evaluate ddqn --epsilon nan", "epsilon must be a number at least 0 and at most 1"),
        ("evaluate ddqn --executable missing", "missing"),
        ("plot missing", "No file or folder missing"),
        ("plot empty", "no monitor files"),
        ("plot checkpoint.pth", "not a monitor file"),
        ("plot run -o a.jpg", ".png or .svg or .pdf"),
        ("plot run -o checkpoint.pth/a.png", "not a folder"),
        ("import missing.pth -o a.zip", "No file missing.pth"),
        ("import checkpoint.pth -o a.zip --activation swish", "one of 'relu'"),
        ("import checkpoint.pth -o a.zip --reading 2", "from 1 to 1"),
        ("export ddqn -o a.h5", ".onnx or .pth"),
        ("sweep --seeds 5-1", "rising ranges"),
        ("sweep --seeds 0-4000000000", "more than the 10,000"),
        ("sweep --seeds 1 2 3", "--seeds 1,2,3"),
        ("sweep --seed 3", "Give --seeds"),
        ("sweep -optimize", "one setting"),
        ("sweep --optimize", "one setting"),
    ],
)
def test_a_mistake_gets_a_message_and_writes_nothing(command, message):
    before = set(Path().rglob("*"))
    result = cli(*command.split())
    assert result.exit_code == 1 and message in result.stderr
    assert set(Path().rglob("*")) == before
