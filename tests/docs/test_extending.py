"""The examples of docs/extending.md do what that page says."""

import re
import shlex
import sys
from pathlib import Path
from typing import get_args

import numpy as np
import pytest
import torch as th

from sb3_banana import DoubleDQN, make_model
from sb3_banana.agents.models import load_model
from sb3_banana.ddqn import targets
from tests.ddqn.test_fused import SPACES
from tests.ddqn.test_update import step, table_model
from tests.ddqn.toys import Scripted
from tests.docs.manual import ROOT, blocks

EXTENDING = ROOT / "docs/extending.md"
LOSS, NETWORK, BUFFER, ADVANTAGE = blocks(EXTENDING, "python")


@pytest.fixture
def variants(tmp_path, monkeypatch):
    """The reader's folder, with the Munchausen class in ``variants.py``."""
    monkeypatch.chdir(tmp_path)
    Path("variants.py").write_text(LOSS.partition("model =")[0], encoding="utf-8")
    monkeypatch.syspath_prepend(tmp_path)
    yield
    sys.modules.pop("variants", None)


def run(code, **names):
    exec(code, names)
    return names


def run_variant(code):
    names = run(code, __name__="variants")
    assert names["model"]._n_updates > 50
    return names


def test_the_advantage_variant_learns_what_gap_penalty_learns():
    variant = run(ADVANTAGE, __name__="advantage")["AdvantageDQN"]
    written_out = variant("MlpPolicy", "Banana-v0", seed=0, fused=False).learn(100)
    built_in = DoubleDQN("MlpPolicy", "Banana-v0", seed=0, fused=False, gap_penalty=0.5).learn(100)
    th.testing.assert_close(written_out.q_net.state_dict(), built_in.q_net.state_dict())


def test_the_munchausen_loss_is_the_papers(capsys):
    variant = run_variant(LOSS)["Munchausen"]
    assert blocks(EXTENDING, "text")[0] in capsys.readouterr().out
    model = table_model(fused=False)
    model.__class__ = variant
    model.q_net_target.q_net[0].weight.data[1, 0] = -99.5  # action 0 is worse by 0.5 in s, and worth 10 in s'
    assert step(model)[0] == pytest.approx((1 + 0.9 * -0.5 + 0.5 * 10 - 1) ** 2, rel=1e-4)


@pytest.mark.usefixtures("variants")
def test_munchausen_does_not_inherit_the_gap_penalty_of_the_default_entry():
    def learned(**settings):
        model = make_model(
            "FrozenLake-v1", algorithm_class="variants.Munchausen", seed=0, learning_starts=50, **settings
        )
        return model.learn(100)

    inherited, switched_off = learned(), learned(gap_penalty=0)
    assert inherited.gap_penalty > 0 and inherited._n_updates > 0
    th.testing.assert_close(inherited.q_net.state_dict(), switched_off.q_net.state_dict(), rtol=0, atol=0)


def test_the_own_network_stays_compiled_and_takes_a_dict():
    names = run_variant(NETWORK)
    on_dict = DoubleDQN(names["NormalizedPolicy"], Scripted(observation_space=SPACES["Dict"]), scaling=True).learn(80)
    for model in (names["model"], on_dict):
        assert model._engine.path == "fused"
        assert not th.equal(model.q_net.q_net[1].weight, th.ones(128))


def test_the_added_loss_is_the_absolute_error():
    source = Path(targets.__file__).read_text(encoding="utf-8")
    for hunk in blocks(EXTENDING, "diff")[0].split("@@\n"):
        lines = hunk.splitlines()
        old, new = ("\n".join(line[1:] for line in lines if line[0] != left_out) for left_out in "+-")
        assert source.count(old) == 1
        source = source.replace(old, new)
    edited = run(source)
    assert "absolute" in get_args(edited["Loss"])
    assert edited["td_losses"](th.tensor([[1.0]]), th.tensor([[4.0]]), "absolute", unit=2.0).item() == 6


def test_the_own_buffer_is_sampled_for_the_compiled_loss(capsys):
    model = run_variant(BUFFER)["model"]
    np.testing.assert_array_equal(model._sample(8).observations[0], model.replay_buffer.observations[299, 0])
    assert re.search(r"torch for sampling \([^)]*\), fused for the rest", capsys.readouterr().out)


@pytest.mark.usefixtures("variants")
def test_zoo_trains_the_variant_and_it_loads_as_itself(zoo):
    command = re.search(r"python -m rl_zoo3.train (.*)", blocks(EXTENDING, "bash")[0])[1]
    zoo("train", *shlex.split(command), "-n", 100, "--eval-freq", -1)
    assert type(load_model("logs/ddqn/Banana-v0_1")).__name__ == "Munchausen"
