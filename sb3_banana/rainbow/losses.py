"""Each transition's loss, and the error that becomes its priority. Both are ``(batch, 1)``.

``selector`` picks the next action and ``evaluator`` values it. Every pass through a noisy network draws its own noise,
as in Fortunato et al. 2018.
"""

from typing import Any

import torch as th
from torch import nn

from sb3_banana.ddqn.targets import Loss, td_losses, td_target
from sb3_banana.rainbow.categorical import kl_divergence, project
from sb3_banana.rainbow.policies import RainbowQNetwork


def scalar_losses(
    replay_data: Any, online: nn.Module, *, selector: nn.Module, evaluator: nn.Module, loss: Loss, detach_target: bool
) -> tuple[th.Tensor, th.Tensor]:
    """``DoubleDQN``'s loss, and the TD error."""

    def q_values(network: nn.Module, obs: Any) -> th.Tensor:
        return network(obs, noise=True) if isinstance(network, RainbowQNetwork) else network(obs)

    with th.no_grad():
        q_selector = q_values(selector, replay_data.next_observations)
    with th.set_grad_enabled(evaluator is online and not detach_target):
        q_evaluator = q_selector if evaluator is selector else q_values(evaluator, replay_data.next_observations)
    targets = td_target(
        replay_data.rewards, replay_data.dones, replay_data.discounts, q_selector=q_selector, q_evaluator=q_evaluator
    )
    q_taken = q_values(online, replay_data.observations).gather(1, replay_data.actions.long())
    return td_losses(q_taken, targets, loss), (targets - q_taken).detach()


def categorical_losses(replay_data: Any, online: Any, *, selector: Any, evaluator: Any) -> tuple[th.Tensor, th.Tensor]:
    """The KL divergence from the projected target, which is also the priority (Hessel et al. 2018)."""
    with th.no_grad():
        selector_logits = selector.outputs(replay_data.next_observations, noise=True)
        next_actions = (selector_logits.softmax(dim=2) @ online.atoms).argmax(dim=1, keepdim=True)
        next_logits = (
            selector_logits if evaluator is selector else evaluator.outputs(replay_data.next_observations, noise=True)
        )
        returns = replay_data.rewards + (1 - replay_data.dones) * replay_data.discounts * online.atoms
        probabilities = _of_actions(next_logits, next_actions).softmax(dim=1)
        target = project(returns, probabilities, online.head.v_min, online.head.v_max)
    logits = _of_actions(online.outputs(replay_data.observations, noise=True), replay_data.actions.long())
    losses = kl_divergence(target, logits)
    return losses, losses.detach()


def _of_actions(logits: th.Tensor, actions: th.Tensor) -> th.Tensor:
    """``(batch, actions, atoms)`` and ``(batch, 1)`` to ``(batch, atoms)``."""
    return logits.take_along_dim(actions.unsqueeze(2), dim=1).squeeze(1)
