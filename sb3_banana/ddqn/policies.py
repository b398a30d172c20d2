"""The default policy, and two helpers for policies of any kind."""

import copy

import torch as th
from stable_baselines3.dqn.policies import DQNPolicy


class MlpPolicy(DQNPolicy):
    """SB3's policy. SB3 sets the mode before every rollout and prediction, and each time walks through all modules."""

    def set_training_mode(self, mode: bool) -> None:
        if self.training != mode or self.q_net.training != mode:
            super().set_training_mode(mode)


def with_network(policy: DQNPolicy, network: th.nn.Module) -> DQNPolicy:
    """A view of ``policy`` that plays with ``network``, through whatever methods a user's policy class overrides."""
    view = copy.copy(policy)
    view._modules = {**policy._modules, "q_net": network}
    return view


def dueling(*, value: th.Tensor, advantages: th.Tensor) -> th.Tensor:
    """Q = V + A - mean(A), where the actions lie along axis 1 (Wang et al. 2016, equation 9)."""
    return value + advantages - advantages.mean(dim=1, keepdim=True)
