"""The setting ``scaling``: a network takes and gives numbers in the task's units, while its layers see ones near 1.

The scales are buffers of the networks, applied by forward hooks. So they serve a network of any class, and are saved
and exported with its weights.
"""

from typing import Any

import torch as th
from stable_baselines3.common.torch_layers import CombinedExtractor, FlattenExtractor

FARTHEST_INPUT = 4  # a scale is chosen so that no input lies farther from the centre
FLAG_SIZE = 0.35  # the least root mean square of all flags together
OUTGROWN = 4  # a scale is kept until it is wrong by this factor, because each change disturbs what has been learned


def add_scales(network: Any, of_values: bool) -> None:
    """Give a Q-network scales that change nothing yet. An extractor that learns, such as a CNN, gets none."""
    extractor = network.features_extractor
    if isinstance(extractor, FlattenExtractor | CombinedExtractor) and not list(extractor.parameters()):
        extractor.register_buffer("centre", th.zeros(extractor.features_dim, device=network.device))
        extractor.register_buffer("factor", th.ones(extractor.features_dim, device=network.device))
        extractor.register_forward_hook(scale_inputs)
    if of_values:
        network.register_buffer("unit", th.ones(1, device=network.device))
        network.register_forward_hook(scale_values, prepend=True)  # before any mask


def scale_inputs(extractor: Any, _: Any, inputs: th.Tensor) -> th.Tensor:
    return (inputs - extractor.centre) * extractor.factor


def scale_values(network: Any, _: Any, outputs: th.Tensor) -> th.Tensor:
    return outputs * network.unit


def unitless(loss: th.Tensor, network: Any) -> th.Tensor:
    """A squared error as the layers see it, so that Adam's epsilon and ``max_grad_norm`` suit rewards of any size."""
    return loss / network.unit[0] ** 2 if hasattr(network, "unit") else loss


def input_scales(inputs: th.Tensor, centre: th.Tensor, factor: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
    """New scales for those columns of a batch of ``inputs`` that have none yet or have outgrown theirs.

    A column that never varies is only centred. Flags and one-hot values keep their zeros, and are enlarged if few
    of them are set. Otherwise the states of a large Discrete space would all look nearly alike.
    """
    lowest, highest = inputs.amin(dim=0), inputs.amax(dim=0)
    is_outgrown = th.maximum(highest - centre, centre - lowest) * factor > OUTGROWN * FARTHEST_INPUT
    is_flag = (inputs * (1 - inputs)).abs().amax(dim=0) == 0
    if (factor == 1).all() and (share_set := inputs[:, is_flag].mean()) > 0:
        factor = th.where(is_flag, (FLAG_SIZE * share_set.rsqrt()).clamp(min=1), factor)
    due = ((is_outgrown | (factor == 1) | (centre == 0)) & ~is_flag).nonzero().ravel()
    mean = inputs[:, due].cpu().double().mean(dim=0).to(inputs)
    offsets = inputs[:, due] - mean
    spread = th.maximum(offsets.square().mean(dim=0).sqrt(), offsets.abs().amax(dim=0) / FARTHEST_INPUT)
    return centre.index_copy(0, due, mean), factor.index_copy(0, due, th.where(spread > 0, 1 / spread, factor[due]))


def value_unit(rewards: th.Tensor, unit: float) -> float:
    """The mean size of the rewards that are not 0, or else the ``unit`` in use while that is good enough."""
    size = rewards.abs().sum().item() / max(rewards.count_nonzero().item(), 1)
    return size if size > 0 and (unit == 1 or size > OUTGROWN * unit) else unit


def fit_scales(networks: list[Any], output_layers: list[th.nn.Module], batches: list[Any], rewards: th.Tensor) -> None:
    """Fit the scales of the online and the target network to batches of observations and to all rewards so far."""
    online, extractor = networks[0], networks[0].features_extractor
    if hasattr(extractor, "centre"):
        inputs = th.cat([online.extract_features(batch, extractor.forward) for batch in batches])  # without the hook
        centre, factor = input_scales(inputs, extractor.centre, extractor.factor)
        for network in networks:
            network.features_extractor.centre.copy_(centre)
            network.features_extractor.factor.copy_(factor)
    if hasattr(online, "unit") and (unit := value_unit(rewards, old := online.unit.item())) != old:
        for network in networks:
            network.unit.fill_(unit)
        for layer in output_layers:  # so that no Q-value grows with its unit (van Hasselt et al. 2016, PopArt)
            for parameter in layer.parameters():
                parameter.mul_(min(old / unit, 1))
