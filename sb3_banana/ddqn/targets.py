"""The learning rule, as pure functions. Q-values are (batch, actions); everything else is (batch, 1)."""

from typing import Literal, TypeVar

import numpy as np
import torch as th
from torch.nn import functional as F

TargetRule = Literal["randomized", "double", "vanilla"]
Loss = Literal["mse", "huber"]  # the choices of the setting `loss`. Each has a branch in td_losses.
Network = TypeVar("Network")


def toss_coin() -> bool:
    """True for heads. From NumPy's global generator, which SB3 seeds."""
    return np.random.random() < 0.5


def assign_roles(rule: TargetRule, heads: bool, online: Network, target: Network) -> tuple[Network, Network]:
    """Which network picks the next action, and which one values it. Only the randomized rule looks at the coin."""
    if rule == "vanilla":
        return target, target
    if rule == "randomized" and heads:
        return target, online
    return online, target


def td_target(
    rewards: th.Tensor,
    dones: th.Tensor,
    discounts: th.Tensor | float,
    *,
    q_selector: th.Tensor,
    q_evaluator: th.Tensor,
) -> th.Tensor:
    """r + discount * Q_evaluator(s', argmax Q_selector(s', .)), or r alone where the episode has terminated."""
    next_actions = q_selector.argmax(dim=1, keepdim=True)
    return rewards + (1 - dones) * discounts * q_evaluator.gather(1, next_actions)


def action_gaps(q_values: th.Tensor, actions: th.Tensor) -> th.Tensor:
    """max Q(s, .) - Q(s, a): how much worse each action looks than the best one."""
    return q_values.amax(dim=1, keepdim=True) - q_values.gather(1, actions.long())


def td_losses(q_taken: th.Tensor, targets: th.Tensor, loss: Loss, unit: float = 1.0) -> th.Tensor:
    """Each transition's loss.

    :param unit: The size of a typical reward under ``scaling=True``, and otherwise 1. A loss should be in rewards
        squared, as ``unit**2 * f(error / unit)`` is, since the gradient is divided by ``unit**2``.
    """
    if loss == "mse":
        return F.mse_loss(q_taken, targets, reduction="none")
    if loss == "huber":  # SB3's choice, which is linear for errors above a typical reward
        return unit * F.smooth_l1_loss(q_taken, targets, reduction="none", beta=unit)
    raise ValueError(f"td_losses in targets.py has no branch for loss={loss!r}. Add one.")
