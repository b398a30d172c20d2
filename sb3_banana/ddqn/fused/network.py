"""A ReLU MLP's forward and backward pass, in place on torch's own memory.

The tensors come as a table of addresses, ``[role, layer, WEIGHT or BIAS]``. ``widths`` are those of the input and of
every layer.
"""

import numpy as np
from numba import carray

from sb3_banana.ddqn.fused.updates import GRADIENT, ONLINE, ZERO, float_pointer, floats
from sb3_banana.jit import compiled

WEIGHT, BIAS = range(2)
ROWS_FOR_A_PRODUCT = 8  # for fewer, a matrix product spends longer on packing the weights than on multiplying


@compiled
def weights(table: np.ndarray, widths: np.ndarray, layer: int) -> np.ndarray:
    """A layer's matrix, (outputs, inputs), from one role's part of the table."""
    return carray(float_pointer(table[layer, WEIGHT]), (widths[layer + 1], widths[layer]))


@compiled
def forward(table: np.ndarray, widths: np.ndarray, inputs: np.ndarray) -> list[np.ndarray]:
    """The inputs and each layer's outputs. The last are the Q-values."""
    activations = [inputs]
    for layer in range(len(table)):
        outputs = np.dot(activations[layer], weights(table, widths, layer).T)
        bias = floats(table[layer, BIAS], widths[layer + 1])
        floor = ZERO if layer < len(table) - 1 else np.float32(-np.inf)
        for row in range(outputs.shape[0]):
            for unit in range(outputs.shape[1]):
                value = outputs[row, unit] + bias[unit]
                outputs[row, unit] = floor if value < floor else value  # unlike max, this keeps a NaN
        activations.append(outputs)
    return activations


@compiled
def backward(tables: np.ndarray, widths: np.ndarray, activations: list[np.ndarray], slopes: np.ndarray) -> None:
    """Write the gradients, given the loss's ``slopes`` along the Q-values of the first rows of ``activations``."""
    for layer in range(tables.shape[1] - 1, -1, -1):
        inputs = activations[layer][: len(slopes)]
        np.dot(slopes.T, inputs, weights(tables[GRADIENT], widths, layer))
        bias_gradient = floats(tables[GRADIENT, layer, BIAS], widths[layer + 1])
        for unit in range(len(bias_gradient)):
            bias_gradient[unit] = ZERO
        for row in range(slopes.shape[0]):
            for unit in range(slopes.shape[1]):
                bias_gradient[unit] += slopes[row, unit]
        if layer > 0:
            slopes = np.dot(slopes, weights(tables[ONLINE], widths, layer))
            for row in range(slopes.shape[0]):
                for unit in range(slopes.shape[1]):
                    slopes[row, unit] = slopes[row, unit] if inputs[row, unit] > ZERO else ZERO


@compiled
def best_action(q_values: np.ndarray) -> int:
    best = 0
    for action in range(1, len(q_values)):
        if q_values[action] > q_values[best]:
            best = action
    return best


@compiled
def greedy_actions(table: np.ndarray, widths: np.ndarray, observations: np.ndarray, actions: np.ndarray) -> None:
    if len(observations) >= ROWS_FOR_A_PRODUCT:
        q_values = forward(table, widths, observations)[-1]
        for row in range(len(observations)):
            actions[row] = best_action(q_values[row])
        return
    for row in range(len(observations)):
        values = observations[row]
        for layer in range(len(table)):
            values = np.dot(weights(table, widths, layer), values)
            bias = floats(table[layer, BIAS], widths[layer + 1])
            for unit in range(len(values)):
                values[unit] += bias[unit]
                if layer < len(table) - 1 and values[unit] < ZERO:
                    values[unit] = ZERO
        actions[row] = best_action(values)
