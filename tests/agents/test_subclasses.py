"""A zip records the class that saved it. That class plays, or the zip is refused with its name."""

import sys

import numpy as np
import pytest

from sb3_banana import DoubleDQN, Rainbow, evaluate, make_env
from sb3_banana.agents.models import load_model, q_values
from sb3_banana.storage.saving import read_settings
from tests.analysis.samples import cli, observations, small_model


class PushesLeft:
    def predict(self, observation, *_, **__):
        return np.zeros(len(observation), int), None


class OwnLoss:
    def _loss(self, *arguments):
        return 2 * super()._loss(*arguments)


@pytest.fixture
def define(monkeypatch):
    """Makes a class ``Mine`` as a script or a notebook does. It is gone after ``monkeypatch.undo()``."""

    def define(*bases):
        cls = type("Mine", bases, {"__module__": "__main__"})
        monkeypatch.setattr(sys.modules["__main__"], "Mine", cls, raising=False)
        return cls

    return define


@pytest.mark.parametrize("base", [DoubleDQN, Rainbow])
def test_a_subclass_with_its_own_predict_plays_from_its_zip_or_is_asked_for(tmp_path, monkeypatch, define, base):
    mine, path = define(PushesLeft, base), tmp_path / "model.zip"
    model = small_model("CartPole-v1", mine)
    model.save(path)
    assert type(base.load(path)) is type(load_model(path)) is mine
    np.testing.assert_array_equal(evaluate(path, episodes=3).scores, evaluate(model, episodes=3).scores)
    monkeypatch.undo()
    for function in (base.load, load_model, make_env, evaluate):
        with pytest.raises(ValueError, match=r"__main__\.Mine was defined in a script.*Mine\.load\(path\)"):
            function(path)
    for command in (["evaluate"], ["watch", "-o", tmp_path / "a.gif"], ["export", "-o", tmp_path / "a.onnx"]):
        result = cli(*command, path)
        assert result.exit_code == 1 and "__main__.Mine" in result.stderr
    assert type(mine.load(path)) is mine
    assert type(base.load(path, algorithm_class=None)) is base


def test_a_missing_subclass_that_only_learns_differently_plays_but_does_not_learn_on(tmp_path, monkeypatch, define):
    model = small_model(algorithm=define(OwnLoss, DoubleDQN))
    model.save(path := tmp_path / "model.zip")
    monkeypatch.undo()
    np.testing.assert_array_equal(q_values(load_model(path), observations()), q_values(model, observations()))
    with pytest.raises(ValueError, match=r"__main__\.Mine"):
        DoubleDQN.load(path)


class InAModule(PushesLeft, DoubleDQN):
    pass


def test_a_class_that_was_moved_into_a_module_is_recorded_by_saving_again(tmp_path, monkeypatch, define):
    small_model(algorithm=define(PushesLeft, DoubleDQN)).save(path := tmp_path / "model.zip")
    monkeypatch.undo()
    InAModule.load(path).save(path)
    assert read_settings(path)["algorithm_class"] == f"{__name__}.InAModule"
    assert type(load_model(path)) is InAModule
