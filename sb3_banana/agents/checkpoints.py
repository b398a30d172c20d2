"""Importing the ``checkpoint.pth`` that the Udacity course's agents save."""

import pickle
import pickletools
import warnings
import zipfile
from argparse import Namespace
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import torch as th
from gymnasium import spaces
from torch import nn

from sb3_banana.agents.pretrained import build_model, set_weights
from sb3_banana.ddqn import DoubleDQN
from sb3_banana.envs.banana import ray_space
from sb3_banana.sim.scene import OBSERVATION_SIZE, Action

MAX_BYTES = 500_000_000
MAX_WEIGHTS = 50_000_000  # a view of a small storage can claim any shape
ACTIVATIONS = {
    "relu": nn.ReLU,
    "leaky_relu": nn.LeakyReLU,
    "elu": nn.ELU,
    "selu": nn.SELU,
    "gelu": nn.GELU,
    "silu": nn.SiLU,
    "tanh": nn.Tanh,
    "sigmoid": nn.Sigmoid,
}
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


class Layer(NamedTuple):
    name: str
    weight: th.Tensor
    bias: th.Tensor

    @property
    def inputs(self) -> int:
        return self.weight.shape[1]

    @property
    def outputs(self) -> int:
        return self.weight.shape[0]

    def __str__(self) -> str:
        return f"{self.name or 'layer'} ({self.inputs} to {self.outputs})"


def import_checkpoint(path: str | Path, activation: str = "relu", key: str | None = None) -> DoubleDQN:
    """Turn a state dict of linear layers, 37 in and 4 out, into a greedy ``Banana-v0`` agent with the same Q-values.

    :param activation: What follows each hidden layer. A state dict does not show it, so ReLU is assumed.
    :param key: Which network to take from a file with several. A target network is passed over without it.
    :raises ValueError: For any other structure, with the reason.
    """
    return model_from_layers(read_layers(path, key)[1], activation)


def read_layers(path: str | Path, key: str | None = None) -> tuple[str, list[Layer]]:
    """Where in the file the network was found, and its layers from input to output."""
    networks = dict(_find_networks(_load(Path(path))))
    try:
        key = _choose(networks, key)
        return key, _in_order(_as_layers(networks[key]))
    except ValueError as reason:
        raise ValueError(f"Cannot import {path}: {reason}") from None


def model_from_layers(layers: list[Layer], activation: str) -> DoubleDQN:
    if activation not in ACTIVATIONS:
        raise ValueError(f"activation must be one of {', '.join(ACTIVATIONS)}, not {activation!r}.")
    model = build_model(
        DoubleDQN,
        "MlpPolicy",
        ray_space(),
        spaces.Discrete(len(Action)),
        policy_kwargs={"net_arch": [layer.outputs for layer in layers[:-1]], "activation_fn": ACTIVATIONS[activation]},
        exploration_initial_eps=0.0,
        exploration_final_eps=0.0,
    )
    tensors = (tensor for layer in layers for tensor in (layer.weight, layer.bias))
    set_weights(model, dict(zip(model.q_net.state_dict(), tensors, strict=True)))
    model.env_id = "Banana-v0"
    return model


def _load(path: Path) -> Any:
    if not path.is_file():
        raise FileNotFoundError(f"No file {path}.")
    if path.stat().st_size > MAX_BYTES:
        raise ValueError(f"{path} is larger than the {MAX_BYTES // 10**6} MB that a checkpoint may be.")
    with th.serialization.safe_globals(_data_types()), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about pickle protocols and storage types of old releases
        try:
            return th.load(path, map_location="cpu", weights_only=True)
        except Exception as error:  # on a damaged file, torch raises errors of almost any type
            raise ValueError(f"Cannot import {path}: {_why_unreadable(path, error)}") from error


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
    # A target network is a copy of another part. Within one stack, only square layers look alike.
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
        raise ValueError(f"it holds several networks: {names}. Choose one with --key.")
    return online[0]


def _as_layers(state: StateDict) -> list[Layer]:
    if sum(tensor.numel() for tensor in state.values()) > MAX_WEIGHTS:
        raise ValueError(f"it has more than {MAX_WEIGHTS:,} weights.")
    modules: dict[str, StateDict] = defaultdict(dict)
    for name, tensor in state.items():
        module, _, part = name.rpartition(".")
        modules[module][part] = tensor
    return [_as_layer(name, parts) for name, parts in modules.items()]


def _as_layer(name: str, parts: StateDict) -> Layer:
    weight, only_linear = parts.get("weight"), "Only a plain stack of linear layers can be imported."
    if "running_mean" in parts or (weight is not None and weight.ndim == 1):
        raise ValueError(f"{name} is a normalization layer, or an activation with weights. {only_linear}")
    if weight is None or parts.keys() - {"weight", "bias"}:
        raise ValueError(f"{name or 'it'} holds {', '.join(parts)}, as a noisy or recurrent layer may. {only_linear}")
    if weight.ndim != 2:
        raise ValueError(f"{name} has weights of shape {tuple(weight.shape)}, as a convolution has. {only_linear}")
    bias = parts.get("bias", th.zeros(len(weight)))
    if bias.shape != weight.shape[:1]:
        raise ValueError(f"the bias of {name}, of shape {tuple(bias.shape)}, does not match its weights.")
    if not all(t.is_floating_point() and not t.is_sparse and t.float().isfinite().all() for t in (weight, bias)):
        raise ValueError(f"{name} holds values that are not finite floats, as after training that diverged.")
    return Layer(name, weight.detach().float(), bias.detach().float())


def _in_order(layers: list[Layer]) -> list[Layer]:
    """As they are listed or, if those do not connect, in the only order that their sizes allow."""
    listing = ", ".join(map(str, layers))
    stack = layers if all(a.outputs == b.inputs for a, b in pairwise(layers)) else _only_order(layers)
    if stack is None and any(layer.outputs == 1 for layer in layers):
        raise ValueError(f"it has dueling heads, and a state dict does not show how they combine: {listing}.")
    if stack is None:
        raise ValueError(
            f"its layers do not form one stack from {OBSERVATION_SIZE} inputs in a clear order: {listing}."
        )
    if (stack[0].inputs, stack[-1].outputs) != (OBSERVATION_SIZE, len(Action)):
        raise ValueError(
            f"it has {stack[0].inputs} inputs and {stack[-1].outputs} outputs, where Banana-v0 has {OBSERVATION_SIZE} "
            f"observations and {len(Action)} actions."
        )
    return stack


def _only_order(layers: list[Layer]) -> list[Layer] | None:
    stack: list[Layer] = []
    left, width = {layer.name: layer for layer in layers}, OBSERVATION_SIZE
    while left:
        fitting = [layer for layer in left.values() if layer.inputs == width]
        fitting = [layer for layer in fitting if layer.outputs == width] or fitting  # it fits nowhere later
        if len(fitting) != 1:
            return None
        stack.append(left.pop(fitting[0].name))
        width = stack[-1].outputs
    return stack
