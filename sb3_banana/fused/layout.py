"""Describes a Q-network as a table of layers. Compiled code checks no bounds, so every size is checked here."""

from typing import Any, NamedTuple

import torch as th
from stable_baselines3.common.torch_layers import FlattenExtractor
from torch import nn

# The columns of the table, which has a row for each linear layer.
# SOURCE: which activation the layer reads, where 0 is the observation and i + 1 the output of layer i.
# PARAMETER: the place of its weight among the network's parameters. Its bias follows, and then any two sigmas.
# NOISE: the place of its draws among the Gaussians of one pass, or PLAIN.
N_IN, N_OUT, SOURCE, RELU, PARAMETER, NOISE = range(6)
PLAIN = -1


class Layout(NamedTuple):
    layers: list[tuple[int, ...]]
    draws: list[int]  # how many Gaussians each noisy stream draws for one pass
    atoms: list[float]  # a single 0 unless the network is distributional


def is_plain_tensor(tensor: th.Tensor) -> bool:
    return tensor.dtype == th.float32 and tensor.is_contiguous()


def describe(network: Any, n_values: int, n_actions: int) -> Layout | None:
    """The layout of SB3's ``QNetwork`` or of ``RainbowQNetwork``. None unless it is an MLP with ReLUs."""
    if type(getattr(network, "trunk", getattr(network, "q_net", None))) is not nn.Sequential:
        return None
    if hasattr(network, "action_stream"):
        trunk, atoms = list(network.trunk), network.atoms.tolist() if network.head.n_atoms > 1 else [0.0]
        streams = [stream for stream in (network.action_stream, network.value_stream) if stream is not None]
        stacks, activations = [list(stream.layers) for stream in streams], [stream.activation for stream in streams]
        noisy, in_turns = network.head.noisy, len(trunk) % 2 == 0
    else:
        trunk, atoms, modules = [], [0.0], list(network.q_net)
        stacks, activations, noisy, in_turns = [modules[::2]], modules[1::2], False, len(modules) % 2 == 1
    if not (
        in_turns
        and type(network.features_extractor) is FlattenExtractor
        and all(type(module) is nn.ReLU for module in (*trunk[1::2], *activations))
        and all(type(layer) is nn.Linear for layer in trunk[::2])
        and all(hasattr(layer, "weight_sigma") if noisy else type(layer) is nn.Linear for s in stacks for layer in s)
    ):
        return None

    rows: list[tuple[int, ...]] = []
    parameters: list[th.Tensor] = []
    shapes, draws, widths = [], [], [n_values]
    # The trunk, which has no outputs of its own, then the stream of the actions, then any stream of the value.
    for stack, n_outputs in zip([trunk[::2], *stacks], (0, n_actions * len(atoms), len(atoms)), strict=False):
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
    if not (are_all and [p.shape for p in parameters] == shapes and all(map(is_plain_tensor, parameters))):
        return None
    return Layout(rows, [count for count in draws if count], atoms)
