"""Two of SB3's classes without their idle work, which for a small network is a quarter of the whole run."""

import numpy as np
from stable_baselines3.common.vec_env import DummyVecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvObs
from stable_baselines3.dqn.policies import DQNPolicy


class MlpPolicy(DQNPolicy):
    """SB3's policy. SB3 sets the mode before every rollout and prediction, and each time walks through all modules."""

    def set_training_mode(self, mode: bool) -> None:
        if self.training != mode or self.q_net.training != mode:
            super().set_training_mode(mode)


class LeanVecEnv(DummyVecEnv):
    """``DummyVecEnv``, whose ``deepcopy`` of one observation takes longer than a step of the simulator."""

    def _obs_from_buf(self) -> VecEnvObs:
        plain: np.ndarray | None = self.buf_obs.get(None)  # type: ignore[call-overload]
        return super()._obs_from_buf() if plain is None else plain.copy()
