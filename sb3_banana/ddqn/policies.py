"""The default policy, and two helpers for policies of any kind."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch as th
from stable_baselines3.dqn.policies import DQNPolicy, QNetwork

_SWAPPING = threading.RLock()  # a server may call predict from several threads


class MlpPolicy(DQNPolicy):
    """SB3's policy. SB3 sets the mode before every rollout and prediction, and each time walks through all modules."""

    def set_training_mode(self, mode: bool) -> None:
        if self.training != mode or self.q_net.training != mode:
            super().set_training_mode(mode)


@contextmanager
def playing_with(policy: DQNPolicy, network: QNetwork) -> Iterator[None]:
    """Let ``policy`` play with ``network`` for a moment, through whatever a user has overridden in the policy."""
    with _SWAPPING:
        own, policy.q_net = policy.q_net, network
        try:
            yield
        finally:
            policy.q_net = own


def dueling(*, value: th.Tensor, advantages: th.Tensor) -> th.Tensor:
    """Q = V + A - mean(A), where the actions lie along axis 1 (Wang et al. 2016, equation 9)."""
    return value + advantages - advantages.mean(dim=1, keepdim=True)
