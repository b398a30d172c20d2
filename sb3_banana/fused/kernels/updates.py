"""Clipping, Adam and the soft update, in place on torch's own memory.

The tensors come as ``tables`` of addresses, ``[role, parameter]``, with the parameters' ``sizes``. Unlike a tuple of
arrays, a table costs nothing to pass and needs no new compilation for each depth of network. An address of 0 means
that a parameter has no gradient.
"""

import math
from typing import Any

import numpy as np
from numba import carray, types
from numba.extending import intrinsic

from sb3_banana.jit import compiled

ONLINE, TARGET, GRADIENT, FIRST_MOMENT, SECOND_MOMENT, STEP_COUNT = ROLES = range(6)
# The moments of a dead unit's weights decay toward zero for ever, and a CPU is very slow on denormal numbers.
NEGLIGIBLE = np.float32(1e-30)
NEGLIGIBLE_WEIGHT = np.float32(1e-15)  # so do its weights under weight decay, and they get multiplied by each other
ZERO = np.float32(0.0)


def _cast_address(_: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(signature.return_type))

    return types.CPointer(types.float32)(address), generate


float_pointer: Any = intrinsic(_cast_address)


@compiled
def floats(address: int, size: int) -> np.ndarray:
    return carray(float_pointer(address), size)


@compiled
def clip_gradient(tables: np.ndarray, sizes: np.ndarray, max_norm: float) -> None:
    """``torch.nn.utils.clip_grad_norm_``."""
    gradients = [floats(tables[GRADIENT, i], size) for i, size in enumerate(sizes) if tables[GRADIENT, i]]
    squares = 0.0
    for gradient in gradients:
        squares += np.dot(gradient, gradient)
    scale = np.float32(min(max_norm / (math.sqrt(squares) + 1e-6), 1.0))
    for gradient in gradients:
        for i in range(len(gradient)):
            gradient[i] *= scale


@compiled
def adam_step(
    tables: np.ndarray, sizes: np.ndarray, rate: float, beta1: float, beta2: float, eps: float, decay: float
) -> None:
    """``torch.optim.Adam.step``, or that of ``AdamW`` with a weight decay of ``decay``."""
    kept = np.float32(1.0 - rate * decay)
    first_rate, second_rate, second_decay = np.float32(1.0 - beta1), np.float32(1.0 - beta2), np.float32(beta2)
    for parameter, size in enumerate(sizes):
        addresses = tables[:, parameter]
        if not addresses[GRADIENT]:
            continue
        step_count = carray(float_pointer(addresses[STEP_COUNT]), 1)
        step_count[0] += 1
        step_size = np.float32(rate / (1.0 - beta1 ** step_count[0]))
        unbias = np.float32(1.0 / math.sqrt(1.0 - beta2 ** step_count[0]))
        values, gradient = floats(addresses[ONLINE], size), floats(addresses[GRADIENT], size)
        firsts, seconds = floats(addresses[FIRST_MOMENT], size), floats(addresses[SECOND_MOMENT], size)
        for i in range(size):
            first = firsts[i] + first_rate * (gradient[i] - firsts[i])
            second = second_decay * seconds[i] + second_rate * gradient[i] * gradient[i]
            firsts[i] = first = ZERO if abs(first) < NEGLIGIBLE else first
            seconds[i] = second = ZERO if second < NEGLIGIBLE else second
            value = kept * values[i] - step_size * first / (np.sqrt(second) * unbias + np.float32(eps))
            values[i] = ZERO if abs(value) < NEGLIGIBLE_WEIGHT else value


@compiled
def soft_update(tables: np.ndarray, sizes: np.ndarray, tau: float) -> None:
    """SB3's ``polyak_update``."""
    taken, kept = np.float32(tau), np.float32(1.0 - tau)
    for parameter, size in enumerate(sizes):
        online, target = floats(tables[ONLINE, parameter], size), floats(tables[TARGET, parameter], size)
        for i in range(size):
            value = kept * target[i] + taken * online[i]
            target[i] = ZERO if abs(value) < NEGLIGIBLE_WEIGHT else value
