"""Runs the code of docs/extending.md."""

import re
import shlex
import sys
from pathlib import Path

import numpy as np
import pytest
import torch as th

from sb3_banana.agents.models import load_model
from tests.ddqn.test_update import step, table_model

PAGE = (Path(__file__).parents[2] / "docs/extending.md").read_text(encoding="utf-8")
LOSS, NETWORK, BUFFER = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)


def run(code):
    names = {"__name__": "variants"}
    exec(code, names)
    assert names["model"]._n_updates > 50
    return names


def test_the_munchausen_loss_is_the_papers(capsys):
    variant = run(LOSS)["Munchausen"]
    assert re.search(r"```text\n(.*)\n", PAGE)[1] in capsys.readouterr().out
    model = table_model(fused=True)
    model.__class__ = variant
    model.q_net_target.q_net[0].weight.data[1, 0] = -99.5  # action 0 is worse by 0.5 in s, and worth 10 in s'
    assert step(model)[0] == pytest.approx((1 + 0.9 * -0.5 + 0.5 * 10 - 1) ** 2, rel=1e-4)


def test_the_own_network_is_trained_with_the_compiled_optimizer(capsys):
    norm = run(NETWORK)["model"].q_net.q_net[1]
    assert not th.equal(norm.weight, th.ones(128))
    assert re.search(
        r"torch for acting and sampling and the loss \([^)]*\), fused for the rest", capsys.readouterr().out
    )


def test_the_own_buffer_is_sampled_for_the_compiled_loss(capsys):
    model = run(BUFFER)["model"]
    np.testing.assert_array_equal(model._sample(8).observations[0], model.replay_buffer.observations[299, 0])
    assert re.search(r"torch for storing and sampling \([^)]*\), fused for the rest", capsys.readouterr().out)


def test_zoo_trains_the_variant_and_it_loads_as_itself(zoo, monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.delitem(sys.modules, "variants", raising=False)
    Path("variants.py").write_text(LOSS.partition("model =")[0], encoding="utf-8")
    command = re.search(r"python -m rl_zoo3.train (.*)", PAGE)[1]
    zoo("train", *shlex.split(command), "-n", 100, "--eval-freq", -1)
    assert type(load_model("logs/ddqn/Banana-v0_1")).__name__ == "Munchausen"
