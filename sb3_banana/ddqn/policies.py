"""Two of SB3's classes without their idle work, which for a small network is a quarter of the whole run."""

from stable_baselines3.dqn.policies import DQNPolicy


class MlpPolicy(DQNPolicy):
    """SB3's policy. SB3 sets the mode before every rollout and prediction, and each time walks through all modules."""

    def set_training_mode(self, mode: bool) -> None:
        if self.training != mode or self.q_net.training != mode:
            super().set_training_mode(mode)
