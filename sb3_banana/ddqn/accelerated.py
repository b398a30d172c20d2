"""Hands acting, storing and learning over to the fused path while it applies, and says which path runs."""

from collections.abc import Iterator
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.noise import ActionNoise
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

from sb3_banana.ddqn.configured import ConfiguredDQN
from sb3_banana.ddqn.fused import allow_list
from sb3_banana.ddqn.policies import MlpPolicy
from sb3_banana.ddqn.vec_env import LeanVecEnv

if TYPE_CHECKING:
    from sb3_banana.ddqn.fused.binding import Learner


class AcceleratedDQN(ConfiguredDQN):
    fused: bool
    _learner: "Learner | None" = None
    _path: str | None = None
    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {**ConfiguredDQN.policy_aliases, "MlpPolicy": MlpPolicy}

    @staticmethod
    def _wrap_env(env: GymEnv, verbose: int = 0, monitor_wrapper: bool = True) -> VecEnv:
        wrapped = ConfiguredDQN._wrap_env(env, verbose, monitor_wrapper)
        if wrapped is not env and type(wrapped) is DummyVecEnv:  # one that SB3 has just made, not the user's own
            return LeanVecEnv([lambda: wrapped.envs[0]])
        return wrapped

    def _obstacles(self) -> Iterator[str]:
        from sb3_banana.ddqn.ddqn import DoubleDQN

        return allow_list.obstacles(self, DoubleDQN)

    def _make_learner(self) -> "Learner":
        from sb3_banana.ddqn.fused.learner import FusedLearner  # Numba takes a while to import

        return FusedLearner(self)

    def _choose_path(self) -> None:
        obstacle = next(self._obstacles(), None)
        self._learner = self._make_learner() if obstacle is None else None
        path = "fused" if obstacle is None else f"torch ({obstacle})"
        if path != self._path:
            self._say(f"Update path: {path}")
        self._path = path

    def _fused_learner(self) -> "Learner | None":
        """The learner, freshly checked, or None if torch must run."""
        if self._path is None or (self._learner is not None and self._learner.is_stale()):
            self._choose_path()
        return self._learner

    def learn(self, *args: Any, **kwargs: Any) -> Any:
        self._path = None
        learner = self._fused_learner()
        try:
            with nullcontext() if learner is None else learner.limited_threads():
                return super().learn(*args, **kwargs)
        finally:
            self._learner = self._path = None  # between runs a model may be changed, copied or pickled at will

    def _sample_action(
        self, learning_starts: int, action_noise: ActionNoise | None = None, n_envs: int = 1
    ) -> tuple[np.ndarray, np.ndarray]:
        if self._learner is None or self.num_timesteps < learning_starts:
            return super()._sample_action(learning_starts, action_noise, n_envs)
        actions = self._explore(self._learner.greedy_actions(self._last_obs))  # type: ignore[arg-type]
        return actions, actions

    def _store_transition(
        self,
        replay_buffer: ReplayBuffer,
        buffer_action: np.ndarray,
        new_obs: Any,
        reward: np.ndarray,
        dones: np.ndarray,
        infos: list[dict[str, Any]],
    ) -> None:
        row = replay_buffer.pos
        replay_buffer.timeouts[row] = 0  # add() may leave it alone, with a mark from end_episodes still in it
        if self._learner is None or replay_buffer is not self._learner.buffer or True in dones.tolist():
            super()._store_transition(replay_buffer, buffer_action, new_obs, reward, dones, infos)
            return
        # In mid-episode there is no last observation to put back, so SB3's copies and conversions can be spared.
        replay_buffer.observations[row] = self._last_original_obs = self._last_obs
        replay_buffer.next_observations[row] = self._last_obs = new_obs
        replay_buffer.actions[row, :, 0] = buffer_action
        replay_buffer.rewards[row] = reward
        replay_buffer.dones[row] = 0
        replay_buffer.pos = (row + 1) % replay_buffer.buffer_size
        replay_buffer.full = replay_buffer.full or replay_buffer.pos == 0

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_learner", "_path"]
