"""Which class a run under Zoo gets, and which device."""

import sys
from pathlib import Path

import pytest
import torch as th
from optuna.storages.journal import JournalFileSymlinkLock

from sb3_banana import DoubleDQN, evaluate
from sb3_banana.entries import builder
from tests.zoo.conftest import HEAD

VARIANT = """
from sb3_banana import DoubleDQN

used = []

class Variant(DoubleDQN):
    def __init__(self, *args, scale=1.0, **kwargs):
        self.scale = scale
        super().__init__(*args, **kwargs)
        used.append("built")

    def _loss(self, *args):
        used.append(self.scale)
        return self.scale * super()._loss(*args)
"""
CONF = HEAD + "  algorithm_class: mine.Variant\n  scale: 0.5\n"


def what_was_used():
    return set(sys.modules.pop("mine").used)


def test_a_users_class_trains_continues_plays_and_is_evaluated(train, zoo, user_module):
    from rl_zoo3 import ALGOS

    user_module(VARIANT)
    first = train(conf=CONF)
    assert what_was_used() == {"built", 0.5} and ALGOS["ddqn"] is DoubleDQN
    second = train("-i", first, "-n", 200)
    assert what_was_used() == {"built", 0.5}
    zoo("enjoy", "--algo", "ddqn", "--env", "Banana-v0", "-f", "logs", "-n", 1, "--no-render")
    assert what_was_used() == {"built"}
    evaluate(second, 1)
    assert "mine" not in sys.modules  # a file's name for a module imports nothing, and playing needs no _loss
    evaluate(second, 1, trust=True)
    assert what_was_used() == {"built"}
    assert type(DoubleDQN.load(train("-i", second, "-n", 4, "-params", "algorithm_class:None"))) is DoubleDQN


def test_a_search_uses_the_users_class_and_needs_no_symbolic_link(train, user_module, monkeypatch):
    user_module(VARIANT)
    monkeypatch.delattr(JournalFileSymlinkLock, "acquire")
    study = ("--study-name", "mine", "--storage", "study.log", "--n-trials", 1, "--no-optim-plots")
    train("-optimize", *study, "--eval-episodes", 1, conf=CONF)
    assert what_was_used() == {"built", 0.5} and Path("study.log").stat().st_size > 0


@pytest.mark.parametrize(
    ("name", "algo", "message"),
    [
        ("Variant", "ddqn", "such as my_variant.MyDQN"),
        ("absent.Variant", "ddqn", "absent"),
        ("mine.Varaint", "ddqn", "Varaint"),
        ("mine.Variant", "rainbow", "a subclass of Rainbow"),
        ("mine.Variant", "dqn", "DQN has no setting 'algorithm_class'"),
    ],
)
def test_a_wrong_class_is_refused(train, user_module, name, algo, message):
    user_module(VARIANT)
    with pytest.raises(ValueError, match=message):
        train(algo=algo, conf=HEAD + f"  algorithm_class: {name}\n")


@pytest.mark.parametrize(
    ("asked", "is_fused", "chosen"),
    [("auto", True, "cpu"), ("auto", False, "cuda"), ("cuda", True, "cuda"), ("cpu", False, "cpu")],
)
def test_auto_stays_on_the_cpu_for_the_fused_path_on_a_machine_with_a_gpu(monkeypatch, capsys, asked, is_fused, chosen):
    monkeypatch.setattr(th.cuda, "is_available", lambda: True)
    monkeypatch.setattr(DoubleDQN, "prefers_cpu", lambda model: is_fused)
    model = DoubleDQN("MlpPolicy", "CartPole-v1", device="cpu", verbose=1)

    def make(device):  # this machine may have no GPU to make it on
        model.device = device
        return model

    assert str(builder.on_best_device(make, asked).device) == chosen
    assert ("Staying on the CPU" in capsys.readouterr().out) == (asked == "auto" and is_fused)


def test_the_default_run_stays_on_the_cpu(train, monkeypatch, capsys):
    monkeypatch.setattr(builder, "get_device", lambda _: th.device("cuda"))
    train("-n", 8, "--eval-freq", -1)
    assert "Staying on the CPU" in capsys.readouterr().out
