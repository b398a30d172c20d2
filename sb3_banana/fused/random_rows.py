"""Draws the random numbers that SB3's replay buffer would draw, without the cost of calling NumPy for them."""

import ctypes
from functools import lru_cache
from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from sb3_banana.jit import compiled


def _call_generator(_: Any, function: Any, state: Any) -> Any:
    """``uint32 function(void *state)``, the C interface that every one of NumPy's bit generators offers."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = context.get_value_type(types.ExternalFunctionPointer(types.uint32(types.intp), lambda _: 0))
        return builder.call(builder.inttoptr(arguments[0], pointer), [arguments[1]])

    return types.uint32(function, state), generate


_next_word: Any = intrinsic(_call_generator)


@lru_cache(maxsize=1)
def addresses_of(generator: np.random.BitGenerator) -> tuple[Any, int]:
    return ctypes.cast(generator.ctypes.next_uint32, ctypes.c_void_p).value, generator.ctypes.state_address


@compiled
def draw_places(function: int, state: int, n_rows: int, n_envs: int, places: np.ndarray) -> None:
    """The twin of SB3's two calls of ``np.random.randint``, whose algorithm NumPy has promised never to change.

    :param function: The address of the global generator's ``next_uint32``, and ``state`` that of its state.
    :param places: Gets the rows, and then the columns.
    """
    for axis, count in enumerate((n_rows, n_envs)):
        if count < 1:
            raise ValueError("The replay buffer is empty, so there is nothing to learn from.")
        mask = 0
        while mask < count - 1:
            mask = 2 * mask + 1
        for i in range(places.shape[1]):
            places[axis, i] = 0 if count == 1 else count  # with one choice, NumPy draws nothing
            while places[axis, i] >= count:
                places[axis, i] = _next_word(function, state) & mask
