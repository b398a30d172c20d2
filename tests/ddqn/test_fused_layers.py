"""Every kind of compiled layer against torch, in random stacks."""

import random

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, CombinedExtractor
from torch import nn

from sb3_banana import DoubleDQN, Rainbow
from tests.ddqn.toys import Scripted


class Stack(BaseFeaturesExtractor):
    """As SB3's manual writes an extractor."""

    def __init__(self, space, make):
        layers = make(space.shape)
        super().__init__(space, nn.Sequential(*layers)(th.zeros(1, *space.shape)).shape[1])
        self.cnn, self.linear = nn.Sequential(*layers[:2]), nn.Sequential(*layers[2:])

    def forward(self, observations):
        return self.linear(self.cnn(observations))


class StackForEachKey(CombinedExtractor):
    def __init__(self, space, make):
        super().__init__(space)
        self.extractors.update({key: Stack(space[key], make) for key in ("board", "other")})
        self._features_dim = 3 + sum(self.extractors[key].features_dim for key in ("board", "other"))


def random_layers(shape, rng):
    layers = [nn.Flatten(), nn.Unflatten(1, shape)] * rng.randint(0, 1)
    for is_flat in [False] * rng.randint(0, 4) + [True] * rng.randint(1, 4):
        if is_flat and len(shape) > 1:
            layer = nn.Flatten()
        elif (kind := rng.random()) < 0.3:
            layer = rng.choice([nn.ReLU, nn.Tanh])()
        elif kind < 0.45 and np.prod(tail := shape[rng.randrange(len(shape)) :]) > 3:
            layer = nn.LayerNorm(tail, eps=rng.choice([1e-3, 0.1]))
            nn.init.normal_(layer.weight), nn.init.normal_(layer.bias)
        elif is_flat:
            layer = nn.Linear(shape[0], rng.randint(1, 40))
        else:
            kernel = [rng.randint(1, min(size, 4)) for size in shape[1:]]
            padding = rng.choice([0, "valid", "same", (1, 2)])
            layer = nn.Conv2d(shape[0], rng.choice([1, 5, 8, 16, 19]), kernel, padding=padding)
        layers.append(layer)
        shape = tuple(layer(th.zeros(1, *shape)).shape[1:])
    return layers


class Sparse(spaces.Box):
    def __init__(self, shape, share):
        super().__init__(-2, 2, shape)
        self.share = share

    def sample(self):
        return super().sample() * (self.np_random.random(self.shape) < self.share)


def one_update(seed, fused):
    """A model that has acted, and then has taken one gradient step."""
    rng = random.Random(seed)
    board, other = (Sparse([rng.randint(1, 9) for _ in range(3)], rng.choice([0.05, 1])) for _ in range(2))
    space = spaces.Dict(board=board, cell=spaces.Discrete(3), other=other) if seed % 3 == 0 else board
    network = {
        "features_extractor_class": StackForEachKey if seed % 3 == 0 else Stack,
        "features_extractor_kwargs": {"make": lambda shape: random_layers(shape, random.Random(f"{seed} {shape}"))},
        "net_arch": [rng.randint(3, 40) for _ in range(rng.randint(0, 2))],
        "activation_fn": rng.choice([nn.ReLU, nn.Tanh]),
    }
    settings = {"batch_size": rng.randint(1, 9), "learning_starts": 8, "train_freq": 12, "buffer_size": 12}
    settings |= {"gap_penalty": rng.choice([0, 0.5]), "exploration_initial_eps": 0, "exploration_final_eps": 0}
    if seed % 2:
        cls, more = Rainbow, {"noisy": rng.random() < 0.5, "dueling": rng.random() < 0.7, "v_min": -3, "v_max": 3}
    else:
        cls, more = DoubleDQN, {"detach_target": rng.random() < 0.5}
    env = Scripted(scores=[1.0], observation_space=space)
    return cls("MlpPolicy", env, policy_kwargs=network, fused=fused, seed=seed, **settings, **more).learn(12)


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("seed", range(60))
def test_both_paths_give_a_random_stack_of_layers_the_same_actions_and_gradient(seed):
    fast, slow = one_update(seed, fused=True), one_update(seed, fused=False)
    assert (fast._engine.path, fast._n_updates) == ("fused", 1)
    assert fast.replay_buffer.actions.tolist() == slow.replay_buffer.actions.tolist()
    assert fast.logger.name_to_value == pytest.approx(slow.logger.name_to_value, rel=1e-3, abs=1e-6)
    ours, torchs = ([weight.grad for weight in model.q_net.parameters()] for model in (fast, slow))
    largest = max(gradient.abs().max() for gradient in torchs)
    th.testing.assert_close(ours, torchs, rtol=1e-3, atol=1e-5 * largest.item())


@pytest.mark.parametrize(
    "layers",
    [
        lambda: [nn.Conv2d(2, 3, 3, stride=2)],
        lambda: [nn.Conv2d(2, 3, 2, dilation=2)],
        lambda: [nn.Conv2d(2, 4, 3, groups=2)],
        lambda: [nn.Conv2d(2, 3, 3, bias=False)],
        lambda: [nn.Conv2d(2, 3, 3, padding=1, padding_mode="circular")],
        lambda: [nn.Conv2d(2, 2, 1)] * 2,
        lambda: [nn.Conv2d(2, 600, 1)],
        lambda: [nn.LayerNorm(5, elementwise_affine=False)],
        lambda: [nn.Linear(5, 4)],  # along the last axis of a board
        lambda: [nn.Flatten(2), nn.GELU()],
    ],
)
def test_a_layer_that_has_no_twin_runs_in_torch(layers):
    network = {
        "features_extractor_class": Stack,
        "features_extractor_kwargs": {"make": lambda _: [*layers(), nn.Flatten()]},
    }
    model = DoubleDQN("MlpPolicy", Scripted(observation_space=Sparse((2, 5, 5), 1)), policy_kwargs=network).learn(4)
    assert "there is no twin for" in model._engine.path
