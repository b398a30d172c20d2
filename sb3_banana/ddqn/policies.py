"""The default policies, and two helpers for policies of any kind."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch as th
from stable_baselines3.dqn import policies as dqn
from stable_baselines3.dqn.policies import DQNPolicy, QNetwork

_SWAPPING = threading.RLock()  # a server may call predict from several threads


class MlpPolicy(DQNPolicy):
    """SB3's policy, but quicker to change its mode, which SB3 does for every rollout, update and prediction."""

    def set_training_mode(self, mode: bool) -> None:
        if self.training != mode or self.q_net.training != mode:
            _set_mode(self.q_net, mode)
            vars(self)["training"] = mode


def _set_mode(module: th.nn.Module, mode: bool) -> None:
    """``module.train(mode)``, without the slow way in which a module sets its attributes."""
    if type(module).train is not th.nn.Module.train:
        module.train(mode)
        return
    vars(module)["training"] = mode
    for child in module.children():
        _set_mode(child, mode)


class MultiInputPolicy(MlpPolicy, dqn.MultiInputPolicy):
    """For dictionaries of observations."""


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
