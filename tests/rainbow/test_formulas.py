"""The layers, the projection and the losses, against numbers worked by hand."""

import math

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.type_aliases import ReplayBufferSamples

from sb3_banana import Rainbow
from sb3_banana.fused.kernels import categorical as compiled
from sb3_banana.rainbow import MlpPolicy
from sb3_banana.rainbow.categorical import kl_divergence, logits_and_target, project
from sb3_banana.rainbow.noisy import NoisyLinear, draw_noise
from sb3_banana.rainbow.policies import Head
from sb3_banana.rainbow.priorities import PrioritizedSamples

OBS = th.zeros(1, 1)


def torch_project(reward, discount, probabilities, atoms):
    return project(reward + discount * atoms[None], probabilities[None], atoms[0].item(), atoms[-1].item())[0]


def compiled_project(reward, discount, probabilities, atoms):
    return th.from_numpy(
        compiled.project(np.float32(reward), np.float32(discount), probabilities.numpy(), atoms.numpy())
    )


def network(head, actions=None, value=None, net_arch=()):
    """For two actions. With no hidden layer and an observation of zero, its outputs are the given biases."""
    q_net = MlpPolicy(spaces.Box(-1, 1, (1,)), spaces.Discrete(2), lambda _: 0.0, list(net_arch), head=head).q_net
    for stream, bias in ((q_net.action_stream, actions), (q_net.value_stream, value)):
        if bias is not None:
            stream.layers[0].bias.data = th.as_tensor(bias).flatten()
    return q_net


def transition(action, reward, done, discount):
    action, reward, done, discount = (th.tensor([[value]]) for value in (action, reward, done, discount))
    return ReplayBufferSamples(OBS, action, OBS, done, reward, discount)


@pytest.mark.parametrize("projection", [torch_project, compiled_project])
@pytest.mark.parametrize(
    ("reward", "discount", "expected"),
    [
        (0.0, 1.0, [0.2, 0.3, 0.5]),  # exactly on the atoms, where floor equals ceiling
        (0.5, 0.5, [0.05, 0.15 + 0.225 + 0.125, 0.075 + 0.375]),  # from -0.5, 0.5 and 1.5
        (2.0, 1.0, [0.0, 0.2, 0.8]),  # clipped at the top
        (-3.0, 1.0, [0.75, 0.25, 0.0]),  # clipped at the bottom
        (0.5, 0.0, [0.0, 0.75, 0.25]),  # a terminal reward
    ],
)
def test_the_projection_onto_minus_two_zero_and_two(projection, reward, discount, expected):
    projected = projection(reward, discount, th.tensor([0.2, 0.3, 0.5]), th.tensor([-2.0, 0.0, 2.0]))
    th.testing.assert_close(projected, th.tensor(expected))


@pytest.mark.parametrize("projection", [torch_project, compiled_project])
def test_the_projection_is_equation_7_of_the_paper(projection):
    th.manual_seed(0)
    atoms = th.linspace(-3, 7, 51)
    for _ in range(30):
        reward, discount, probabilities = 3 * th.randn(()).item(), th.rand(()).item(), th.randn(51).softmax(dim=0)
        nearness = (1 - ((reward + discount * atoms).clamp(-3, 7) - atoms[:, None]).abs() / 0.2).clamp(0, 1)
        th.testing.assert_close(projection(reward, discount, probabilities, atoms), nearness @ probabilities)


@pytest.mark.parametrize("scale", [0.01, 1, 10, 1000])
def test_the_compiled_softmax_is_torchs(scale):
    logits = scale * th.randn(200, 51, generator=th.Generator().manual_seed(0))
    probabilities, log_sums = map(th.from_numpy, compiled.softmax(logits.numpy()))
    th.testing.assert_close(probabilities, logits.softmax(dim=1), rtol=1e-5, atol=1e-25)
    th.testing.assert_close(log_sums, logits.logsumexp(dim=1))


def test_a_perfect_prediction_has_no_divergence():
    target = th.tensor([[0.25, 0.75]])
    assert kl_divergence(target, target.log() + 3).item() == pytest.approx(0, abs=1e-6)


def test_dueling_adds_the_value_to_advantages_less_their_mean():
    assert network(Head(dueling=True), actions=[1.0, 5.0], value=[10.0])(OBS).tolist() == [[8.0, 12.0]]


def test_dueling_combines_each_atoms_logit_before_the_softmax():
    third = math.log(3)
    head = Head(dueling=True, n_atoms=2, v_min=0.0, v_max=10.0)
    q_net = network(head, actions=[[7.0, 2 * third], [7.0, 0.0]], value=[0.0, third])  # odds 1:9 and 1:1
    th.testing.assert_close(q_net(OBS), th.tensor([[9.0, 5.0]]))


