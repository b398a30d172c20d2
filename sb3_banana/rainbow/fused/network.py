"""A ReLU Q-network's forward and backward pass. ``backward`` belongs to the latest ``forward``."""

from typing import Any

import numpy as np
import torch as th
from torch import nn

from sb3_banana.rainbow.fused.kernels import add_noise
from sb3_banana.rainbow.noisy import NoisyLinear
from sb3_banana.rainbow.policies import Head, RainbowQNetwork

Gradients = list[np.ndarray]  # in the order of the module's parameters()


class Layers:
    """A run of linear layers, all noisy or all plain, with a ReLU between each two."""

    def __init__(self, modules: Any, ends_in_relu: bool = False) -> None:
        linear = [module for module in modules if isinstance(module, nn.Linear | NoisyLinear)]
        self.parameters = [[tensor.detach().numpy() for tensor in layer.parameters()] for layer in linear]
        self.n_relus = len(linear) if ends_in_relu else len(linear) - 1
        self.noise_size = sum(m.in_features + m.out_features for m in linear if isinstance(m, NoisyLinear))
        self.tape: list[tuple[Any, ...]] = []

    def forward(self, x: np.ndarray) -> np.ndarray:
        if self.noise_size:
            gaussians = th.randn(self.noise_size).numpy()
            noise = np.copysign(np.sqrt(np.abs(gaussians)), gaussians)
        self.tape = []
        for i, (weight, bias, *sigmas) in enumerate(self.parameters):
            noise_in = noise_out = None
            if sigmas:
                n_out, n_in = weight.shape
                noise_in, noise_out, noise = noise[:n_in], noise[n_in : n_in + n_out], noise[n_in + n_out :]
                weight, bias = add_noise(weight, sigmas[0], noise_in, noise_out), bias + sigmas[1] * noise_out
            y = x.dot(weight.T)
            y += bias
            if i < self.n_relus:
                np.maximum(y, 0, out=y)
            self.tape.append((x, y, weight, noise_in, noise_out))
            x = y
        return x

    def backward(self, slope: np.ndarray) -> tuple[np.ndarray, Gradients]:
        """From the loss's gradient at the output, to those at the input and at the parameters."""
        gradients: Gradients = []
        for i, (x, y, weight, noise_in, noise_out) in reversed(list(enumerate(self.tape))):
            if i < self.n_relus:
                slope = slope * (y > 0)
            own = [slope.T.dot(x), slope.sum(axis=0)]
            if noise_in is not None:
                own += [own[0] * noise_in * noise_out[:, None], own[1] * noise_out]
            gradients = own + gradients
            slope = slope.dot(weight)
        return slope, gradients


class ArrayNetwork:
    """The twin of ``RainbowQNetwork.outputs(obs, noise=True)``, or of SB3's ``QNetwork``, which is one plain stream."""

    def __init__(self, q_net: Any, head: Head) -> None:
        is_rainbow = isinstance(q_net, RainbowQNetwork)
        self.trunk = Layers(q_net.trunk if is_rainbow else [], ends_in_relu=True)
        self.action_stream = Layers(q_net.action_stream.layers if is_rainbow else q_net.q_net)
        self.value_stream = Layers(q_net.value_stream.layers) if head.dueling else None
        self.n_actions = int(q_net.action_space.n)
        self.atoms = q_net.atoms.numpy() if head.n_atoms > 1 else None
        # Taking each action's mean out of the advantages is a product with this matrix, forward and backward.
        self.centering = (np.eye(self.n_actions) - 1 / self.n_actions).astype(np.float32)
        self.flat_parameters = [tensor.detach().numpy().reshape(-1) for tensor in q_net.parameters()]

    def forward(self, obs: np.ndarray) -> np.ndarray:
        """``(batch, actions, atoms)``"""
        features = self.trunk.forward(obs.reshape(len(obs), -1).astype(np.float32, copy=False))
        outputs = self.action_stream.forward(features).reshape(len(obs), self.n_actions, -1)
        if self.value_stream is not None:
            outputs = self.centering @ outputs
            outputs += self.value_stream.forward(features)[:, None]
        return outputs

    def backward(self, slope: np.ndarray) -> Gradients:
        at_advantages = slope if self.value_stream is None else self.centering @ slope
        at_features, gradients = self.action_stream.backward(at_advantages.reshape(len(slope), -1))
        if self.value_stream is not None:
            more_at_features, more_gradients = self.value_stream.backward(slope.sum(axis=1))
            at_features, gradients = at_features + more_at_features, gradients + more_gradients
        return self.trunk.backward(at_features)[1] + gradients

    def best_actions(self, outputs: np.ndarray) -> np.ndarray:
        if self.atoms is None:
            return outputs[:, :, 0].argmax(axis=1)
        odds = np.exp(outputs - outputs.max(axis=2, keepdims=True))
        return (odds @ self.atoms / odds.sum(axis=2)).argmax(axis=1)
