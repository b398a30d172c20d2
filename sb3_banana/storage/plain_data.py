"""Storing the options of an environment or a wrapper, so that they come back equal or are known to be missing.

JSON would turn a tuple into a list and the key 0 into "0", so such a value is stored as a pickle of its own.
"""

import base64
import io
import json
import pickle
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cloudpickle
from gymnasium import Env, Space

from sb3_banana.checks import import_advice, searching
from sb3_banana.storage.secrets import is_secret, masked
from sb3_banana.storage.unpickling import unpickle_attribute

MAX_BYTES = 100_000  # of one option
TRUST_ADVICE = "If you trust whoever made the file, pass --trust (trust=True in Python)."


@dataclass(frozen=True)
class Missing:
    """Stands for a value that was left out. ``reason`` ends the sentence "It was not saved, because ..."."""

    reason: str


@dataclass(frozen=True, repr=False)
class Pickled:
    """Stands for a value, such as a function or an object of the user's, that cannot be read without running code."""

    text: str


SECRET, LARGE = Missing("it is secret"), Missing(f"it takes more than {MAX_BYTES:,} bytes")


class _Inspector(cloudpickle.Pickler):
    """Sees each part of a value as it is pickled, however deep, and stops at one that must not be saved."""

    def __init__(self) -> None:
        self.file = io.BytesIO()
        super().__init__(self.file)

    def persistent_id(self, part: Any) -> None:
        if self.file.tell() + (len(part) if isinstance(part, str) else 0) > MAX_BYTES:
            raise pickle.PicklingError(LARGE)
        named = part._asdict() if isinstance(part, tuple) and hasattr(part, "_asdict") else part
        has_secret = isinstance(named, dict) and any(is_secret(*item) for item in named.items())
        is_text = type(part) is str or (type(part) in (list, tuple) and all(type(item) is str for item in part))
        if has_secret or (is_text and masked(part) != part):
            raise pickle.PicklingError(SECRET)


def encode(name: str, value: Any, is_checked: bool = True) -> Any:
    """The option ``name`` as JSON data. Unless ``is_checked`` is off, one that is secret or large is left out."""
    if is_checked and not isinstance(value, Missing | Pickled):
        inspector = _Inspector()
        try:
            inspector.dump([{name: value}, None])  # the size is checked on reaching the last part
        except Exception as error:  # pickling runs the value's own code, which may raise anything
            value = next((x for x in error.args if isinstance(x, Missing)), Missing("it cannot be pickled"))
    if isinstance(value, Missing):
        return {":missing:": value.reason}
    with suppress(TypeError, ValueError):
        if repr(json.loads(json.dumps(value))) == repr(value):
            return json.loads(json.dumps(value))
    text = value.text if isinstance(value, Pickled) else base64.b64encode(cloudpickle.dumps(value)).decode()
    return {":pickled:": text}


def decode(name: str, data: Any) -> Any:
    """The value that ``encode`` was given, or else a ``Missing`` or a ``Pickled``. It runs no stored code."""
    if not isinstance(data, dict) or data.keys().isdisjoint((":missing:", ":pickled:")):
        return data
    if ":missing:" in data:
        return Missing(data[":missing:"])
    with suppress(ValueError):
        value = unpickle_attribute(Path(), name, {":serialized:": data[":pickled:"]})
        # That function puts fresh random generators in place of saved ones, which suits only a space.
        if isinstance(value, Space) or b"numpy.random" not in base64.b64decode(data[":pickled:"]):
            return value
    return Pickled(data[":pickled:"])


def encode_all(options: dict[str, Any] | None) -> Any:
    return options and {name: encode(name, value) for name, value in options.items()}


def decode_all(options: dict[str, Any] | None) -> Any:
    return options and {name: decode(name, data) for name, data in options.items()}


def is_same(first: Any, second: Any) -> bool:
    """In place of ``==``, which fails on arrays and tells an object from its copy."""
    with suppress(Exception):  # not everything can be pickled
        return cloudpickle.dumps(deepcopy(first)) == cloudpickle.dumps(deepcopy(second)) or bool(first == second)
    return first is second


def is_same_as_json(value: Any, original: Any) -> bool:
    """Whether ``value`` is what the first releases, which used JSON alone, made of ``original``."""
    with suppress(TypeError, ValueError):
        return repr(value) == repr(json.loads(json.dumps(original)))
    return False


def usable(value: Any, what: str, advice: str, trust: bool) -> Any:
    """A decoded value, ready for use.

    :param what: Names it at the start of a message.
    :param advice: What to do if it is missing.
    """
    if isinstance(value, Missing):
        raise ValueError(f"{what} was not saved, because {value.reason}. {advice}")
    if not isinstance(value, Pickled):
        return value
    if not trust:
        raise ValueError(f"{what} is not plain data, and loading it could run any code. {TRUST_ADVICE} {advice}")
    try:
        with searching(own_folders=True):
            value = pickle.loads(base64.b64decode(value.text))
    except (ImportError, AttributeError) as error:
        raise ValueError(f"{what} cannot be imported ({error}). {import_advice(error)}") from error
    if isinstance(getattr(value, "__self__", None), Env):  # as earlier releases saved ActionMasker's method
        raise ValueError(f"{what} is a method of a frozen copy of the environment. {advice}")
    return value
