"""Each kind of layer: its forward pass, and below that its backward pass.

Activations are ``(batch, values)``. A forward pass fills ``outputs``. A backward pass gets the loss's ``slope`` along
those, which it may use up. It writes the gradients ``at`` its parameters, and returns the slope along its inputs.
"""

from functools import partial
from typing import Any

import numpy as np
from numba import carray

from sb3_banana.fused.kernels import sparse
from sb3_banana.fused.kernels.categorical import exp
from sb3_banana.fused.kernels.updates import ZERO, float_pointer
from sb3_banana.jit import compiled

Pair = tuple[np.ndarray, np.ndarray]  # a weight as (units, fan_in), and its bias
SATURATED = 10.0  # from here on, tanh is 1 in float32


@compiled
def pair(layer: Any, addresses: np.ndarray) -> Pair:
    """The layer's weight and bias, from the ``addresses`` of all the network's. Its sigmas lie two places on."""
    weight, bias = addresses[layer.parameter], addresses[layer.parameter + 1]
    return carray(float_pointer(weight), (layer.units, layer.fan_in)), carray(float_pointer(bias), layer.units)


@compiled
def linear(layer: Any, own: Pair, inputs: np.ndarray, outputs: np.ndarray) -> None:
    weight, bias = own
    if len(inputs) == 1:  # a matrix product would spend longer on packing the weights than on multiplying
        np.dot(weight, inputs[0], outputs[0])
    elif layer.source == 0 and sparse.is_sparse(inputs):
        sparse.multiply(weight, inputs, outputs, sparse.FORWARD)
    else:
        np.dot(inputs, weight.T, outputs)
    lowest = ZERO if layer.rectifies else np.float32(-np.inf)
    for row in range(len(outputs)):
        for unit in range(len(bias)):
            value = outputs[row, unit] + bias[unit]
            outputs[row, unit] = lowest if value < lowest else value


@compiled
def linear_backward(layer: Any, own: Pair, at: Pair, inputs: np.ndarray, slope: np.ndarray, goes_on: bool) -> Any:
    """:param goes_on: Whether any layer before this one needs the result."""
    _sum_rows(slope, at[1])
    if layer.source == 0 and sparse.is_sparse(inputs):
        sparse.multiply(at[0], inputs, slope, sparse.BACKWARD)
    else:
        np.dot(slope.T, inputs, at[0])
    return np.dot(slope, own[0]) if goes_on else slope


@compiled
def add_noise(means: Pair, sigmas: Pair, noise: np.ndarray) -> Pair:
    """A noisy layer is a linear one with these weights. ``noise`` holds a value for each input, then each output."""
    weight, bias = np.empty_like(means[0]), np.empty_like(means[1])
    for unit in range(len(weight)):
        scale = noise[weight.shape[1] + unit]
        bias[unit] = means[1][unit] + sigmas[1][unit] * scale
        for i in range(weight.shape[1]):
            weight[unit, i] = means[0][unit, i] + sigmas[0][unit, i] * (scale * noise[i])
    return weight, bias


@compiled
def add_noise_backward(at_means: Pair, at_sigmas: Pair, noise: np.ndarray) -> None:
    n_out, n_in = at_means[0].shape
    for unit in range(n_out):
        scale = noise[n_in + unit]
        at_sigmas[1][unit] = at_means[1][unit] * scale
        for i in range(n_in):
            at_sigmas[0][unit, i] = at_means[0][unit, i] * (scale * noise[i])


@compiled
def convolution(layer: Any, own: Pair, inputs: np.ndarray, outputs: np.ndarray) -> None:
    sparse.convolve(layer, own[0], inputs, outputs, sparse.FORWARD)
    planes = outputs.reshape(len(outputs), layer.units, -1)
    for row in range(len(planes)):
        for unit in range(layer.units):
            bias = own[1][unit]
            for cell in range(planes.shape[2]):
                planes[row, unit, cell] += bias


@compiled
def convolution_backward(layer: Any, own: Pair, at: Pair, inputs: np.ndarray, slope: np.ndarray, goes_on: bool) -> Any:
    sums = np.empty(layer.n_out, np.float32)
    _sum_rows(slope, sums)
    for unit, plane in enumerate(sums.reshape(layer.units, -1)):
        at[1][unit] = plane.sum()
    sparse.write_kernel_gradient(layer, slope, inputs, at[0])
    at_inputs = np.empty_like(inputs)
    if goes_on:  # by a convolution of the slope, in which planes and filters change places
        swapped = own[0].reshape(layer.units, -1, layer.kernel[0] * layer.kernel[1]).transpose((1, 0, 2)).copy()
        sparse.convolve(layer, swapped.reshape(len(swapped), -1), slope, at_inputs, sparse.BACKWARD)
    return at_inputs


