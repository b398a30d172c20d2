"""How this package compiles with Numba: cached on disk, and with a word to the user when a run has to wait."""

import sys
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numba.core import event

Function = TypeVar("Function", bound=Callable[..., Any])


def compiled(function: Function) -> Function:
    """Compile ``function`` on its first call. Division by zero gives inf or NaN, as in NumPy.

    Numba renews a cached function only when that function's own file changes. After editing a constant or a callee in
    another file, run ``make clean``.
    """
    try:
        return cast(Function, numba.njit(function, cache=True, error_model="numpy"))
    except RuntimeError:  # neither the install nor the user's cache folder can be written to
        return cast(Function, numba.njit(function, error_model="numpy"))


class _CompileNotice(event.Listener):
    """Numba sends its compile event only after a miss in the cache."""

    given = False

    def on_start(self, compilation: event.Event) -> None:
        if not self.given and str(compilation.data["dispatcher"].py_func.__module__).startswith("sb3_banana."):
            self.given = True
            print("sb3-banana: compiling for this machine. Later runs reuse the result.", file=sys.stderr, flush=True)

    def on_end(self, compilation: event.Event) -> None:
        pass


event.register("numba:compile", _CompileNotice())
