"""The setting ``scaling``: a network takes and gives numbers in the task's units, while its layers see ones near 1.

The scales are buffers of the networks, applied by hooks. So they serve a network of any class, and are saved and
exported with its weights. ``fitting.py`` chooses their values.
"""

from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.preprocessing import get_flattened_obs_dim
from stable_baselines3.common.torch_layers import CombinedExtractor, FlattenExtractor

from sb3_banana.recipe.boards import PlanesExtractor

MOST_CHOICES = 20_000
REACH = 8.0  # a scaled input beyond this size is squashed, so that one odd reading cannot swamp the others


def check_size(space: spaces.Space) -> None:
    """Each choice of a Discrete observation is an input with its own weights, and a column in every batch."""
    parts = space.values() if isinstance(space, spaces.Dict) else [space]
    n_choices = sum(get_flattened_obs_dim(x) for x in parts if isinstance(x, spaces.Discrete | spaces.MultiDiscrete))
    if n_choices > MOST_CHOICES:
        raise ValueError(
            f"The observation has {n_choices:,} discrete choices, and scaling=True takes at most {MOST_CHOICES:,}. A "
            "network would have to learn each of them by itself. Give the parts that the number stands for, such as a "
            "row and a column, as a MultiDiscrete or a Box."
        )


def add_scales(network: Any, of_values: bool) -> None:
    """Give a Q-network scales that change nothing yet. An extractor that learns, such as a CNN, gets none."""
    extractor: Any = network.features_extractor
    device = network.device
    if isinstance(extractor, FlattenExtractor | CombinedExtractor | PlanesExtractor) and not [*extractor.parameters()]:
        extractor.register_buffer("centre", th.zeros(extractor.features_dim, device=device))
        extractor.register_buffer("factor", th.ones(extractor.features_dim, device=device))
        _add_newer_buffer(extractor, "reach", th.full((1,), REACH, device=device), in_older_files=1e30)
        extractor.register_forward_hook(scale_inputs)
        if precise_parts(network.observation_space):
            _add_newer_buffer(
                network, "origin", th.zeros(extractor.features_dim, device=device).double(), in_older_files=0
            )
            network.register_forward_pre_hook(shift_observations)
    if of_values:
        network.register_buffer("unit", th.ones(1, device=device))
        _add_newer_buffer(network, "has_unit", th.tensor(False, device=device), in_older_files=True)
        network.register_forward_hook(scale_values, prepend=True)  # before any mask


def _add_newer_buffer(module: th.nn.Module, name: str, value: th.Tensor, in_older_files: float) -> None:
    def complete(_: Any, saved: dict[str, th.Tensor], prefix: str, *rest: Any) -> None:
        saved.setdefault(prefix + name, th.full_like(value, in_older_files))

    module.register_buffer(name, value)
    module.register_load_state_dict_pre_hook(complete)


def precise_parts(space: spaces.Space) -> dict[Any, slice]:
    """The parts of an observation that have more digits than float32, each with its columns among the inputs."""
    found, start = {}, 0
    for key, part in space.items() if isinstance(space, spaces.Dict) else [(None, space)]:
        end = start + get_flattened_obs_dim(part)
        if isinstance(part, spaces.Box) and not np.can_cast(part.dtype, np.float32):
            found[key] = slice(start, end)
        start = end
    return found


def from_origin(network: Any, observations: Any) -> Any:
    """SB3 rounds observations to float32. A timestamp would lose its last digits there, so its origin is taken off."""
    if not hasattr(network, "origin"):
        return observations
    parts = dict(observations) if isinstance(observations, dict) else {None: observations}
    for key, columns in precise_parts(network.observation_space).items():
        part = parts[key] if parts[key].is_signed() else parts[key].long()
        parts[key] = part - network.origin[columns].to(part.dtype).view(part.shape[1:])
    return parts.get(None, parts)


def shift_observations(network: Any, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
    return from_origin(network, inputs[0]), *inputs[1:]


def scale_inputs(extractor: Any, _: Any, inputs: th.Tensor) -> th.Tensor:
    """Linear within ``reach`` of the centre, and logarithmic beyond."""
    scaled = (inputs - extractor.centre) * extractor.factor
    near = scaled.clamp(-extractor.reach, extractor.reach)
    return near + scaled.sign() * (1 + (scaled - near).abs()).log()


def scale_values(network: Any, _: Any, outputs: th.Tensor) -> th.Tensor:
    return outputs * network.unit


def unit_of(network: Any) -> float:
    """The size of a typical reward, as far as the network knows it."""
    return network.unit.item() if hasattr(network, "unit") else 1.0


def unitless(loss: th.Tensor, network: Any) -> th.Tensor:
    """A squared error as the layers see it, so that Adam's epsilon and ``max_grad_norm`` suit rewards of any size."""
    return loss / network.unit[0] ** 2 if hasattr(network, "unit") else loss