@compiled
def layer_norm(layer: Any, own: Pair, inputs: np.ndarray, outputs: np.ndarray) -> None:
    gain, bias, groups, normal = (
        own[0].ravel(),
        own[1],
        inputs.reshape(-1, layer.units),
        outputs.reshape(-1, layer.units),
    )
    for group in range(len(groups)):
        mean, factor = _normalizing(groups[group], layer.eps)
        for i in range(len(gain)):
            normal[group, i] = (groups[group, i] - mean) * factor * gain[i] + bias[i]


@partial(compiled, sums_in_any_order=True)
def layer_norm_backward(layer: Any, own: Pair, at: Pair, inputs: np.ndarray, slope: np.ndarray) -> np.ndarray:
    gain, at_gain, groups, slopes = (
        own[0].ravel(),
        at[0].ravel(),
        inputs.reshape(-1, len(at[1])),
        slope.reshape(-1, len(at[1])),
    )
    _sum_rows(slopes, at[1])
    at_gain.fill(0)
    share = np.float32(1 / len(gain))
    for group in range(len(groups)):
        (mean, factor), total, along_normal = _normalizing(groups[group], layer.eps), ZERO, ZERO
        for i in range(len(gain)):
            normal = (groups[group, i] - mean) * factor
            at_gain[i] += slopes[group, i] * normal
            total += slopes[group, i] * gain[i]
            along_normal += slopes[group, i] * gain[i] * normal
        for i in range(len(gain)):
            normal = (groups[group, i] - mean) * factor
            slopes[group, i] = factor * (slopes[group, i] * gain[i] - share * (total + normal * along_normal))
    return slope


@compiled
def relu(inputs: np.ndarray, outputs: np.ndarray) -> None:
    for i in range(inputs.size):
        outputs.flat[i] = ZERO if inputs.flat[i] < 0 else inputs.flat[i]  # unlike max, this keeps a NaN


@compiled
def relu_backward(outputs: np.ndarray, slope: np.ndarray) -> np.ndarray:
    for i in range(slope.size):
        slope.flat[i] = slope.flat[i] if outputs.flat[i] > 0 else ZERO
    return slope


@compiled
def tanh(inputs: np.ndarray, outputs: np.ndarray) -> None:
    for i in range(inputs.size):
        size = np.float64(abs(inputs.flat[i]))
        power = exp(2 * (SATURATED if size > SATURATED else size))
        outputs.flat[i] = np.copysign(np.float32(power - 1) / np.float32(power + 1), inputs.flat[i])


@compiled
def tanh_backward(outputs: np.ndarray, slope: np.ndarray) -> np.ndarray:
    for i in range(slope.size):
        slope.flat[i] *= np.float32(1) - outputs.flat[i] * outputs.flat[i]
    return slope


@compiled
def joint_values(matrix: np.ndarray, inputs: np.ndarray, outputs: np.ndarray) -> np.ndarray:
    """The same fixed ``matrix`` serves each atom. With its transpose, this is the backward pass."""
    if inputs.shape[1] == len(matrix):
        return np.dot(inputs, matrix, outputs)
    for row in range(len(inputs)):
        np.dot(matrix.T, inputs[row].reshape(len(matrix), -1), outputs[row].reshape(matrix.shape[1], -1))
    return outputs


@compiled
def dueling(advantages: np.ndarray, values: np.ndarray, outputs: np.ndarray) -> None:
    n_atoms = values.shape[1]
    sums, share = _sum_actions(advantages, n_atoms), np.float32(n_atoms / advantages.shape[1])
    own, combined = advantages.reshape(len(values), -1, n_atoms), outputs.reshape(len(values), -1, n_atoms)
    for row in range(len(values)):
        for action in range(own.shape[1]):
            for atom in range(n_atoms):
                combined[row, action, atom] = own[row, action, atom] - share * sums[row, atom] + values[row, atom]


@compiled
def dueling_backward(slope: np.ndarray, n_atoms: int) -> tuple[np.ndarray, np.ndarray]:
    """The slopes along the advantages and along the values. Taking away a mean is its own transpose."""
    at_advantages, at_values = np.empty_like(slope), _sum_actions(slope, n_atoms)
    dueling(slope, np.zeros_like(at_values), at_advantages)
    return at_advantages, at_values


@compiled
def _sum_actions(values: np.ndarray, n_atoms: int) -> np.ndarray:
    sums, by_action = np.empty((len(values), n_atoms), np.float32), values.reshape(len(values), -1, n_atoms)
    for row in range(len(values)):
        _sum_rows(by_action[row], sums[row])
    return sums


@compiled
def _sum_rows(values: np.ndarray, sums: np.ndarray) -> None:
    sums.fill(0)
    for row in range(len(values)):
        for i in range(len(sums)):
            sums[i] += values[row, i]


@partial(compiled, sums_in_any_order=True)
def _normalizing(values: np.ndarray, eps: float) -> tuple[Any, Any]:
    """The mean of ``values``, and one over their standard deviation."""
    total = squares = ZERO
    for i in range(len(values)):
        total += values[i]
    mean = total / np.float32(len(values))
    for i in range(len(values)):
        squares += (values[i] - mean) * (values[i] - mean)
    return mean, np.float32(1 / np.sqrt(squares / len(values) + eps))
