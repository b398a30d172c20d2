"""A support that follows the task: the range of C51's atoms stays a little wider than that of the returns."""

import warnings
from typing import Any

import numpy as np
import torch as th

from sb3_banana.ddqn import DoubleDQN, targets

SMALLEST = 1e-6  # how far a support reaches before any reward has been seen
MARGIN = 0.4  # how far a new end lies beyond the expected returns, as a share of their range
TOO_WIDE = 16  # times the range that is needed. Then the support shrinks, as after a huge reward has been forgotten.
MOST_CLIPPED = 0.25  # share of the targets of a batch, before a warning
UNLIKELY = 0.05  # the odds of a new atom beyond the old ends, beside an old one, if the support grows but little


def first_ends(v_min: float | None, v_max: float | None) -> tuple[float, float]:
    """The ends of a new network's support. One that is None is free to move."""
    low = min(-SMALLEST, 2 * (v_max or 0.0)) if v_min is None else v_min
    return low, max(SMALLEST, 2 * low) if v_max is None else v_max


def fitted_ends(ends: tuple[float, float], lowest: float, highest: float) -> tuple[float, float]:
    """Ends that leave room around the expected returns, since single returns scatter around those."""
    margin = MARGIN * (highest - lowest)
    if 0 < TOO_WIDE * (highest - lowest) < ends[1] - ends[0]:
        return lowest - margin, highest + margin
    low = lowest - margin if lowest - margin / 2 < ends[0] else ends[0]
    return low, highest + margin if highest + margin / 2 > ends[1] else ends[1]


def fit_support(model: DoubleDQN, batch: Any, rewards: np.ndarray) -> None:
    """Where returns are clipped alike, all actions look alike. So the support follows them, or the user is told."""
    network: Any = model.q_net
    ends, returns = (network.atoms[0].item(), network.atoms[-1].item()), _returns(model, model._reviews.tamed(batch))
    needed = [returns.min().item(), returns.max().item(), float(rewards.min()), float(rewards.max()), 0.0]
    low, high = fitted_ends(ends, min(needed), max(needed))
    low, high = low if model.v_min is None else ends[0], high if model.v_max is None else ends[1]
    if (low, high) != ends and low < high:
        target: Any = model.q_net_target
        for each in (network, target):
            move_atoms(each.atoms, each.output_layers(), low, high)
    model.logger.record("train/v_min", low)
    model.logger.record("train/v_max", high)
    clipped = (returns != returns.clamp(low, high)).float().mean()
    if clipped > MOST_CLIPPED and (model.v_min, model.v_max) != (None, None):
        warnings.warn(
            f"Many returns lie outside v_min={model.v_min} to v_max={model.v_max} and are clipped. Leave both out, "
            "and the range follows the returns.",
            stacklevel=1,  # one place, so Python shows it once
        )


def _returns(model: DoubleDQN, batch: Any) -> th.Tensor:
    """The batch's targets by the target network alone, and with no noise."""
    rewards = model._penalize_gaps(batch).rewards if model.gap_penalty else batch.rewards
    discounts = model.gamma if batch.discounts is None else batch.discounts
    q_next = model.q_net_target(batch.next_observations)
    return targets.td_target(rewards, batch.dones, discounts, q_selector=q_next, q_evaluator=q_next)


def move_atoms(atoms: th.Tensor, output_layers: list[th.nn.Module], low: float, high: float) -> None:
    """Spread the ``atoms`` from ``low`` to ``high``, and keep the distributions that the layers give nearly the same.

    Each new atom gets the mean weights of the old atoms that C51's projection would share with it.
    """
    new, growth = th.linspace(low, high, len(atoms), device=atoms.device), (high - low) / (atoms[-1] - atoms[0])
    shares = (1 - (new[:, None] - atoms).abs() / th.maximum(new[1] - new[0], atoms[1] - atoms[0])).clamp(min=0)
    shares += UNLIKELY / len(atoms) / growth.clamp(1, 1e4)  # the farther an atom lies, the more it pulls the mean
    totals = shares.sum(dim=1, keepdim=True)
    for layer in output_layers:
        for parameter in layer.parameters():
            parameter.copy_((shares / totals @ parameter.view(-1, len(atoms), parameter[0].numel())).view_as(parameter))
    # The last layer serves all actions: a dueling network would cancel a change that all its advantages share.
    output_layers[-1].get_parameter("bias").view(-1, len(atoms)).add_(totals.log().T)
    atoms.copy_(new)
