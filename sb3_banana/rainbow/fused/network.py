"""A ReLU Q-network's forward and backward pass. ``backward`` belongs to the latest ``forward``."""

from typing import Any

import numpy as np
import torch as th
from torch import nn

from sb3_banana.rainbow.fused import kernels
from sb3_banana.rainbow.noisy import NoisyLinear
from sb3_banana.rainbow.policies import Head, RainbowQNetwork


class Layer:
    """A linear layer and its ReLU, if it has one. ``gradients`` follow the order of the module's parameters."""

    def __init__(self, module: Any, relu: bool, noise: np.ndarray) -> None:
        self.mean_weight, self.mean_bias, *self.sigmas = (tensor.detach().numpy() for tensor in module.parameters())
        self.gradients = [np.zeros(tensor.shape, np.float32) for tensor in module.parameters()]
        self.weight = np.empty_like(self.mean_weight) if self.sigmas else self.mean_weight
        self.noise_in, self.noise_out = noise[: module.in_features], noise[module.in_features :]
        self.relu = relu

    def forward(self, inputs: np.ndarray) -> np.ndarray:
        bias = self.mean_bias
        if self.sigmas:
            kernels.add_noise(self.weight, self.mean_weight, self.sigmas[0], self.noise_in, self.noise_out)
            bias = bias + self.sigmas[1] * self.noise_out
        self.inputs, self.outputs = inputs, inputs.dot(self.weight.T)
        kernels.add_bias(self.outputs, bias, self.relu)
        return self.outputs

    def backward(self, slope: np.ndarray) -> np.ndarray:
        """From the loss's gradient at the outputs to that at the inputs, filling in ``gradients`` on the way."""
        if self.relu:
            slope = slope * (self.outputs > 0)
        at_weight, at_bias, *at_sigmas = self.gradients
        slope.T.dot(self.inputs, out=at_weight)
        slope.sum(axis=0, out=at_bias)
        if self.sigmas:
            kernels.times_noise(at_sigmas[0], at_weight, self.noise_in, self.noise_out)
            np.multiply(at_bias, self.noise_out, out=at_sigmas[1])
        return slope.dot(self.weight)


class Layers:
    """A run of layers, all noisy or all plain, with a ReLU between each two."""

    def __init__(self, modules: Any, ends_in_relu: bool = False) -> None:
        linear = [module for module in modules if isinstance(module, nn.Linear | NoisyLinear)]
        self.noisy = any(isinstance(module, NoisyLinear) for module in linear)
        noise_sizes = [module.in_features + module.out_features for module in linear]
        self.noise_tensor = th.zeros(sum(noise_sizes))
        self.noise = self.noise_tensor.numpy()
        self.layers = [
            Layer(module, ends_in_relu or module is not linear[-1], noise.numpy())
            for module, noise in zip(linear, self.noise_tensor.split_with_sizes(noise_sizes), strict=True)
        ]

    def forward(self, x: np.ndarray) -> np.ndarray:
        if self.noisy:
            self.noise_tensor.normal_()
            kernels.shape_noise(self.noise)
        for layer in self.layers:
            x = layer.forward(x)
        return x

    def backward(self, slope: np.ndarray) -> np.ndarray:
        for layer in reversed(self.layers):
            slope = layer.backward(slope)
        return slope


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
        runs = [run for run in (self.trunk, self.action_stream, self.value_stream) if run is not None]
        self.flat_gradients = [part.reshape(-1) for run in runs for layer in run.layers for part in layer.gradients]

    def forward(self, obs: np.ndarray) -> np.ndarray:
        """``(batch, actions, atoms)``"""
        features = self.trunk.forward(obs.astype(np.float32, copy=False))
        outputs = self.action_stream.forward(features).reshape(len(obs), self.n_actions, -1)
        if self.value_stream is not None:
            outputs = self.centering @ outputs
            outputs += self.value_stream.forward(features)[:, None]
        return outputs

    def backward(self, slope: np.ndarray) -> None:
        at_advantages = slope if self.value_stream is None else self.centering @ slope
        at_features = self.action_stream.backward(at_advantages.reshape(len(slope), -1))
        if self.value_stream is not None:
            at_features += self.value_stream.backward(slope.sum(axis=1))
        self.trunk.backward(at_features)

    def best_actions(self, outputs: np.ndarray) -> np.ndarray:
        if self.atoms is None:
            return outputs[:, :, 0].argmax(axis=1)
        odds = np.exp(outputs - outputs.max(axis=2, keepdims=True))
        return (odds @ self.atoms / odds.sum(axis=2)).argmax(axis=1)
