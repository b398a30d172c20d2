import json
import zipfile
from argparse import Namespace
from collections import defaultdict, deque
from contextlib import nullcontext
from datetime import datetime
from pathlib import Path, PureWindowsPath

import numpy as np
import pytest
import torch as th
from torch import nn

from sb3_banana import DoubleDQN, evaluate, import_checkpoint, load_pretrained
from sb3_banana.agents.importing.checkpoints import ACTIVATIONS
from sb3_banana.agents.models import q_values
from tests.analysis.samples import cli, observations, outputs, stack


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setattr("sb3_banana.agents.importing.checkpoints.TRIAL_EPISODES", 4)
    th.manual_seed(0)
    return tmp_path / "checkpoint.pth"


def assert_same_q_values(model, network):
    np.testing.assert_allclose(q_values(model, observations()), outputs(network, observations()), atol=1e-6)


def renamed(state, prefix):
    return {prefix + name: tensor for name, tensor in state.items()}


def linears(**sizes):
    return nn.ModuleDict({name: nn.Linear(*size) for name, size in sizes.items()}).state_dict()


def norm(size):
    return renamed(nn.BatchNorm1d(size).state_dict() | {"running_mean": th.ones(size)}, "bn.")


@pytest.mark.parametrize("sizes", [(), (64, 64), (4, 37, 4), (200, 1, 9), (8,) * 12])
@pytest.mark.parametrize("bias", [True, False])
def test_any_plain_stack_keeps_its_q_values(path, sizes, bias):
    network = stack(37, *sizes, 4, bias=bias)
    th.save(network.state_dict(), path)
    assert_same_q_values(import_checkpoint(path), network)


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_the_activation_is_the_one_asked_for(path, name):
    network = stack(37, 8, 4, activation=lambda: Function(getattr(nn.functional, name)))
    th.save(network.state_dict(), path)
    assert_same_q_values(import_checkpoint(path, name), network)


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.forward = function


@pytest.mark.parametrize(
    "wrap",
    [
        lambda net, other: {"state_dict": net, "hidden": [8, 8], "optimizer": {"state": {0: {"step": th.ones(1)}}}},
        lambda net, other: {"agent": {"target": other, "local": net}},
        lambda net, other: renamed(other, "qnetwork_target.") | renamed(net, "qnetwork_local."),
        lambda net, other: {"model": net, "eps": np.float64(0.1), "scores": np.arange(3), "mean": th.ones(1)},
        lambda net, other: {"model": net, "window": deque([1.0, 2.0], maxlen=100)},
        lambda net, other: {"model": net, "random": np.random.get_state(), "names": np.array(["a"])},
        lambda net, other: {"model": net, "args": Namespace(folder=Path("a"), seeds=range(3), day=datetime.now())},
        lambda net, other: defaultdict(list, model=net, counts=defaultdict(int, a=1), home=PureWindowsPath("a")),
        lambda net, other: {name.replace("4.", "target_out."): tensor for name, tensor in net.items()},
        lambda net, other: (net, 517),
        lambda net, other: renamed(net, "module."),
        lambda net, other: dict(reversed(net.items())),
        lambda net, other: {name: tensor.double() for name, tensor in net.items()},
    ],
)
@pytest.mark.parametrize("as_zip", [True, False])
def test_the_online_network_is_found_however_it_was_saved(path, wrap, as_zip):
    network = stack(37, 8, 8, 4)
    content = wrap(network.state_dict(), stack(37, 8, 8, 4).state_dict())
    th.save(content, path, _use_new_zipfile_serialization=as_zip)
    assert_same_q_values(import_checkpoint(path), network)


def test_a_checkpoint_tagged_for_a_gpu_loads_without_one(path, monkeypatch):
    network = stack(37, 8, 4)
    with monkeypatch.context() as patch:
        patch.setattr(th.serialization, "location_tag", lambda storage: "cuda:0")
        th.save(network.state_dict(), path)
    assert b"cuda:0" in zipfile.ZipFile(path).read("checkpoint/data.pkl")
    assert_same_q_values(import_checkpoint(path), network)


