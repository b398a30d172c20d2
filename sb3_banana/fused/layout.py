"""Describes a Q-network as a table of layers. Compiled code checks no bounds, so every size is checked here.

A new kind of layer is read in ``_Reader.add``, and gets its two passes in ``kernels/layers.py`` and ``network.py``.
"""

import dis
import math
import re
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.preprocessing import get_flattened_obs_dim
from stable_baselines3.common.torch_layers import CombinedExtractor
from torch import nn

from sb3_banana.fused import kernels
from sb3_banana.fused.encoding import parts_of

ILLEGAL = -1e30  # the Q-value of an action that a mask rules out
LARGEST_BOARD, MOST_KERNELS = 19 * 19, 32 * 32  # cells, and planes times filters. Beyond these, torch is faster.
CALLS_ONLY = re.compile(
    r"RESUME|NOP|PUSH_NULL|(LOAD|STORE)_FAST.*|LOAD_(METHOD|ATTR)|PRECALL|CALL(_METHOD)?|RETURN_VALUE"
)

Shape = tuple[int, ...]


class Layer(NamedTuple):
    """A row of the table. Activation 0 is the observation, and activation i + 1 is what layer i gives."""

    kind: int
    source: int  # the activation that it reads
    n_out: int
    other: int = 0  # the second activation of a join, or the value stream's of a dueling layer
    start: int = 0  # the first of the columns that it takes, or of its Gaussians among those of one pass
    parameter: int = 0  # the place of its weight among the network's parameters. Its bias follows, then any sigmas.
    units: int = 0  # the length of that bias
    fan_in: int = 1  # the weights of each unit
    boards: Shape = (1, 1, 1, 1)  # the height and width of a convolution's input, and then of its output
    kernel: Shape = (1, 1, 0, 0)  # likewise of its kernel, and then of its padding
    eps: float = 0.0
    learns: bool = False  # whether it or a layer before it has parameters
    rectifies: bool = False  # whether a linear layer does the work of a ReLU that follows it, which saves a pass


ROW = np.dtype([(name, {Shape: "4i8"}.get(kind, kind)) for name, kind in Layer.__annotations__.items()], align=True)


class Head(NamedTuple):
    """The modules that follow a Q-network's features extractor. Each algorithm finds them in its own networks."""

    trunk: list[nn.Module]
    streams: list[list[nn.Module]]  # that of the actions, and then any of the value
    noisy_layer: type | None = None  # the class of the streams' linear layers, if they are noisy
    atoms: th.Tensor | None = None
    joint: th.Tensor | None = None  # the fixed (terms, actions) matrix that follows the stream of the actions
    planes: Any = None  # the features extractor, if it is one whose work the encoder does


class Layout(NamedTuple):
    layers: list[Layer]
    draws: list[int]  # how many Gaussians each noisy stream draws for one pass


class NoTwinError(Exception):
    """Says what the compiled network lacks."""


def describe(network: Any, head: Head | None, space: spaces.Space, n_actions: int) -> Layout:
    if head is None:
        raise NoTwinError(f"there is no twin for a {type(network).__name__}")
    reader, n_atoms = _Reader(network), 1 if head.atoms is None else len(head.atoms)
    extractor = network.features_extractor
    features = (0, (extractor.features_dim,)) if head.planes else reader.add_extractor(extractor, space)
    scaled = 0 if reader.layers else math.prod(features[1])  # the twins scale the observation, and torch the features
    _require(all(len(scale) in (0, scaled) for scale in constants(network, head)[3:5]), "these input scales")
    _require(all(map(is_plain_tensor, constants(network, head))), "scales or atoms that are not float32")
    trunk, ends, draws = reader.add_all(head.trunk, *features), list[int](), list[int]()
    for stream, n_outputs in zip(head.streams, (n_actions * n_atoms, n_atoms), strict=False):
        end, shape = reader.add_all(stream, *trunk, head.noisy_layer)
        if head.joint is not None and not ends and shape == (len(head.joint) * n_atoms,):
            end, shape = reader.append(kernels.JOINT_VALUES, end, (head.joint.shape[1] * n_atoms,))
        _require(shape == (n_outputs,) and end > trunk[0], f"an output of shape {shape}")
        ends.append(end)
        draws.append(reader.n_gaussians - sum(draws))
    if len(ends) == 2:
        reader.append(kernels.DUELING, ends[0], (n_actions * n_atoms,), other=ends[1])
    _require(sorted(reader.used) == list(range(len(reader.places))), "weights that are shared or unused")
    return Layout(reader.layers, [count for count in draws if count])


def constants(network: Any, head: Head) -> tuple[th.Tensor, ...]:
    """What a network holds beside weights: its joint matrix, atoms and unit, and the scales of its inputs."""
    scales = (getattr(network.features_extractor, name, th.empty(0)) for name in ("centre", "factor", "reach"))
    joint = th.empty(1, 1) if head.joint is None else head.joint
    return joint, th.zeros(1) if head.atoms is None else head.atoms, getattr(network, "unit", th.ones(1)), *scales


def is_plain_tensor(tensor: th.Tensor) -> bool:
    return tensor.dtype == th.float32 and tensor.is_contiguous()


def is_chain(forward: Any, module: nn.Module) -> bool:
    """Whether a ``forward`` does nothing but call its module's children, as in ``self.linear(self.cnn(x))``."""
    code = getattr(forward, "__code__", None)
    if code is None or code.co_argcount != 2 or not set(code.co_names) <= set(module._modules):
        return False
    return all(CALLS_ONLY.fullmatch(instruction.opname) for instruction in dis.get_instructions(code))


