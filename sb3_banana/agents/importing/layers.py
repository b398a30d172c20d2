"""The linear layers and batch normalizations in a state dict."""

import re
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

import torch as th

from sb3_banana.agents.importing.state_dicts import StateDict

MAX_WEIGHTS = 50_000_000  # a view of a small storage can claim any shape
BATCH_NORM_EPSILON = 1e-5  # torch's default, which a state dict does not hold
_GENERIC_WORDS = re.compile("fc|linear|layers?|dense|hidden|output|out")
_NORM_PARTS = {"weight", "bias", "running_mean", "running_var", "num_batches_tracked"}


@dataclass(frozen=True, eq=False)
class Layer:
    """Computes ``weight @ x + bias``. ``position`` is its place in the state dict."""

    name: str
    position: int
    weight: th.Tensor
    bias: th.Tensor

    @cached_property
    def inputs(self) -> int:
        return self.weight.shape[-1]

    @cached_property
    def outputs(self) -> int:
        return len(self.weight)

    @cached_property
    def words(self) -> frozenset[str]:
        """What its name may share with related layers: the module that holds it, and the start of each word."""
        name = re.sub("(?<=[a-z])(?=[A-Z])", "_", self.name).lower()
        starts = (word[:3] for word in re.findall("[a-z]+", _GENERIC_WORDS.sub("_", name)))
        return frozenset([*starts, name.rpartition(".")[0]]) - {""}

    @cached_property
    def spread(self) -> float:
        """Torch draws a new layer's weights evenly from within a bound. This is the largest weight over that bound."""
        return max(self.weight.abs().max().item(), self.bias.abs().max().item()) * self.inputs**0.5 / (1 + 1e-6)

    @cached_property
    def looks_untrained(self) -> bool:
        """Training soon pushes some weights past the bound."""
        return 0.8 < self.spread <= 1

    def units(self, start: int, stop: int) -> "Layer":
        """The part of the layer that computes these outputs."""
        return Layer(f"{self.name}[{start}:{stop}]", self.position, self.weight[start:stop], self.bias[start:stop])

    def __str__(self) -> str:
        return f"{self.name or 'layer'} ({self.inputs} to {self.outputs})"


@dataclass(frozen=True, eq=False)
class BatchNorm(Layer):
    """In evaluation mode it computes ``weight * x + bias``. Both vectors include the running statistics."""

    saw_negatives: bool  # whether any running mean is negative, which a ReLU before it would rule out

    @cached_property
    def looks_untrained(self) -> bool:
        return th.allclose(self.weight, th.ones_like(self.weight)) and not self.bias.any()


def as_layers(state: StateDict) -> list[Layer]:
    """In the order in which they were saved. A ``ValueError`` names any part that is of another kind."""
    if sum(tensor.numel() for tensor in state.values()) > MAX_WEIGHTS:
        raise ValueError(f"it has more than {MAX_WEIGHTS:,} weights.")
    modules: dict[str, StateDict] = defaultdict(dict)
    for name, tensor in state.items():
        module, _, part = name.rpartition(".")
        is_float = tensor.is_floating_point() and tensor.layout == th.strided and not tensor.is_meta
        if part in ("weight", "bias") and not (is_float and tensor.float().isfinite().all()):
            raise ValueError(f"{name} holds values that are not finite floats, as after training that diverged.")
        modules[module][part] = tensor.detach().double()
    return [
        (_as_batch_norm if "running_var" in parts else _as_linear)(name, position, parts)
        for position, (name, parts) in enumerate(modules.items())
    ]


def _as_linear(name: str, position: int, parts: StateDict) -> Layer:
    weight, only = parts.get("weight"), "Only linear layers and batch normalizations can be imported."
    if weight is None or parts.keys() - {"weight", "bias"}:
        raise ValueError(f"{name or 'it'} holds {', '.join(parts)}, as a noisy or recurrent layer may. {only}")
    if weight.ndim == 1:
        raise ValueError(f"{name} is a layer normalization, or an activation with weights. {only}")
    if weight.ndim != 2 or not weight.numel():
        raise ValueError(f"{name} has weights of shape {tuple(weight.shape)}, as a convolution has. {only}")
    bias = parts.get("bias", weight.new_zeros(len(weight)))
    if bias.shape != weight.shape[:1]:
        raise ValueError(f"the bias of {name}, of shape {tuple(bias.shape)}, does not match its weights.")
    return Layer(name, position, weight, bias)


def _as_batch_norm(name: str, position: int, parts: StateDict) -> BatchNorm:
    shapes = {tensor.shape for part, tensor in parts.items() if part != "num_batches_tracked"}
    if parts.keys() - _NORM_PARTS or "running_mean" not in parts or [len(shape) for shape in shapes] != [1]:
        raise ValueError(f"{name or 'it'} holds {', '.join(parts)}, which do not make a batch normalization.")
    scale = parts.get("weight", 1) / (parts["running_var"] + BATCH_NORM_EPSILON).sqrt()
    shift = parts.get("bias", 0) - scale * parts["running_mean"]
    if not (shift.isfinite().all() and parts["running_var"].isfinite().all()):
        raise ValueError(f"{name} holds statistics that are not finite, as after training that diverged.")
    return BatchNorm(name, position, scale, shift, saw_negatives=bool((parts["running_mean"] < 0).any()))
