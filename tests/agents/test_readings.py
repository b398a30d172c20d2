"""Random networks of every layout, in varied names and orders, are imported and compared with their own forward."""

import random
from itertools import chain, pairwise, zip_longest

import numpy as np
import pytest
import torch as th
from torch import nn

from sb3_banana import evaluate, import_checkpoint, load_pretrained
from sb3_banana.agents.importing.checkpoints import ACTIVATIONS, ImportedNetwork, read_checkpoint
from sb3_banana.agents.importing.folding import value_folds
from sb3_banana.agents.models import q_values
from tests.analysis.samples import cli, observations, outputs

# The name of layer i of the trunk, of the advantage head and of the value head. Layer n of all is called by the last.
TELLING_NAMES = [
    ("feature.{i}", "advantage.{i}", "value.{i}"),
    ("body{i}", "fc{i}_adv", "fc{i}_val"),
    ("state_encoder.{i}", "actionValue{i}", "stateValue{i}"),
    ("net.0.{i}", "net.2.{i}", "net.1.{i}"),
    ("shared{i}", "fcA{i}", "fcV{i}"),
]
OPAQUE_NAMES = ("layer{n}",) * 3
INPUTS = observations(64)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "checkpoint.pth"


@pytest.fixture
def no_trials(monkeypatch):
    """Random networks all play badly, so playing them would decide nothing."""
    monkeypatch.setattr(ImportedNetwork, "score", 0.0)


def trained(*sizes):
    layers = [nn.Linear(*pair) for pair in pairwise(sizes)]
    for layer in layers:
        nn.init.normal_(layer.weight, std=1.5 / layer.in_features**0.5)
    return layers


class Network(nn.Module):
    """Without ``value`` layers it is a plain stack. ``norms`` maps a layer, or None for the input, to a BatchNorm."""

    def __init__(self, trunk, advantage, value, activation="relu", norms=None, norm_first=True):
        super().__init__()
        self.trunk, self.advantage, self.value = trunk, advantage, value
        self.activation, self.norms, self.norm_first = ACTIVATIONS[activation](), norms or {}, norm_first

    def hidden(self, layers, x):
        for layer in layers:
            norm = self.norms.get(layer, nn.Identity())
            x = self.activation(norm(layer(x))) if self.norm_first else norm(self.activation(layer(x)))
        return x

    def forward(self, x):
        x = self.hidden(self.trunk, self.norms.get(None, nn.Identity())(x))
        advantage = self.advantage[-1](self.hidden(self.advantage[:-1], x))
        if not self.value:
            return advantage
        return self.value[-1](self.hidden(self.value[:-1], x)) + advantage - advantage.mean(dim=1, keepdim=True)


def random_network(dice, form, activation="relu"):
    def widths(fewest, most):
        return [dice.choice([16, 16, 24]) for _ in range(dice.randint(fewest, most))]

    trunk = [37, *([] if form == "towers" else widths(1, 2))]
    first = widths(0, 0) if form in ("short heads", "plain") else widths(1, 2)
    second = widths(0, 3) if form == "uneven heads" else dice.choice([first, widths(len(first), len(first))])
    value = [] if form == "plain" else trained(trunk[-1], *second, 1)
    return Network(trained(*trunk), trained(trunk[-1], *first, 4), value, activation)


def save(path, network, dice, names, left_over=(), norms_last=False):
    heads = dice.sample([network.advantage, network.value], 2)
    by_turns = [layer for pair in zip_longest(*heads) for layer in pair if layer]
    order = network.trunk + dice.choice([by_turns, [*chain(*heads)]])
    for layer in left_over:
        order.insert(dice.randint(0, len(order)), layer)
    parts = zip([network.trunk, network.advantage, network.value, left_over], [*names, "fc9{i}"], strict=True)
    name_of = {layer: name.format(i=i, n=order.index(layer)) for part, name in parts for i, layer in enumerate(part)}
    modules, last = {}, {}
    for layer in [None, *order]:
        modules |= {name_of[layer]: layer} if layer else {}
        if layer in network.norms:
            (last if norms_last else modules)[f"bn{len(last) if norms_last else len(modules)}"] = network.norms[layer]
    states = (module.state_dict(prefix=f"{name}.") for name, module in (modules | last).items())
    th.save({name: tensor for state in states for name, tensor in state.items()}, path)


