"""A ReLU MLP's forward pass, backward pass and Adam step, in place on torch's own memory.

The tensors come as a table of addresses, ``[role, layer, WEIGHT or BIAS]``. Unlike a tuple of arrays, a table costs
nothing to pass and needs no new compilation for each depth. ``widths`` are those of the input and of every layer.
"""

import math
from typing import Any

import numpy as np
from numba import carray, types
from numba.extending import intrinsic

from sb3_banana.jit import compiled

ONLINE, TARGET, GRADIENT, FIRST_MOMENT, SECOND_MOMENT, STEP_COUNT = range(6)
WEIGHT, BIAS = range(2)
# The moments of a dead unit's weights decay toward zero for ever, and a CPU is very slow on denormal numbers.
NEGLIGIBLE = np.float32(1e-30)
ZERO = np.float32(0.0)


@intrinsic
def float_pointer(_: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(signature.return_type))

    return types.CPointer(types.float32)(address), generate


@compiled
def weights(table: np.ndarray, widths: np.ndarray, layer: int) -> np.ndarray:
    """A layer's matrix, (outputs, inputs), from one role's part of the table."""
    return carray(float_pointer(table[layer, WEIGHT]), (widths[layer + 1], widths[layer]))


@compiled
def flat(table: np.ndarray, widths: np.ndarray, layer: int, part: int) -> np.ndarray:
    return carray(float_pointer(table[layer, part]), widths[layer + 1] * (widths[layer] if part == WEIGHT else 1))


@compiled
def forward(table: np.ndarray, widths: np.ndarray, inputs: np.ndarray) -> list[np.ndarray]:
    """The inputs and each layer's outputs. The last are the Q-values."""
    activations = [inputs]
    for layer in range(len(table)):
        outputs = np.dot(activations[layer], weights(table, widths, layer).T)
        bias = flat(table, widths, layer, np.int64(BIAS))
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
        bias_gradient = flat(tables[GRADIENT], widths, layer, np.int64(BIAS))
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
def clip_gradient(tables: np.ndarray, widths: np.ndarray, max_norm: float) -> None:
    """``torch.nn.utils.clip_grad_norm_``."""
    gradients = [flat(tables[GRADIENT], widths, index // 2, index % 2) for index in range(2 * tables.shape[1])]
    squares = 0.0
    for gradient in gradients:
        squares += np.dot(gradient, gradient)
    scale = np.float32(min(max_norm / (math.sqrt(squares) + 1e-6), 1.0))
    for gradient in gradients:
        for i in range(len(gradient)):
            gradient[i] *= scale


@compiled
def adam_step(tables: np.ndarray, widths: np.ndarray, rate: float, beta1: float, beta2: float, eps: float) -> None:
    """``torch.optim.Adam.step``."""
    first_rate, second_rate, second_decay = np.float32(1.0 - beta1), np.float32(1.0 - beta2), np.float32(beta2)
    for layer in range(tables.shape[1]):
        for part in range(2):
            step_count = carray(float_pointer(tables[STEP_COUNT, layer, part]), 1)
            step_count[0] += 1
            step_size = np.float32(rate / (1.0 - beta1 ** step_count[0]))
            unbias = np.float32(1.0 / math.sqrt(1.0 - beta2 ** step_count[0]))
            values, gradient = flat(tables[ONLINE], widths, layer, part), flat(tables[GRADIENT], widths, layer, part)
            firsts = flat(tables[FIRST_MOMENT], widths, layer, part)
            seconds = flat(tables[SECOND_MOMENT], widths, layer, part)
            for i in range(len(values)):
                first = firsts[i] + first_rate * (gradient[i] - firsts[i])
                second = second_decay * seconds[i] + second_rate * gradient[i] * gradient[i]
                firsts[i] = first = ZERO if abs(first) < NEGLIGIBLE else first
                seconds[i] = second = ZERO if second < NEGLIGIBLE else second
                values[i] -= step_size * first / (np.sqrt(second) * unbias + np.float32(eps))


@compiled
def soft_update(tables: np.ndarray, widths: np.ndarray, tau: float) -> None:
    """SB3's ``polyak_update``."""
    taken, kept = np.float32(tau), np.float32(1.0 - tau)
    for layer in range(tables.shape[1]):
        for part in range(2):
            online, target = flat(tables[ONLINE], widths, layer, part), flat(tables[TARGET], widths, layer, part)
            for i in range(len(target)):
                target[i] = kept * target[i] + taken * online[i]


@compiled
def best_action(q_values: np.ndarray) -> int:
    best = 0
    for action in range(1, len(q_values)):
        if q_values[action] > q_values[best]:
            best = action
    return best


@compiled
def greedy_actions(table: np.ndarray, widths: np.ndarray, observations: np.ndarray, actions: np.ndarray) -> None:
    """Row by row: for so few rows, a matrix product spends longer on packing the weights than on multiplying."""
    for row in range(len(observations)):
        values = observations[row]
        for layer in range(len(table)):
            values = np.dot(weights(table, widths, layer), values)
            bias = flat(table, widths, layer, np.int64(BIAS))
            for unit in range(len(values)):
                values[unit] += bias[unit]
                if layer < len(table) - 1 and values[unit] < ZERO:
                    values[unit] = ZERO
        actions[row] = best_action(values)