def _steps(module: Any) -> list[nn.Module]:
    """The layers that ``module`` applies one after the other."""
    forward, children = type(module).forward, module._modules
    if forward is nn.Sequential.forward:
        return [step for child in children.values() for step in _steps(child)]
    if not is_chain(forward, module):
        return [module]
    calls = {name: lambda before, *_, child=child: before + _steps(child) for name, child in children.items()}
    return forward(SimpleNamespace(**calls), [])


def _require(condition: Any, what: object) -> None:
    if not condition:
        raise NoTwinError(f"there is no twin for {str(what).splitlines()[0].rstrip('(')}")  # without its children


class _Reader:
    """Each method adds layers, and gives the number and the shape of the activation that they end in."""

    def __init__(self, network: nn.Module) -> None:
        self.places = {id(parameter): place for place, parameter in enumerate(network.parameters())}
        self.layers: list[Layer] = []
        self.used: list[int] = []
        self.n_gaussians = 0

    def add_extractor(self, extractor: Any, space: spaces.Space) -> tuple[int, Shape]:
        parts, is_combined = parts_of(space), isinstance(extractor, CombinedExtractor)
        modules = dict(extractor.extractors) if is_combined else {None: extractor}
        _require(list(modules) == list(parts), f"a {type(extractor).__name__}")
        is_whole = len(parts) == 1 or all(list(map(type, _steps(part))) == [nn.Flatten] for part in modules.values())
        joined = n_features = start = 0
        for key, part in parts.items():
            width = get_flattened_obs_dim(part)
            shape = part.shape if isinstance(part, spaces.Box) else (1, width)
            source = 0 if is_whole else self.append(kernels.COLUMNS, 0, shape, start=start)[0]
            end, shape = self.add_all([modules[key]], source, shape)
            _require(len(shape) == 1 or len(parts) == 1, "features that are not flat")
            start, n_features = start + width, n_features + shape[0]
            joined = self.append(kernels.JOIN, joined, (n_features,), other=end)[0] if joined else end
        return joined, shape if len(parts) == 1 else (n_features,)

    def add_all(self, modules: list[Any], source: int, shape: Shape, noisy: type | None = None) -> tuple[int, Shape]:
        first = len(self.layers)  # what came before may have other readers
        for step in (step for module in modules for step in _steps(module)):
            if type(step) is nn.ReLU and source > first and self.layers[-1].kind in (kernels.LINEAR, kernels.NOISY):
                self.layers[-1] = self.layers[-1]._replace(rectifies=True)
            else:
                source, shape = self.add(step, source, shape, noisy)
        return source, shape

    def add(self, module: Any, source: int, shape: Shape, noisy: type | None) -> tuple[int, Shape]:
        kind = type(module)
        if kind is nn.Flatten and (module.start_dim, module.end_dim) == (1, -1):
            return source, (math.prod(shape),)
        if kind is nn.Unflatten and module.dim in (1, -1) and shape == (math.prod(module.unflattened_size),):
            return source, tuple(module.unflattened_size)
        if kind in (nn.ReLU, nn.Tanh):
            return self.append(kernels.RELU if kind is nn.ReLU else kernels.TANH, source, shape)
        if kind is nn.LayerNorm and (tail := module.normalized_shape) == shape[-len(tail) :]:
            weights = self.claim([module.weight, module.bias], tail, tail)
            return self.append(kernels.LAYER_NORM, source, shape, eps=module.eps, **weights)
        if kind is (noisy or nn.Linear) and len(shape) == 1:
            start, units = self.n_gaussians, (module.out_features,)
            sigmas = [module.weight_sigma, module.bias_sigma] if noisy else []
            self.n_gaussians += sum(shape + units) if noisy else 0
            weights = self.claim([module.weight, module.bias, *sigmas], units + shape, units)
            return self.append(kernels.NOISY if noisy else kernels.LINEAR, source, units, start=start, **weights)
        _require(kind is nn.Conv2d and len(shape) == 3, module)
        kernel, filters, is_same = module.kernel_size, module.out_channels, module.padding == "same"
        padding = [(size - 1) // 2 * is_same for size in kernel] if isinstance(module.padding, str) else module.padding
        out = shape[1:] if is_same else tuple(np.add(shape[1:], 1) + np.multiply(padding, 2) - kernel)
        _require((module.stride, module.dilation, module.padding_mode) == ((1, 1), (1, 1), "zeros"), module)
        _require(min(out) > 0 and math.prod(shape[1:]) <= LARGEST_BOARD and shape[0] * filters <= MOST_KERNELS, module)
        weights = self.claim([module.weight, module.bias], (filters, shape[0], *kernel), (filters,))
        geometry = {"boards": shape[1:] + out, "kernel": (*kernel, *padding)}
        return self.append(kernels.CONVOLUTION, source, (filters, *out), **geometry, **weights)

    def claim(self, tensors: list[Any], weight: Shape, bias: Shape) -> dict[str, Any]:
        """The fields of a layer whose parameters are these ``tensors``, which must have these shapes by turns."""
        places = [self.places.get(id(tensor), -2) for tensor in tensors]
        _require(places == list(range(places[0], places[0] + len(places))), "a layer without weights and a bias")
        fit = [tensor.shape for tensor in tensors] == [weight, bias] * (len(tensors) // 2)
        _require(fit and all(map(is_plain_tensor, tensors)), "weights that are not float32, or of an unusual shape")
        self.used += places
        return {"parameter": places[0], "units": math.prod(bias), "fan_in": math.prod(weight) // math.prod(bias)}

    def append(self, kind: int, source: int, shape: Shape, **fields: Any) -> tuple[int, Shape]:
        sources = filter(None, (source, fields.get("other")))
        learns = "parameter" in fields or any(self.layers[index - 1].learns for index in sources)
        self.layers.append(Layer(kind, source, math.prod(shape), learns=learns, **fields))
        return len(self.layers), shape
