"""Reading the pickles of a zip or a run folder without running code that is stored in them.

A pickle is a program that calls whatever it names. Here it can call only the builders of plain data that are listed
below. Any other name is kept as text, and is imported afterward only where a class of a known kind belongs.
"""

import base64
import io
import pathlib
import pickle
import sys
from collections import Counter, OrderedDict, deque
from copy import copy
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

import gymnasium as gym
import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.running_mean_std import RunningMeanStd
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.type_aliases import TrainFreq, TrainFrequencyUnit
from stable_baselines3.common.vec_env import VecNormalize

from sb3_banana.checks import class_by_name

if sys.version_info < (3, 13):  # that release pickles a Path under this name, which trusted loads must find too
    sys.modules.setdefault("pathlib._local", pathlib)

# The kind of class that may be named under each key, and anywhere below it.
_KINDS: dict[str, type] = {
    "policy_class": BasePolicy,
    "policy_kwargs": th.nn.Module,
    "features_extractor_class": BaseFeaturesExtractor,
    "optimizer_class": th.optim.Optimizer,
    "env_wrapper": gym.Wrapper,
}


class StoredCodeError(ValueError):
    """A pickle needs more than the list allows."""


def unpickle_attribute(path: Path, key: str, pickled: dict[str, str]) -> Any:
    """An attribute of the zip at ``path``, from its entry in ``read_settings``."""
    return _Unpickler(base64.b64decode(pickled[":serialized:"]), f"The {key} in {path}").read(_KINDS.get(key))


def unpickle_normalizer(path: Path) -> VecNormalize:
    """The ``vecnormalize.pkl`` of a run folder."""
    normalizer = _Unpickler(path.read_bytes(), str(path)).read(None)
    if not isinstance(normalizer, VecNormalize):
        raise ValueError(f"{path} does not hold a VecNormalize.")
    return normalizer


class _FreshGenerator(np.random.Generator):
    """Stands in for the random generator that a space is saved with, whose pickle differs between NumPy's releases."""

    def __init__(self, *saved: object) -> None:
        super().__init__(np.random.PCG64(0))

    def __setstate__(self, saved: object) -> None:
        pass


def _plain_dtype(code: str, *flags: bool) -> np.dtype:
    if np.dtype(code).kind not in "biufcSU":
        raise pickle.UnpicklingError("an array of Python objects")
    return np.dtype(code, copy=True)  # the pickle goes on to set its state


_CLASSES: tuple[Any, ...] = (
    *(spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary, spaces.Dict, spaces.Tuple, spaces.Text),
    *(Counter, OrderedDict, deque, range, complex, copy, TrainFreq, TrainFrequencyUnit, VecNormalize, RunningMeanStd),
    *(np.float16, np.float32, np.float64, np.int8, np.int16, np.int32, np.int64, np.uint8, np.bool_),
)
_LISTED: dict[str, Any] = {f"{cls.__module__}.{cls.__name__}": cls for cls in _CLASSES} | {
    **dict.fromkeys(("pathlib.PosixPath", "pathlib.WindowsPath"), Path),
    "numpy.dtype": _plain_dtype,
    "numpy.ndarray": None,  # only ever an argument of the next. Called, it could read any bytes as pointers.
    "numpy._core.multiarray._reconstruct": lambda *_: np.empty(0),
    "numpy._core.multiarray.scalar": np.float64(0).__reduce__()[0],
    "numpy._core.numeric._frombuffer": np.zeros(1).__reduce_ex__(5)[0],
}


@dataclass(eq=False)
class _Unlisted:
    name: str

    def __call__(self, *arguments: object) -> NoReturn:
        raise pickle.UnpicklingError(f"a call of {self.name}")

    __setstate__ = __call__


class _Unpickler(pickle.Unpickler):
    """:param what: Names the pickle at the start of a message."""

    def __init__(self, content: bytes, what: str) -> None:
        super().__init__(io.BytesIO(content))
        self._what = what
        self._unlisted: list[_Unlisted] = []

    def find_class(self, module: str, name: str) -> Any:
        if module.startswith(("numpy.random.", "gym.utils.seeding")):
            return _FreshGenerator
        # NumPy 1, the old gym and Python 3.13 have the same classes under other names.
        today = module.replace("numpy.core.", "numpy._core.").replace("gym.spaces.", "gymnasium.spaces.")
        today = today.replace("pathlib._local", "pathlib")
        if f"{today}.{name}" in _LISTED:
            return _LISTED[f"{today}.{name}"]
        self._unlisted.append(_Unlisted(f"{module}.{name}"))
        return self._unlisted[-1]

    def read(self, kind: type | None) -> Any:
        """The pickle's value, in which subclasses of ``kind`` may be named."""
        try:
            value = self.load()
        except Exception as error:  # on a damaged pickle, Python raises errors of almost any type
            self._refuse_unlisted()
            raise StoredCodeError(f"{self._what} is damaged, or is not plain data ({error}).") from error
        value = value if kind is None else self._with_classes(value, kind)
        self._refuse_unlisted()
        return value

    def _with_classes(self, value: Any, kind: type) -> Any:
        if type(value) is dict:
            return {
                self._with_classes(key, kind): self._with_classes(part, _KINDS.get(key, kind))
                for key, part in value.items()
            }
        if type(value) in (list, tuple):
            return type(value)(self._with_classes(part, kind) for part in value)
        if not isinstance(value, _Unlisted):
            return value
        self._unlisted = [other for other in self._unlisted if other is not value]
        try:
            return class_by_name("class", value.name, kind, trust=False)
        except ValueError as error:
            is_missing = error.__cause__ is not None  # and the message says how to name its module
            raise (ValueError if is_missing else StoredCodeError)(f"{self._what} cannot be loaded. {error}") from error

    def _refuse_unlisted(self) -> None:
        if names := [unlisted.name for unlisted in self._unlisted]:
            is_copied = names[0].startswith("cloudpickle.")  # which copies in whatever has no module to come from
            held = "a lambda, or a class or function of a script or notebook" if is_copied else ", ".join(names[:5])
            raise StoredCodeError(f"{self._what} holds {held}, and loading that could run any code.")
