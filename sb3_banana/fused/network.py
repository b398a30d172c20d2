"""The forward and backward pass of ``RainbowQNetwork``, or of SB3's ``QNetwork``, in place on torch's own memory.

``addresses`` holds one address for each of a network's parameters, in torch's order. ``layers`` is the table that
``layout.py`` makes. ``gaussians`` holds the draws of all noisy layers, end to end.
"""

import numpy as np
from numba import carray

from sb3_banana.fused import sparse
from sb3_banana.fused.layout import N_IN, N_OUT, NOISE, PARAMETER, PLAIN, RELU, SOURCE
from sb3_banana.fused.updates import ZERO, float_pointer
from sb3_banana.jit import compiled

Tape = tuple[list[np.ndarray], list[np.ndarray], np.ndarray]  # each activation, each weight as used, and the noise


@compiled
def forward(
    layers: np.ndarray, addresses: np.ndarray, observations: np.ndarray, gaussians: np.ndarray, n_actions: int
) -> tuple[np.ndarray, Tape]:
    """The outputs, ``(batch, actions, atoms)``, and what ``backward`` needs to know of this pass."""
    noise = np.empty_like(gaussians)
    for i in range(len(noise)):
        noise[i] = np.copysign(np.sqrt(abs(gaussians[i])), gaussians[i])
    activations, weights = [observations], []
    for index in range(len(layers)):
        layer = layers[index]
        weight, bias = _pair(layer, addresses[layer[PARAMETER] :])
        if layer[NOISE] != PLAIN:
            weight, bias = _add_noise(layer, weight, bias, addresses, noise)
        inputs = activations[layer[SOURCE]]
        if layer[SOURCE] == 0 and sparse.is_sparse(inputs):
            outputs = sparse.times_transposed(inputs, weight)
        elif len(inputs) == 1:  # a matrix product would spend longer on packing the weights than on multiplying
            outputs = np.dot(weight, inputs[0]).reshape(1, -1)
        else:
            outputs = np.dot(inputs, weight.T)
        floor = ZERO if layer[RELU] else np.float32(-np.inf)
        for row in range(outputs.shape[0]):
            for unit in range(outputs.shape[1]):
                value = outputs[row, unit] + bias[unit]
                outputs[row, unit] = floor if value < floor else value  # unlike max, this keeps a NaN
        activations.append(outputs)
        weights.append(weight)

    last = _action_output(layers)
    combined = activations[last + 1].reshape(len(observations), n_actions, -1)
    if last < len(layers) - 1:
        _subtract_mean_over_actions(combined)
        values = activations[-1]
        for row in range(combined.shape[0]):
            for action in range(n_actions):
                for atom in range(combined.shape[2]):
                    combined[row, action, atom] += values[row, atom]
    return combined, (activations, weights, noise)


