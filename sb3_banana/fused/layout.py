"""Describes a Q-network as a table of layers. Compiled code checks no bounds, so every size is checked here."""

from typing import Any, NamedTuple

import torch as th
from torch import nn

# The columns of the table, which has a row for each linear layer.
# SOURCE: which activation the layer reads, where 0 is the observation and i + 1 the output of layer i.
# PARAMETER: the place of its weight among the network's parameters. Its bias follows, and then any two sigmas.
# NOISE: the place of its draws among the Gaussians of one pass, or PLAIN.
N_IN, N_OUT, SOURCE, RELU, PARAMETER, NOISE = range(6)
PLAIN = -1
ILLEGAL = -1e30  # the Q-value of an action that a mask rules out


class Layers(NamedTuple):
    """A Q-network's modules, in the order in which they run. Each algorithm finds them in its own kind of network."""

    trunk: list[nn.Module]  # linear layers and activations, by turns
    streams: list[list[nn.Module]]  # likewise: that of the actions, and then any of the value
    stream_layer: type = nn.Linear  # any other is a noisy layer
    atoms: th.Tensor | None = None


class Layout(NamedTuple):
    layers: list[tuple[int, ...]]
    draws: list[int]  # how many Gaussians each noisy stream draws for one pass


def is_plain_tensor(tensor: th.Tensor) -> bool:
    return tensor.dtype == th.float32 and tensor.is_contiguous()


def describe(network: nn.Module, found: Layers | None, n_values: int, n_actions: int) -> Layout | None:
    """The layout of a network with these layers. None unless it is an MLP with ReLUs."""
    if found is None or len(found.trunk) % 2 == 1 or any(len(stream) % 2 == 0 for stream in found.streams):
        return None
    trunk: list[Any] = found.trunk
    stacks: list[list[Any]] = [stream[::2] for stream in found.streams]
    noisy, n_atoms = found.stream_layer is not nn.Linear, 1 if found.atoms is None else len(found.atoms)
    if not (
        all(type(module) is nn.ReLU for stack in (trunk, *found.streams) for module in stack[1::2])
        and all(type(layer) is nn.Linear for layer in trunk[::2])
        and all(type(layer) is found.stream_layer for stack in stacks for layer in stack)
    ):
        return None

    rows: list[tuple[int, ...]] = []
    parameters: list[th.Tensor] = []
    shapes, draws, widths = [], [], [n_values]
    # The trunk, which has no outputs of its own, then the stream of the actions, then any stream of the value.
    for stack, n_outputs in zip([trunk[::2], *stacks], (0, n_actions * n_atoms, n_atoms), strict=False):
        source, has_noise = len(trunk) // 2 if rows else 0, noisy and n_outputs > 0
        draws.append(0)
        for layer in stack:
            is_output = n_outputs > 0 and layer is stack[-1]
            n_in, n_out = widths[source], n_outputs if is_output else layer.out_features
            rows.append((n_in, n_out, source, not is_output, len(parameters), sum(draws) if has_noise else PLAIN))
            parameters += [layer.weight, layer.bias, *([layer.weight_sigma, layer.bias_sigma] if has_noise else [])]
            shapes += [(n_out, n_in), (n_out,)] * (2 if has_noise else 1)
            draws[-1] += n_in + n_out if has_noise else 0
            widths.append(n_out)
            source = len(rows)
    are_all = list(map(id, parameters)) == list(map(id, network.parameters()))  # none missing, extra or shared
    are_all &= all(len(scale) in (0, n_values) for scale in constants(network, found)[2:])
    if not (are_all and [p.shape for p in parameters] == shapes and all(map(is_plain_tensor, parameters))):
        return None
    return Layout(rows, [count for count in draws if count])


def constants(network: Any, found: Layers) -> tuple[th.Tensor, ...]:
    """What a network holds beside its weights: its atoms, its unit, and the centre and factor of its inputs."""
    scales = (getattr(network.features_extractor, name, th.empty(0)) for name in ("centre", "factor"))
    return th.zeros(1) if found.atoms is None else found.atoms, getattr(network, "unit", th.ones(1)), *scales