def test_several_networks_need_a_key(path):
    first, second = stack(37, 8, 4), stack(37, 8, 4)
    th.save({"best": first.state_dict(), "last": second.state_dict()}, path)
    with pytest.raises(ValueError, match=r"'best', 'last'\. Choose one with .*--key"):
        import_checkpoint(path)
    assert_same_q_values(import_checkpoint(path, key="last"), second)


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (lambda: linears(body=(37, 8), out=(9, 4)), "do not connect"),
        (lambda: linears(body=(8, 8), value=(8, 1), advantage=(8, 4)), "where Banana-v0 has 37"),
        (lambda: stack(37, 8, 4).state_dict() | norm(9), "do not fit between"),
        (lambda: stack(37, 8, 4).state_dict() | norm(8) | {"bn.running_var": -th.ones(8)}, "not finite"),
        (lambda: stack(37, 8, 4).state_dict() | norm(8) | {"bn.running_mean": th.ones(2)}, "do not make a batch"),
        (
            lambda: nn.Sequential(nn.Linear(37, 8), nn.LayerNorm(8), nn.Linear(8, 4)).state_dict(),
            "own forward",
        ),
        (lambda: nn.Sequential(nn.Conv2d(3, 4, 2)).state_dict(), "convolution"),
        (lambda: stack(37, 4).state_dict() | {"0.weight_sigma": th.ones(4, 37)}, "noisy"),
        (lambda: stack(37, 4).state_dict() | {"scale": th.ones(37)}, "holds scale"),
        (lambda: stack(37, 4).state_dict() | {"0.bias": th.full((4,), th.nan)}, "not finite"),
        (lambda: stack(8, 64, 4).state_dict(), "8 inputs and 4 outputs"),
        (lambda: stack(37, 64, 204).state_dict(), "37 inputs and 204 outputs"),
        (lambda: {"fc.weight": th.zeros(1, 1).expand(10**6, 10**6)}, "more than 50,000,000 weights"),
        (lambda: linears(body=(37, 8), one=(8, 8), target=(8, 8)), "37 inputs and 8 outputs"),
        (lambda: stack(37, 8, 4), "pickled module"),
        (lambda: {"scores": np.array([None])}, "other Python object"),
        (lambda: {"scores": [1, 2]}, "no state dict"),
    ],
)
@pytest.mark.parametrize("as_zip", [True, False])
def test_any_other_structure_is_refused_with_the_reason(path, content, reason, as_zip):
    th.save(content(), path, _use_new_zipfile_serialization=as_zip)
    with pytest.raises(ValueError, match=reason):
        import_checkpoint(path)


@pytest.mark.parametrize("as_zip", [True, False])
def test_a_pickle_protocol_that_cannot_be_read_safely_is_named(path, as_zip):
    th.save(stack(37, 4).state_dict(), path, pickle_protocol=4, _use_new_zipfile_serialization=as_zip)
    with pytest.raises(ValueError, match=r"pickle protocol 4.*Save it again"):
        import_checkpoint(path)


@pytest.mark.parametrize("content", [stack(37, 4).state_dict(), stack(37, 4)])
def test_the_users_safe_globals_neither_change_nor_count(path, content):
    th.save(content, path)
    with th.serialization.safe_globals([np.ndarray, np.dtype, Namespace, nn.Sequential, nn.Linear]):
        before = set(th.serialization.get_safe_globals())
        with pytest.raises(ValueError, match="pickled module") if isinstance(content, nn.Module) else nullcontext():
            import_checkpoint(path)
        assert set(th.serialization.get_safe_globals()) == before


