"""A ``DummyVecEnv`` that copies less, and the one copy that SB3's own lacks."""

from copy import deepcopy
from functools import partial
from typing import Any

import gymnasium as gym
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvObs, VecEnvStepReturn
from stable_baselines3.common.vec_env.util import dict_to_obs

from sb3_banana.fused.definitions import alteration
from sb3_banana.storage.vector import ask

IMMUTABLE = {bool, int, float, str}


class LeanVecEnv(DummyVecEnv):
    """``DummyVecEnv``, whose ``deepcopy`` of an observation or an info takes longer than a step of the simulator."""

    is_patched = False

    def reset(self) -> VecEnvObs:
        self.is_patched = alteration(DummyVecEnv, "step_wait") is not None
        if self.is_patched:
            ask(self, _copy_last_observations)
        return super().reset()

    def step_wait(self) -> VecEnvStepReturn:
        if self.is_patched:
            return super().step_wait()
        infos = []
        for index, env in enumerate(self.envs):
            observation, reward, terminated, truncated, info = env.step(self.actions[index])
            self.buf_rews[index], self.buf_dones[index], self.buf_infos[index] = reward, terminated or truncated, info
            info["TimeLimit.truncated"] = truncated and not terminated
            if terminated or truncated:
                info["terminal_observation"] = deepcopy(observation)  # the reset may write into the same array
                observation, self.reset_infos[index] = env.reset()
            if None in self.buf_obs:
                self.buf_obs[None][index] = observation  # type: ignore[index]
            else:
                self._save_obs(index, observation)
            is_flat = len(info) == 1 or IMMUTABLE.issuperset(map(type, info.values()))  # one is the flag from above
            infos.append(info.copy() if is_flat else deepcopy(info))
        return self._obs_from_buf(), self.buf_rews.copy(), self.buf_dones.copy(), infos

    def _obs_from_buf(self) -> VecEnvObs:
        if None in self.buf_obs:
            return self.buf_obs[None].copy()  # type: ignore[index]
        copies: Any = {key: part.copy() for key, part in self.buf_obs.items()}
        return dict_to_obs(self.observation_space, copies)


def keep_last_observations(env: VecEnv) -> None:
    """SB3 keeps an episode's last observation without a copy, so a reset that reuses the array would overwrite it."""
    if not isinstance(env.unwrapped, LeanVecEnv):
        ask(env, _copy_last_observations)


def _copy_last_observations(env: gym.Env) -> None:
    if getattr(env.step, "func", None) is not _step_and_copy:
        env.step = partial(_step_and_copy, env.step)  # type: ignore[method-assign]


def _step_and_copy(step: Any, action: Any) -> Any:
    observation, reward, terminated, truncated, info = step(action)
    return deepcopy(observation) if terminated or truncated else observation, reward, terminated, truncated, info
