"""The forward and backward pass of a Q-network, in place on torch's own memory.

``addresses`` holds one for each of the network's parameters, in torch's order. ``gaussians`` holds the draws of all
noisy layers, end to end, or nothing for a pass without noise.
"""

from typing import Any

import numpy as np

import sb3_banana.fused.kernels as kinds
from sb3_banana.fused.kernels import layers
from sb3_banana.fused.kernels.layers import Pair, pair
from sb3_banana.fused.kernels.sparse import copy_columns
from sb3_banana.fused.kernels.updates import GRADIENT, floats
from sb3_banana.jit import compiled

# The table of layers that layout.py makes, the addresses as [role, parameter], the number of actions, the column after
# the observations' action mask or else 0, the value of an illegal action, and a row for each of layout.constants with
# its address, its size and its length. Every further array would make each call slower.
Network = tuple[Any, ...]
Tape = tuple[list[np.ndarray], list[Pair], np.ndarray]  # each activation, each layer's weights as used, and the noise
JOINT, ATOMS, UNIT, CENTRE, FACTOR, REACH = range(6)


@compiled
def constant(network: Network, which: int) -> np.ndarray:
    return floats(network[5][which, 0], network[5][which, 1])


@compiled
def forward(network: Network, addresses: np.ndarray, observations: np.ndarray, gaussians: np.ndarray) -> Any:
    """The outputs, ``(batch, actions, atoms)``, and what ``backward`` needs. Without C51, there is one atom."""
    table, n_actions = network[0], network[2]
    noise = np.empty_like(gaussians) if len(gaussians) else gaussians
    for i in range(len(noise)):
        noise[i] = np.copysign(np.sqrt(abs(gaussians[i])), gaussians[i])
    activations, weights = [observations], []
    for layer in table:
        kind, inputs, own = layer.kind, activations[layer.source], pair(layer, addresses)
        outputs = np.empty((len(inputs), layer.n_out), np.float32)
        if kind == kinds.NOISY and len(noise):
            own = layers.add_noise(own, pair(layer, addresses[2:]), noise[layer.start :])
        if kind in (kinds.LINEAR, kinds.NOISY):
            layers.linear(layer, own, inputs, outputs)
        elif kind == kinds.CONVOLUTION:
            layers.convolution(layer, own, inputs, outputs)
        elif kind == kinds.LAYER_NORM:
            layers.layer_norm(layer, own, inputs, outputs)
        elif kind == kinds.RELU:
            layers.relu(inputs, outputs)
        elif kind == kinds.TANH:
            layers.tanh(inputs, outputs)
        elif kind == kinds.JOINT_VALUES:
            layers.joint_values(constant(network, JOINT).reshape(network[5][JOINT, 2], -1), inputs, outputs)
        elif kind == kinds.DUELING:
            layers.dueling(inputs, activations[layer.other], outputs)
        elif kind == kinds.COLUMNS:
            copy_columns(inputs, layer.start, outputs, 0)
        elif kind == kinds.JOIN:
            copy_columns(inputs, 0, outputs, 0)
            copy_columns(activations[layer.other], 0, outputs, inputs.shape[1])
        activations.append(outputs)
        weights.append(own)
    return activations[-1].reshape(len(observations), n_actions, -1), (activations, weights, noise)


@compiled
def backward(network: Network, tape: Tape, at_outputs: np.ndarray) -> None:
    """Write each parameter's gradient, given the loss's slopes along the first rows of the outputs. It uses them up."""
    (activations, weights, noise), table, gradient_addresses = tape, network[0], network[1][GRADIENT]
    slopes = [at_outputs[:0] for _ in activations]
    slopes[-1] = at_outputs
    for index in range(len(table) - 1, -1, -1):
        layer, own, slope, outputs = table[index], weights[index], slopes[index + 1], activations[index + 1]
        kind, inputs, at = layer.kind, activations[layer.source][: len(at_outputs)], pair(layer, gradient_addresses)
        goes_on = layer.source > 0 and table[layer.source - 1].learns
        if not layer.learns:
            continue
        if layer.rectifies:
            slope = layers.relu_backward(outputs, slope)
        if kind in (kinds.LINEAR, kinds.NOISY):
            slope = layers.linear_backward(layer, own, at, inputs, slope, goes_on)
        elif kind == kinds.CONVOLUTION:
            slope = layers.convolution_backward(layer, own, at, inputs, slope, goes_on)
        elif kind == kinds.LAYER_NORM:
            slope = layers.layer_norm_backward(layer, own, at, inputs, slope)
        elif kind == kinds.RELU:
            slope = layers.relu_backward(outputs, slope)
        elif kind == kinds.TANH:
            slope = layers.tanh_backward(outputs, slope)
        elif kind == kinds.JOINT_VALUES:
            joint = constant(network, JOINT).reshape(network[5][JOINT, 2], -1)
            slope = layers.joint_values(joint.T.copy(), slope, np.empty_like(inputs))
        elif kind == kinds.DUELING:
            slope, slopes[layer.other] = layers.dueling_backward(slope, table[layer.other - 1].n_out)
        elif kind == kinds.JOIN:
            at_other = np.empty_like(activations[layer.other][: len(slope)])
            slopes[layer.other] = copy_columns(slope, inputs.shape[1], at_other, 0)
            slope = copy_columns(slope, 0, np.empty_like(inputs), 0)
        if kind == kinds.NOISY:
            layers.add_noise_backward(at, pair(layer, gradient_addresses[2:]), noise[layer.start :])
        if goes_on:
            for i in range(slopes[layer.source].size):  # both streams read the trunk's output
                slope.flat[i] += slopes[layer.source].flat[i]
            slopes[layer.source] = slope