def matches(imported, network):
    """Whether the Q-values are the network's or, where the value head cannot fold, differ by one number a state."""
    difference = outputs(imported.to_module(), INPUTS) - outputs(network, INPUTS)
    if network.value and imported.reading.value and not value_folds(imported.reading, imported.activation):
        difference -= difference[:, :1]
    return np.abs(difference).max() < 1e-3


def assert_right_or_reported(imported, network):
    if not matches(imported, network):
        assert "ambiguous" in " ".join(imported.describe()), "a wrong reading was not reported"
        assert any(matches(other, network) for other in imported.other_readings())


def cases(count):
    for seed in range(count):
        th.manual_seed(seed)
        yield random.Random(seed)


FORMS = ["plain", "short heads", "deep heads", "uneven heads", "towers"]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("left_overs", [0, 2])
def test_telling_names_give_the_right_reading_alone(path, no_trials, form, left_overs):
    for dice in cases(20):
        activation = dice.choice(["relu", "tanh", "leaky_relu"])
        network = random_network(dice, form, activation)
        left_over = [
            nn.Linear(*dice.choice([(16, 16), (16, 4), (37, 16), (24, 16), (5, 7)])) for _ in range(left_overs)
        ]
        save(path, network, dice, dice.choice(TELLING_NAMES), left_over)
        imported = read_checkpoint(path, activation)
        assert matches(imported, network), imported.describe()
        assert (imported.tied, len(imported.left_out)) == (1, left_overs)


@pytest.mark.parametrize("form", FORMS[:3] + FORMS[4:])
def test_opaque_names_give_the_right_reading_or_an_ambiguous_one(path, no_trials, form):
    for dice in cases(20):
        network = random_network(dice, form)
        save(path, network, dice, OPAQUE_NAMES)
        assert_right_or_reported(read_checkpoint(path), network)


@pytest.mark.parametrize("form", ["plain", "short heads", "deep heads"])
@pytest.mark.parametrize("norm_first", [True, False])
@pytest.mark.parametrize("norms_last", [True, False])
def test_batch_normalization_folds_wherever_it_was_applied_and_saved(path, no_trials, form, norm_first, norms_last):
    for dice in cases(10):
        network = random_network(dice, form)
        hidden = [None, *network.trunk, *network.advantage[:-1]]
        hosts = sorted(dice.sample(hidden, dice.randint(1, 2)), key=hidden.index)
        network.norm_first = norm_first
        network.norms = {host: nn.BatchNorm1d(host.out_features if host else 37, momentum=1) for host in hosts}
        outputs(network, INPUTS)  # gathers the running statistics
        for norm in network.norms.values():
            nn.init.normal_(norm.eval().weight)
            nn.init.normal_(norm.bias)
        save(path, network, dice, dice.choice(TELLING_NAMES), norms_last=norms_last)
        imported = read_checkpoint(path)
        assert_right_or_reported(imported, network)
        assert norms_last or matches(imported, network)


def test_the_model_of_a_dueling_network_is_an_ordinary_one_with_its_q_values(path):
    (dice,) = cases(1)
    network = random_network(dice, "towers")
    save(path, network, dice, TELLING_NAMES[0])
    model = import_checkpoint(path)
    assert {type(layer) for layer in model.q_net.q_net[::2]} == {th.nn.Linear}
    np.testing.assert_allclose(q_values(model, INPUTS), outputs(network, INPUTS), atol=1e-4)


def test_playing_chooses_among_ambiguous_readings_and_says_so(path, monkeypatch):
    monkeypatch.setattr("sb3_banana.agents.importing.checkpoints.TRIAL_EPISODES", 4)
    th.manual_seed(0)
    first, hidden, last = load_pretrained("ddqn").playing_net.q_net[::2]
    value_hidden, value_last = trained(hidden.in_features, hidden.out_features, 1)
    th.save(nn.ModuleList([first, value_hidden, hidden, value_last, last]).state_dict(), path)
    with pytest.warns(UserWarning, match=r"(?s)Value head: 1 .*ambiguous.*This is reading 2"):
        assert evaluate(path, 2).scores == evaluate("ddqn", 2).scores
    text = cli("import", path, "-o", path.with_suffix(".zip"), "--reading", 1).stdout
    assert "Warning: This score is poor" in text and "with `sb3-banana import --reading 2`" in text