def test_the_last_hidden_layer_and_the_output_are_noisy_and_built_twice():
    q_net = network(Head(dueling=True, noisy=True, n_atoms=5), net_arch=[8, 7, 6])
    layers = [(type(m), m.in_features, m.out_features) for m in q_net.modules() if hasattr(m, "in_features")]
    assert layers[:2] == [(th.nn.Linear, 1, 8), (th.nn.Linear, 8, 7)]
    assert layers[2:] == [(NoisyLinear, 7, 6), (NoisyLinear, 6, 10), (NoisyLinear, 7, 6), (NoisyLinear, 6, 5)]


def test_a_noisy_layer_scales_the_outer_product_of_its_noise():
    layer = NoisyLinear(2, 1, 0.5)
    values = {"weight": [[1.0, 2.0]], "weight_sigma": [[0.5, 0.25]], "bias": [3.0], "bias_sigma": [0.125]}
    layer.load_state_dict({name: th.tensor(value) for name, value in values.items()})
    inputs, noise = th.tensor([[10.0, 100.0]]), (th.tensor([1.0, -2.0]), th.tensor([4.0]))
    assert layer(inputs).item() == 213
    assert layer(inputs, noise).item() == (1 + 2) * 10 + (2 - 2) * 100 + 3.5


def test_noise_and_first_weights_are_the_papers():
    th.manual_seed(0)
    gaussians = th.randn(50)
    th.manual_seed(0)
    th.testing.assert_close(draw_noise(50, OBS), gaussians.sign() * gaussians.abs().sqrt())
    layer = NoisyLinear(100, 200, 0.5)
    assert 0.099 < layer.weight.abs().max() <= 0.1 and 0.09 < layer.bias.abs().max() <= 0.1
    np.testing.assert_allclose(th.cat([layer.weight_sigma.flatten(), layer.bias_sigma]).detach(), 0.05)


@pytest.mark.parametrize(
    ("evaluator_selects", "done", "target"),
    [(False, 0.0, [0.25, 0.65, 0.1]), (True, 0.0, [0.05, 0.55, 0.4]), (False, 1.0, [0.5, 0.5, 0.0])],
)
def test_c51_takes_the_evaluators_distribution_at_the_selectors_action(evaluator_selects, done, target):
    head = Head(n_atoms=3, v_min=0.0, v_max=4.0)  # with r = 1 and gamma = 0.5, atoms 0, 2, 4 move to 1, 2, 3
    online = network(head, th.tensor([[0.2, 0.2, 0.6], [0.5, 0.25, 0.25]]).log())  # prefers action 0
    evaluator = network(head, th.tensor([[0.5, 0.3, 0.2], [0.1, 0.1, 0.8]]).log())  # prefers action 1
    selector = evaluator if evaluator_selects else online
    logits, projected = logits_and_target(transition(1, 1.0, done, 0.5), online, selector, evaluator)
    expected = sum(p * math.log(p / q) for p, q in zip(target, [0.5, 0.25, 0.25], strict=True) if p)
    assert kl_divergence(projected, logits).item() == pytest.approx(expected, abs=1e-6)


def rainbow_with(online, **settings):
    model = Rainbow("MlpPolicy", "CartPole-v1", buffer_size=4, n_atoms=online.head.n_atoms, **settings)
    model.q_net = online
    return model


def test_without_atoms_the_priority_is_the_td_error_rather_than_the_loss():
    online, target = (network(Head(dueling=True), q, [0.0]) for q in ([1.0, -1.0], [-8.0, 8.0]))
    model = rainbow_with(online, priority_alpha=1.0)
    batch = PrioritizedSamples(*transition(1, 1.0, 0.0, 0.5), indices=np.array([0]), weights=th.ones(1, 1))
    assert model._loss(batch, online, target).item() == 4.0
    assert model.replay_buffer.priorities.tree.weights[0] == pytest.approx(abs((1 + 0.5 * -8) - -1))


@pytest.mark.parametrize("n_atoms", [1, 5])
def test_every_tensor_follows_the_networks_device(n_atoms):
    """Like a GPU, torch's meta device refuses to mix its tensors with the CPU's."""
    online, target = (network(Head(True, True, n_atoms=n_atoms), net_arch=[4, 4]).to("meta") for _ in range(2))
    batch = ReplayBufferSamples(*(part.to("meta") for part in transition(1, 1.0, 0.0, 0.5)))
    rainbow_with(online, prioritized=False)._loss(batch, online, target).backward()
    assert all(parameter.grad.is_meta for parameter in online.parameters())
    assert online.atoms.is_meta and online._predict(batch.observations, deterministic=False).is_meta