@compiled
def backward(layers: np.ndarray, gradient_addresses: np.ndarray, tape: Tape, at_outputs: np.ndarray) -> None:
    """Write each parameter's gradient, given the loss's slopes along the first rows of the outputs. It uses them up."""
    activations, weights, noise = tape
    unset: np.ndarray = np.empty((0, 0), np.float32)
    slopes = [unset for _ in activations]
    last = _action_output(layers)
    if last < len(layers) - 1:
        at_values = slopes[-1] = np.zeros((len(at_outputs), at_outputs.shape[2]), np.float32)
        for row in range(at_outputs.shape[0]):
            for action in range(at_outputs.shape[1]):
                for atom in range(at_outputs.shape[2]):
                    at_values[row, atom] += at_outputs[row, action, atom]
        _subtract_mean_over_actions(at_outputs)  # this linear map is its own transpose
    slopes[last + 1] = at_outputs.reshape(len(at_outputs), -1)

    for index in range(len(layers) - 1, -1, -1):
        layer, slope, outputs = layers[index], slopes[index + 1], activations[index + 1]
        at_weight, at_bias = _pair(layer, gradient_addresses[layer[PARAMETER] :])
        for unit in range(len(at_bias)):
            at_bias[unit] = ZERO
        floor = ZERO if layer[RELU] else np.float32(-np.inf)
        for row in range(slope.shape[0]):
            for unit in range(slope.shape[1]):
                slope[row, unit] = slope[row, unit] if outputs[row, unit] > floor else ZERO
                at_bias[unit] += slope[row, unit]
        inputs = activations[layer[SOURCE]][: len(slope)]
        if layer[SOURCE] == 0 and sparse.is_sparse(inputs):
            sparse.write_weight_gradient(slope, inputs, at_weight)
        else:
            np.dot(slope.T, inputs, at_weight)
        if layer[NOISE] != PLAIN:
            _write_sigma_gradients(layer, at_weight, at_bias, gradient_addresses, noise)
        if layer[SOURCE] > 0:
            at_inputs, other_share = np.dot(slope, weights[index]), slopes[layer[SOURCE]]
            for row in range(other_share.shape[0]):  # both streams read the trunk's output
                for unit in range(other_share.shape[1]):
                    at_inputs[row, unit] += other_share[row, unit]
            slopes[layer[SOURCE]] = at_inputs


@compiled
def _pair(layer: np.ndarray, addresses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The matrix and the vector at the first two addresses."""
    matrix = carray(float_pointer(addresses[0]), (layer[N_OUT], layer[N_IN]))
    return matrix, carray(float_pointer(addresses[1]), layer[N_OUT])


@compiled
def _action_output(layers: np.ndarray) -> int:
    """The action stream's last layer is the first without a ReLU. Any after it are the value stream."""
    index = 0
    while layers[index, RELU]:
        index += 1
    return index


@compiled
def _subtract_mean_over_actions(values: np.ndarray) -> None:
    batch_size, n_actions, n_atoms = values.shape
    total, share = np.empty(n_atoms, np.float32), np.float32(1 / n_actions)
    for row in range(batch_size):
        for action in range(n_actions):
            for atom in range(n_atoms):
                total[atom] = values[row, action, atom] + (total[atom] if action else ZERO)
        for action in range(n_actions):
            for atom in range(n_atoms):
                values[row, action, atom] -= share * total[atom]


@compiled
def _add_noise(
    layer: np.ndarray, weight: np.ndarray, bias: np.ndarray, addresses: np.ndarray, noise: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    weight_sigma, bias_sigma = _pair(layer, addresses[layer[PARAMETER] + 2 :])
    noise_in, noise_out = noise[layer[NOISE] :], noise[layer[NOISE] + layer[N_IN] :]
    noisy_weight, noisy_bias = np.empty_like(weight), np.empty_like(bias)
    for unit in range(weight.shape[0]):
        scale = noise_out[unit]
        noisy_bias[unit] = bias[unit] + bias_sigma[unit] * scale
        for i in range(weight.shape[1]):
            noisy_weight[unit, i] = weight[unit, i] + weight_sigma[unit, i] * (scale * noise_in[i])
    return noisy_weight, noisy_bias


@compiled
def _write_sigma_gradients(
    layer: np.ndarray, at_weight: np.ndarray, at_bias: np.ndarray, gradient_addresses: np.ndarray, noise: np.ndarray
) -> None:
    at_weight_sigma, at_bias_sigma = _pair(layer, gradient_addresses[layer[PARAMETER] + 2 :])
    noise_in, noise_out = noise[layer[NOISE] :], noise[layer[NOISE] + layer[N_IN] :]
    for unit in range(at_weight.shape[0]):
        scale = noise_out[unit]
        at_bias_sigma[unit] = at_bias[unit] * scale
        for i in range(at_weight.shape[1]):
            at_weight_sigma[unit, i] = at_weight[unit, i] * (scale * noise_in[i])
