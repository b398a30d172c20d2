"""Chooses the scales of ``scaling.py`` from what is in the replay buffer, in ways that one odd value cannot sway."""

import math
from typing import Any

import numpy as np
import torch as th

from sb3_banana.recipe.boards import PlanesExtractor
from sb3_banana.recipe.mirror import Symmetry
from sb3_banana.recipe.scaling import from_origin, precise_parts
from sb3_banana.spaces.actions import JointValues

TAIL = 0.01  # this share of an input's values, at each end, does not count toward its scale
FARTHEST_INPUT = 4  # a scale is chosen so that none of the other values lies farther from the centre
NO_SPREAD = 1e-20  # what is left of a value that decays toward 0. Magnifying less than this could overflow.
FLAG_SIZE = 0.35  # the least root mean square of all flags together
# Each change of a scale disturbs what has been learned. So one is kept until it is this many times too small, or too
# large. A good agent keeps to a narrow part of its task, which is no reason to magnify that part.
TOO_SMALL, TOO_LARGE = 4, 16
FAR_FROM_ZERO = 1000  # times its spread. Beyond that, float32 keeps only four digits of an input's changes.
COMMON, ODD = 3, 10  # a reward is odd if it is this many times as large as the third largest


def wanted_scales(inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A centre and a factor for each column of a batch, and whether the column varies at all.

    Flags and one-hot values keep their zeros, and are enlarged if few of them are set. Otherwise the states of a large
    Discrete space would all look nearly alike.
    """
    is_flag = ((inputs == 0) | (inputs == 1)).all(axis=0)
    share_set = inputs[:, is_flag].mean() if is_flag.any() else 0
    centre, factor = np.zeros(len(is_flag)), np.full(len(is_flag), max(FLAG_SIZE / math.sqrt(share_set or 1), 1.0))
    for column in np.flatnonzero(~is_flag):
        centre[column], spread = _centre_and_spread(np.sort(inputs[:, column].astype(float)))
        factor[column] = 1 / spread if spread > NO_SPREAD else 1.0
    return centre, factor, (inputs != inputs[0]).any(axis=0)


def _centre_and_spread(ordered: np.ndarray) -> tuple[float, float]:
    tail = int(TAIL * len(ordered))
    usual = ordered[tail : len(ordered) - tail]
    if usual[0] < usual[-1]:
        return usual.mean(), max(usual.std(), np.abs(usual - usual.mean()).max() / FARTHEST_INPUT)
    rare = np.abs(ordered[ordered != usual[0]] - usual[0])
    return usual[0], rare.min() / FARTHEST_INPUT if len(rare) else 0.0


def input_scales(
    inputs: np.ndarray, centre: np.ndarray, factor: np.ndarray, gain: Any = 1.0
) -> tuple[np.ndarray, np.ndarray]:
    """The scales in use, with new ones for the columns that they no longer suit, or for all if there are none yet."""
    new_centre, new_factor, varies = wanted_scales(inputs)
    if np.any(gain != 1):  # a board's codes keep their zeros, which the first layer can then skip
        code = np.median(np.abs(codes)) if len(codes := inputs[(inputs != 0) & (gain != 1)]) else 1.0
        new_centre, new_factor = np.where(gain != 1, 0, new_centre), np.where(gain != 1, gain / code, new_factor)
    if _are_unfitted(centre, factor):
        return new_centre, new_factor
    has_moved = np.abs(new_centre - centre) * factor > TOO_SMALL * FARTHEST_INPUT / 2
    is_due = has_moved | (varies & ((factor > TOO_SMALL * new_factor) | (new_factor > TOO_LARGE * factor)))
    return np.where(is_due, new_centre, centre), np.where(is_due, new_factor, factor)


def _are_unfitted(centre: Any, factor: Any) -> bool:
    return not centre.any() and bool((factor == 1).all())


def origin_of(values: np.ndarray, mirror: Symmetry | None) -> np.ndarray:
    """For a batch of observations: the median of each value that lies far from 0, and 0 for the others."""
    low, median, high = np.quantile(values, [0.25, 0.5, 0.75], axis=0, method="nearest").astype(float)
    origin = np.where((np.abs(median) > FAR_FROM_ZERO * (high - low)) & (np.abs(median) > FAR_FROM_ZERO), median, 0)
    return origin if mirror is None else (origin + origin[..., mirror.order] * mirror.signs) / 2


def fit_inputs(networks: list[Any], batches: list[Any], mirror: Symmetry | None) -> None:
    """Fit the online and the target network to batches of transitions."""
    seen = [batch.observations for batch in batches]
    online, extractor = networks[0], networks[0].features_extractor
    if hasattr(online, "origin") and _are_unfitted(extractor.centre, extractor.factor):
        for key, columns in precise_parts(online.observation_space).items():
            origin = origin_of((seen[0] if key is None else seen[0][key]).cpu().numpy(), mirror)
            for network in networks:
                network.origin[columns] = th.as_tensor(origin.ravel())
    if isinstance(extractor, PlanesExtractor):
        extractor.fit(
            _inputs(online, seen, extractor.flat),
            _inputs(online, [batch.next_observations for batch in batches], extractor.flat),
            th.cat([batch.actions for batch in batches]),
        )
        networks[1].features_extractor.load_state_dict(extractor.state_dict())
    if not hasattr(extractor, "centre"):
        return
    inputs = _inputs(online, seen, extractor.forward)  # calling forward leaves out the hook that scales
    scales = inputs, extractor.centre, extractor.factor, getattr(extractor, "gain", th.ones(1))
    centre, factor = input_scales(*(tensor.cpu().numpy() for tensor in scales))
    for network in networks:
        network.features_extractor.centre.copy_(th.as_tensor(centre))
        network.features_extractor.factor.copy_(th.as_tensor(factor))


def _inputs(network: Any, batches: list[Any], extract: Any) -> th.Tensor:
    return th.cat([network.extract_features(from_origin(network, batch), extract) for batch in batches])


def reward_limit(rewards: np.ndarray) -> float:
    """The size beyond which a reward is an odd one. A large reward that keeps coming is the task's own, and counts."""
    sizes = np.abs(rewards[rewards != 0])
    place = max(len(sizes) - COMMON, 0)
    return ODD * float(np.partition(sizes, place)[place]) if len(sizes) else math.inf


def typical_reward(rewards: np.ndarray) -> float:
    """The median size of the rewards that are not 0, or the mean gain among them if that is larger. 0 for none.

    Large gains set the size of a good agent's values. Large fines do not, since it learns to avoid them. So where most
    rewards are fines, the smallest tenth stands in for the median.
    """
    if not len(paid := rewards[rewards != 0]):
        return 0.0
    small, median = np.quantile(np.abs(paid), [0.1, 0.5])
    return float(max(min(median, 4 * small), paid.clip(min=0).mean(dtype=float)))


def fit_unit(networks: list[Any], rewards: np.ndarray) -> None:
    online = networks[0]
    if not hasattr(online, "unit") or not (unit := typical_reward(rewards)):
        return
    old, is_first = online.unit.item(), not online.has_unit
    if not is_first and old / TOO_LARGE <= unit <= old * TOO_SMALL:
        return
    for network in networks:
        network.unit.fill_(unit)
        network.has_unit.fill_(True)
    # No Q-value grows with its unit (van Hasselt et al. 2016, PopArt). Under a unit that was far too large the values
    # were mostly noise, so they shrink with it.
    for network in networks if unit > old and not is_first else []:
        for parameter in th.nn.ModuleList(output_layers(network)).parameters():
            parameter.mul_(old / unit)


def output_layers(network: Any) -> list[th.nn.Module]:
    """The layers in which a network's outputs are linear, as far as they are known."""
    if hasattr(network, "output_layers"):
        return network.output_layers()
    stack = network.q_net if isinstance(getattr(network, "q_net", None), th.nn.Sequential) else []
    return [layer for layer in stack if not isinstance(layer, JointValues)][-1:]
