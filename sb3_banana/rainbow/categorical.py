"""C51 (Bellemare, Dabney and Munos 2017): a return is a distribution over fixed, evenly spaced values, the atoms."""

from typing import Any

import torch as th

from sb3_banana.recipe.scaling import from_origin
from sb3_banana.spaces.masks import legal_only


def logits_and_target(
    replay_data: Any, online: Any, selector: Any, evaluator: Any, masked: bool = False
) -> tuple[th.Tensor, th.Tensor]:
    """The online network's logits for (s, a), and the distribution that they should give. Both are ``(batch, atoms)``.

    ``selector`` picks the next action by its expected value, and ``evaluator`` gives that action's distribution.
    """
    observations = from_origin(online, replay_data.observations)
    next_observations = from_origin(online, replay_data.next_observations)
    with th.no_grad():
        next_logits = selector.outputs(next_observations, noise=True)
        q_next = next_logits.softmax(dim=2) @ online.atoms
        next_actions = (legal_only(q_next, replay_data.next_observations) if masked else q_next).argmax(1, keepdim=True)
        if evaluator is not selector:
            next_logits = evaluator.outputs(next_observations, noise=True)
        returns = replay_data.rewards + (1 - replay_data.dones) * replay_data.discounts * online.atoms
        probabilities = _of_actions(next_logits, next_actions).softmax(dim=1)
        target = project(returns, probabilities, online.atoms[0], online.atoms[-1])
    return _of_actions(online.outputs(observations, noise=True), replay_data.actions.long()), target


def _of_actions(logits: th.Tensor, actions: th.Tensor) -> th.Tensor:
    """``(batch, actions, atoms)`` and ``(batch, 1)`` to ``(batch, atoms)``."""
    return logits.take_along_dim(actions.unsqueeze(2), dim=1).squeeze(1)


def project(values: th.Tensor, probabilities: th.Tensor, v_min: Any, v_max: Any) -> th.Tensor:
    """Move a distribution onto the atoms (equation 7).

    Each value is clipped to the support, and its probability is shared between the two atoms around it, the nearer one
    getting more. Inside the support this keeps the mean.

    :param values: Where the probability lies now, ``(batch, atoms)``.
    :param probabilities: How much lies there, ``(batch, atoms)``.
    :return: The probability of each atom from ``v_min`` to ``v_max``, ``(batch, atoms)``.
    """
    last = probabilities.shape[1] - 1
    position = ((values - v_min) * (last / (v_max - v_min))).clamp(0, last)
    # The paper's algorithm 1 takes floor and ceiling, and so loses whatever lands exactly on an atom.
    below = position.long().clamp(0, last - 1)
    share_above = probabilities * (position - below)
    projected = th.zeros_like(probabilities).scatter_add_(1, below, probabilities - share_above)
    return projected.scatter_add_(1, below + 1, share_above)


def kl_divergence(target: th.Tensor, logits: th.Tensor) -> th.Tensor:
    """KL(target || softmax(logits)) for each row: ``(batch, atoms)`` to ``(batch, 1)``.

    It has the gradient of the cross-entropy, but is zero for a perfect prediction, as a priority should be.
    """
    return th.nn.functional.kl_div(logits.log_softmax(dim=1), target, reduction="none").sum(dim=1, keepdim=True)
