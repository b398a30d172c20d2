"""Checks of settings. Each returns the value in its proper type, or raises an error that says what is allowed."""

import math
from collections.abc import Collection
from numbers import Real
from typing import Any, NoReturn

import numpy as np


def refuse(name: str, value: object, allowed: str) -> NoReturn:
    raise ValueError(f"{name} must be {allowed}, not {value!r}.")


def _is_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


def number(name: str, value: Any, low: float, high: float = math.inf, *, above: bool = False) -> float:
    """A number from ``low`` to ``high``. With ``above``, ``low`` itself is out."""
    if not (_is_number(value) and low <= value <= high and not (above and value == low)):
        start = f"above {low:g}" if above else f"at least {low:g}"
        refuse(name, value, f"a number {start}" + (f" and at most {high:g}" if high < math.inf else ""))
    return float(value)


def whole_number(name: str, value: Any, low: int, high: float = math.inf) -> int:
    """Takes 1e5 as well as 100000."""
    if not (_is_number(value) and low <= value <= high and value % 1 == 0):
        limits = f"from {low} to {high:,}" if high < math.inf else f"of at least {low}"
        refuse(name, value, f"a whole number {limits}")
    return int(value)


def weights(name: str, value: Any, count: int) -> list[float]:
    is_list = isinstance(value, list | tuple | np.ndarray) and len(value) == count
    if not (is_list and all(_is_number(item) and 0 <= item < math.inf for item in value) and sum(value) > 0):
        refuse(name, value, f"a list of {count} numbers, none below 0 and not all 0")
    return [float(item) for item in value]


def number_lists(name: str, value: Any, parts: Collection[str]) -> list[list[int]]:
    """A list of whole numbers for each of ``parts``."""
    if len(value) != len(parts) or not all(isinstance(part, list | tuple | np.ndarray) for part in value):
        refuse(name, value, f"the lists [{', '.join(parts)}]")
    return [[whole_number(f"Each entry of {name}", item, -1) for item in part] for part in value]


def choice(name: str, value: Any, options: Collection[str]) -> Any:
    if not isinstance(value, str) or value not in options:
        refuse(name, value, "one of " + ", ".join(map(repr, options)))
    return value


def switch(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        refuse(name, value, "True or False")
    return bool(value)