@pytest.mark.parametrize("value_first", [True, False])
def test_a_dueling_network_may_end_in_one_layer_of_five_units(path, value_first):
    *hidden, last = load_pretrained("ddqn").playing_net.q_net[::2]
    both, rows = nn.Linear(last.in_features, 5), slice(None, None, 1 if value_first else -1)
    parts = {name: [tensor.mean(dim=0, keepdim=True), tensor + 0.25] for name, tensor in last.state_dict().items()}
    both.load_state_dict({name: th.cat(pair[rows]) for name, pair in parts.items()})
    th.save(nn.ModuleList([*hidden, both]).state_dict(), path)
    with pytest.warns(UserWarning, match=r"Value head: 2\[0:1\]" if value_first else r"Value head: 2\[4:5\]"):
        model = import_checkpoint(path)
    expected = q_values(load_pretrained("ddqn"), observations())
    np.testing.assert_allclose(q_values(model, observations()), expected, atol=1e-4)


def test_no_code_in_a_checkpoint_runs(path):
    class Toucher:
        def __reduce__(self):
            return open, (str(path.with_name("touched")), "w")

    th.save({"model": stack(37, 4).state_dict(), "extra": Toucher()}, path)
    with pytest.raises(ValueError, match="could run code"):
        import_checkpoint(path)
    assert not path.with_name("touched").exists()


@pytest.mark.parametrize("as_zip", [True, False])
@pytest.mark.parametrize("kept", [0, 10, 300, 1500])
def test_a_truncated_checkpoint_is_named_as_such(path, as_zip, kept):
    th.save(stack(37, 8, 4).state_dict(), path, _use_new_zipfile_serialization=as_zip)
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(ValueError, match="truncated"):
        import_checkpoint(path)


def test_the_command_writes_a_model_that_never_explores_and_says_what_it_assumed(path):
    network, output = stack(37, 8, 4), path.with_name("model.zip")
    th.save(network.state_dict(), path)
    text = cli("import", path, "-o", output).stdout
    assert "ReLU is assumed" in text
    warning = text[text.index("\nWarning: This score is poor") :]
    assert all(advice in warning for advice in ("softmax", "--activation", "--reading", "sb3_banana.evaluate(module)"))
    model = DoubleDQN.load(output)
    assert (model.env_id, model.imported, model.predict_with) == ("Banana-v0", True, "target")
    assert model.predict(observations(500))[0].tolist() == outputs(network, observations(500)).argmax(1).tolist()
    th.testing.assert_close(model.q_net_target.state_dict(), model.q_net.state_dict())


def test_the_activation_is_given_and_never_guessed_from_a_score(path):
    first, second, last = load_pretrained("ddqn").playing_net.q_net[::2]
    # With a leaky ReLU f, relu(x) = (f(-x) + 100 f(x - 50) + 50) / 0.99. With a ReLU, most of that signal is lost.
    state = {
        "fc1.weight": th.cat([-first.weight, first.weight]),
        "fc1.bias": th.cat([-first.bias, first.bias - 50]),
        "fc2.weight": th.cat([second.weight, 100 * second.weight], dim=1) / 0.99,
        "fc2.bias": second.bias + 50 * second.weight.sum(dim=1) / 0.99,
    }
    th.save(state | last.state_dict(prefix="fc3."), path)
    assumed, given = (cli("evaluate", path, "-n", 5, *flag) for flag in ([], ["--activation", "leaky_relu"]))
    assert "leaky_relu" not in assumed.output and "Solved:     yes" in given.stdout
    verdict = assumed.stdout.splitlines()[-1]
    assert verdict.startswith("Solved:     no") and "The course's score includes exploration" in verdict
    assert "only for a course checkpoint" in cli("evaluate", "ddqn", "--activation", "tanh").stderr


def test_every_command_takes_a_checkpoint_in_the_older_format(path):
    cli("export", "ddqn", "-o", path)
    th.save(th.load(path, weights_only=True), path, _use_new_zipfile_serialization=False)
    result = cli("evaluate", path, "-n", 2, "--json")
    assert json.loads(result.stdout)["scores"] == evaluate(path, 2).scores == evaluate("ddqn", 2).scores
    assert "Trial score: 1" in result.stderr and "Warning" not in result.stderr
    assert cli("watch", path, "--steps", 1, "-o", path.with_suffix(".gif")).exit_code == 0
    assert cli("export", path, "-o", path.with_name("again.pt")).exit_code == 0
