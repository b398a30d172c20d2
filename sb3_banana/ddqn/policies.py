"""The default policy, and the dueling formula that the other policies share."""

import torch as th
from stable_baselines3.dqn.policies import DQNPolicy


class MlpPolicy(DQNPolicy):
    """SB3's policy. SB3 sets the mode before every rollout and prediction, and each time walks through all modules."""

    def set_training_mode(self, mode: bool) -> None:
        if self.training != mode or self.q_net.training != mode:
            super().set_training_mode(mode)


def dueling(*, value: th.Tensor, advantages: th.Tensor) -> th.Tensor:
    """Q = V + A - mean(A), where the actions lie along axis 1 (Wang et al. 2016, equation 9)."""
    return value + advantages - advantages.mean(dim=1, keepdim=True)
