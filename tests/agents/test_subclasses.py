"""A zip records the class that saved it. That class plays, or the zip is refused with its name."""

import inspect
import json
import shutil
import sys
import threading
from collections import Counter

import numpy as np
import pytest

from sb3_banana import DoubleDQN, Rainbow, evaluate, make_env, make_model
from sb3_banana.agents.models import load_model, q_values
from sb3_banana.checks import import_by_name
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


def test_a_copy_of_the_algorithms_file_trains_saves_loads_and_plays(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    shutil.copy(inspect.getfile(DoubleDQN), "my_ddqn.py")
    mine = import_by_name("class", "my_ddqn.DoubleDQN")
    model = make_model("CartPole-v1", algorithm_class=mine, buffer_size=100, learning_starts=20).learn(64)
    assert type(model) is mine and model._n_updates > 0
    model.save("model.zip")
    assert type(mine.load("model.zip")) is type(DoubleDQN.load("model.zip")) is mine
    del sys.modules["my_ddqn"]
    assert "--gym-packages my_ddqn" in cli("evaluate", "model.zip").stderr
    result = cli("evaluate", "model.zip", "-n", 2, "--json", "--gym-packages", "my_ddqn")
    assert json.loads(result.stdout)["scores"] == evaluate(model, 2).scores
    del sys.modules["my_ddqn"]


class Counting(DoubleDQN):
    def _on_step(self):
        super()._on_step()
        vars(self).setdefault("visits", Counter()).update([self._last_obs.tobytes(), 7])
        self.lock = threading.Lock()


def test_no_attribute_of_a_subclass_loses_the_run(tmp_path):
    model = small_model("CartPole-v1", Counting).learn(8)
    with pytest.warns(UserWarning, match="attribute lock cannot be saved"):
        model.save(path := tmp_path / "model.zip")
    assert Counting.load(path).visits == load_model(path).visits == model.visits
    model = small_model("CartPole-v1")
    model.notes = threading.Lock()
    with pytest.warns(UserWarning, match="attribute notes cannot be saved"):
        model.learn(0)


class InAModule(PushesLeft, DoubleDQN):
    pass


def test_a_class_that_was_moved_into_a_module_is_recorded_by_saving_again(tmp_path, monkeypatch, define):
    small_model(algorithm=define(PushesLeft, DoubleDQN)).save(path := tmp_path / "model.zip")
    monkeypatch.undo()
    InAModule.load(path).save(path)
    assert read_settings(path)["algorithm_class"] == f"{__name__}.InAModule"
    assert type(load_model(path)) is InAModule
