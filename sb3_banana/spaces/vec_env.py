"""A ``DummyVecEnv`` that copies less."""

from copy import deepcopy
from typing import Any

from stable_baselines3.common.vec_env import DummyVecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvObs, VecEnvStepReturn
from stable_baselines3.common.vec_env.util import dict_to_obs

from sb3_banana.fused.definitions import alteration

IMMUTABLE = {bool, int, float, str}


class LeanVecEnv(DummyVecEnv):
    """``DummyVecEnv``, whose ``deepcopy`` of an observation or an info takes longer than a step of the simulator."""

    is_patched = False

    def reset(self) -> VecEnvObs:
        self.is_patched = alteration(DummyVecEnv, "step_wait") is not None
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
                info["terminal_observation"] = observation
                observation, self.reset_infos[index] = env.reset()
            if None in self.buf_obs:
                self.buf_obs[None][index] = observation  # type: ignore[index]
            else:
                self._save_obs(index, observation)
            infos.append(info.copy() if IMMUTABLE.issuperset(map(type, info.values())) else deepcopy(info))
        return self._obs_from_buf(), self.buf_rews.copy(), self.buf_dones.copy(), infos

    def _obs_from_buf(self) -> VecEnvObs:
        if None in self.buf_obs:
            return self.buf_obs[None].copy()  # type: ignore[index]
        copies: Any = {key: part.copy() for key, part in self.buf_obs.items()}
        return dict_to_obs(self.observation_space, copies)
