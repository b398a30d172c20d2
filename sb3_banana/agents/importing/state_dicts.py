"""Finding a network's weights in a file that ``torch.save`` wrote, without running any code from it."""

import pickle
import pickletools
import warnings
import zipfile
from argparse import Namespace
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch as th

MAX_BYTES = 500_000_000
_MAX_NESTING = 4
# Values of these types hold no weights, so they are read as None and never built.
_SKIPPED_TYPES = [
    *(f"builtins.{name}" for name in ("bool", "int", "float", "str", "list", "tuple", "dict", "range", "frozenset")),
    *(f"datetime.{name}" for name in ("date", "time", "datetime", "timedelta", "timezone")),
    *(
        f"{module}.{name}"
        for module in ("pathlib", "pathlib._local")  # the latter in Python 3.13
        for name in ("PosixPath", "WindowsPath", "PurePosixPath", "PureWindowsPath")
    ),
]
StateDict = dict[str, th.Tensor]


def read_state_dict(path: Path, key: str | None = None) -> tuple[str, StateDict]:
    """Where in the file the network was found, and its tensors. A ``ValueError`` gives the reason why there is none."""
    networks = dict(_find_networks(_load(path)))
    key = _choose(networks, key)
    return key, networks[key]


def _load(path: Path) -> Any:
    if not path.is_file():
        raise FileNotFoundError(f"No file {path}.")
    if path.stat().st_size > MAX_BYTES:
        raise ValueError(f"it is larger than the {MAX_BYTES // 10**6} MB that a checkpoint may be.")
    with _allowing_only(_data_types()), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about pickle protocols and storage types of old releases
        try:
            return th.load(path, map_location="cpu", weights_only=True)
        except PermissionError:
            raise
        except Exception as error:  # on a damaged file, torch raises errors of almost any type
            raise ValueError(_why_unreadable(path, error)) from error


@contextmanager
def _allowing_only(types: list[Any]) -> Iterator[None]:
    """Torch has one list for the whole process, and its own ``safe_globals`` would take the user's entries off it."""
    users = th.serialization.get_safe_globals()
    th.serialization.clear_safe_globals()
    try:
        with th.serialization.safe_globals(types):
            yield
    finally:
        th.serialization.add_safe_globals(users)


def _why_unreadable(path: Path, error: Exception) -> str:
    with suppress(Exception), path.open("rb") as file:
        # The pickles are only scanned, to see that they are whole. Torch's older format has three before the content.
        is_zip = zipfile.is_zipfile(path)
        pickles: Any = [(next(zipfile.Path(path).iterdir()) / "data.pkl").read_bytes()] if is_zip else [file] * 4
        protocol: Any = max(arg or 0 for one in pickles for op, arg, _ in pickletools.genops(one) if op.name == "PROTO")
        advice = "Save it again with torch.save(network.state_dict(), PATH), and no other argument."
        if protocol > 3:
            return f"it uses pickle protocol {protocol}, which torch cannot read safely. {advice}"
        if isinstance(error, pickle.UnpicklingError):
            names = sorted(th.serialization.get_unsafe_globals_in_checkpoint(path)) if is_zip else []
            held = "a pickled module or other Python object" + (f" ({', '.join(names)})" if names else "")
            return f"it holds {held}, and loading that could run code. {advice}"
    return (
        "it is not a state dict written by torch.save, or it is truncated. (A Stable-Baselines3 zip needs no import.)"
    )


def _data_types() -> list[Any]:
    """The plain data that checkpoints hold beside weights. NumPy's goes by the names of NumPy 1 or 2."""
    builders = {"scalar": np.float64(0).__reduce__()[0], "_reconstruct": np.zeros(0).__reduce__()[0]}
    named = [(f, f"numpy.{core}.multiarray.{name}") for name, f in builders.items() for core in ("core", "_core")]
    named.append((lambda *_: [], "collections.deque"))  # torch's safe reader can fill only a list
    named.append((lambda *_: {}, "collections.defaultdict"))  # or a plain dict
    named += [(lambda *_: None, name) for name in _SKIPPED_TYPES]
    dtypes = (type(np.dtype(code)) for code in "?bBhHiIlLqQefdgFDSU")
    return [*named, Namespace, SimpleNamespace, np.ndarray, np.dtype, *dtypes]


def _find_networks(content: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[str, StateDict]]:
    """Each state dict in ``content``, with the dotted keys that lead to it."""
    if isinstance(content, list | tuple):
        content = dict(enumerate(content[:10]))  # a few things saved side by side; a long list holds scores
    if not isinstance(content, Mapping) or len(path) > _MAX_NESTING:
        return
    tensors = {str(name): value for name, value in content.items() if isinstance(value, th.Tensor)}
    if any("weight" in name for name in tensors):
        for prefix, network in _split_networks(tensors).items():
            yield ".".join(filter(None, (*path, prefix))), network
    for name, value in content.items():
        yield from _find_networks(value, (*path, str(name)))


def _split_networks(tensors: StateDict) -> dict[str, StateDict]:
    """The state dict of a whole agent holds its online and target networks side by side, under two prefixes."""
    parts: dict[str, StateDict] = defaultdict(dict)
    for name, tensor in tensors.items():
        prefix, _, rest = name.partition(".")
        parts[prefix][rest] = tensor
    shapes = {prefix: [tensor.shape for tensor in part.values()] for prefix, part in parts.items()}
    # A target network has the same shapes as another part. So may a square layer that only has "target" in its name.
    copies = (own for prefix, own in shapes.items() if _is_target(prefix) and list(shapes.values()).count(own) > 1)
    return parts if any(len(set(shape)) > 1 for copy in copies for shape in copy) else {"": tensors}


def _is_target(name: str) -> bool:
    return "target" in name.lower()


def _choose(networks: dict[str, StateDict], key: str | None) -> str:
    if not networks:
        raise ValueError("it holds no state dict with layer weights.")
    names = ", ".join(map(repr, networks))
    if key is not None:
        if key not in networks:
            raise ValueError(f"it has no network under {key!r}, only under {names}.")
        return key
    online = [name for name in networks if not _is_target(name)] or list(networks)
    if len(online) > 1:
        raise ValueError(f"it holds several networks: {names}. Choose one with `sb3-banana import --key`.")
    return online[0]
