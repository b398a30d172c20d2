"""The support that follows the returns."""

import numpy as np
import pytest
import torch as th

from sb3_banana import Rainbow
from sb3_banana.rainbow import support
from tests.ddqn.toys import Scripted


def make(reward=1.0, **settings):
    env = Scripted(length=1, scores=(reward,))  # a reward at every step, with no end
    env.observe = lambda: np.ones(2, np.float32)
    settings = {"batch_size": 8, "buffer_size": 500, "learning_starts": 10, "seed": 0, "gamma": 0.9, **settings}
    return Rainbow("MlpPolicy", env, policy_kwargs={"net_arch": [16]}, learning_rate=0.01, tau=0.2, **settings)


@pytest.mark.parametrize("reward", [1e-3, -5e4])
def test_returns_of_any_size_are_learned_unclipped_and_saved(reward, tmp_path):
    model, x = make(reward, train_freq=1).learn(3000), th.ones(1, 2)
    assert model._engine.path == "fused"
    assert model.q_net(x).max().item() == pytest.approx(reward / (1 - 0.9), rel=0.03)
    model.save(tmp_path / "model")
    assert th.equal(Rainbow.load(tmp_path / "model").q_net(x), model.q_net(x))


def test_an_end_that_is_given_stays():
    atoms = make(v_min=0.5, train_freq=1).learn(1200).q_net.atoms
    assert atoms[0] == 0.5
    assert atoms[-1] > 3


@pytest.mark.parametrize("dueling", [True, False])
def test_moving_the_atoms_keeps_the_q_values(dueling):
    model, x = make(v_min=0, v_max=10, dueling=dueling), th.randn(5, 2)
    layers = model.q_net.output_layers()
    with th.no_grad():
        layers[-1].bias.view(-1, 51).sub_((model.q_net.atoms - 6) ** 2)
        before = model.q_net(x)
        support.move_atoms(model.q_net.atoms, layers, -2, 13)
    assert model.q_net.atoms[[0, -1]].tolist() == [-2, 13]
    th.testing.assert_close(model.q_net(x), before, atol=0.1, rtol=0)


def test_a_support_that_grows_a_thousandfold_keeps_the_order_and_size_of_the_q_values():
    model, x = make(v_min=0, v_max=1), th.ones(1, 2)
    model.q_net.trunk = th.nn.Sequential(model.q_net.trunk)  # which the twins do not know
    layers = model.q_net.output_layers()
    with th.no_grad():
        layers[0].bias.view(2, 51).sub_(5 * (model.q_net.atoms - th.tensor([[0.1], [0.9]])) ** 2)
        support.move_atoms(model.q_net.atoms, layers, -1400, 400)
    low, high = model.q_net(x)[0].tolist()
    assert -1 < low < high < 2
