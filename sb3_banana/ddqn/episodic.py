"""The course of a run, apart from its gradient steps: exploring, solving the task, and carrying on after a pause."""

from collections import deque
from statistics import fmean
from typing import Any

import numpy as np
from gymnasium.wrappers import TransformObservation
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.noise import ActionNoise
from stable_baselines3.common.type_aliases import MaybeCallback, RolloutReturn, Schedule
from stable_baselines3.common.vec_env import VecEnv, VecMonitor, is_vecenv_wrapped

from sb3_banana.ddqn.env_record import env_attribute
from sb3_banana.ddqn.replay import end_episodes
from sb3_banana.ddqn.saving import SafeStorage

SOLVING_WINDOW = 100  # episodes
MOST_REFILL_STEPS = 10_000
SB3_EXPLORATION_FRACTION = 0.1


class EpisodicDQN(SafeStorage):
    """A DQN that counts in episodes: epsilon decays with them, and it notices the one that solves the task."""

    replay_buffer: ReplayBuffer
    exploration_decay: Any
    exploration_weights: Any
    stop_when_solved: bool
    _unused_schedule: Schedule  # the exploration_schedule that SB3 made, to notice a user's in its place

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        # Set here rather than in _setup_model, which load runs after it has restored the saved values.
        self.solved_episode: int | None = None
        self._recent_scores: deque[float] = deque(maxlen=SOLVING_WINDOW)
        self._reward_threshold: float | None = None
        self._linear_horizon = 0  # environment steps
        self._refilled_at = 0  # environment steps
        super().__init__(*args, **kwargs)

    def predict(
        self,
        observation: np.ndarray | dict[str, np.ndarray],
        state: tuple[np.ndarray, ...] | None = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = False,
    ) -> tuple[np.ndarray, tuple[np.ndarray, ...] | None]:
        """The greedy action or, unless ``deterministic``, an epsilon-greedy one with a coin for each observation."""
        if deterministic:
            return self.policy.predict(observation, state, episode_start, deterministic=True)
        return self._explore(self._greedy_actions(observation)), state

    def _greedy_actions(self, observation: np.ndarray | dict[str, np.ndarray]) -> np.ndarray:
        """The policy's own choice while exploring, before epsilon has its say."""
        return self.policy.predict(observation, deterministic=False)[0]

    def _explore(self, actions: np.ndarray) -> np.ndarray:
        for index in range(actions.size):
            if np.random.random() < self.exploration_rate:
                actions.flat[index] = self._random_action()
        return actions

    def _random_action(self) -> Any:
        if self.exploration_weights is None:
            return self.action_space.sample()
        return self.action_space.sample(probability=np.divide(self.exploration_weights, sum(self.exploration_weights)))

    def _sample_action(
        self, learning_starts: int, action_noise: ActionNoise | None = None, n_envs: int = 1
    ) -> tuple[np.ndarray, np.ndarray]:
        if self.num_timesteps >= learning_starts:
            return super()._sample_action(learning_starts, action_noise, n_envs)
        actions = np.array([self._random_action() for _ in range(n_envs)])
        return actions, actions

    def _on_step(self) -> None:
        if self.exploration_schedule is not self._unused_schedule:
            self.exploration_rate = self.exploration_schedule(self._current_progress_remaining)
        elif self.exploration_decay is None:
            span = self._linear_horizon * self._linear_fraction()
            progress = min(self.num_timesteps / span, 1.0) if span else 1.0
            start, end = self.exploration_initial_eps, self.exploration_final_eps
            self.exploration_rate = end + (1.0 - progress) * (start - end)
        self.logger.record("rollout/exploration_rate", self.exploration_rate)

    def _linear_fraction(self) -> float:
        return SB3_EXPLORATION_FRACTION if self.exploration_fraction is None else self.exploration_fraction

    def _update_info_buffer(self, infos: list[dict[str, Any]], dones: np.ndarray | None = None) -> None:
        super()._update_info_buffer(infos, dones)
        if dones is not None and True in dones.tolist():
            for earlier, index in enumerate(np.flatnonzero(dones)):
                self._on_episode_end(self._episode_num + earlier + 1, infos[index])

    def _on_episode_end(self, episode: int, info: dict[str, Any]) -> None:
        if self.exploration_decay is not None:
            self.exploration_rate = max(self.exploration_rate * self.exploration_decay, self.exploration_final_eps)
        if "episode" in info:
            self._recent_scores.append(float(info["episode"]["r"]))
        threshold = self._reward_threshold
        if self.solved_episode is None and threshold is not None and len(self._recent_scores) == SOLVING_WINDOW:
            mean = fmean(self._recent_scores)
            if mean >= threshold:
                self.solved_episode = episode
                self._say(f"Solved at episode {episode}: the mean of the last {SOLVING_WINDOW} scores is {mean:.2f}")

    def dump_logs(self) -> None:
        if self.solved_episode is not None:
            self.logger.record("rollout/solved_episode", self.solved_episode)
        super().dump_logs()

    def collect_rollouts(self, *args: Any, **kwargs: Any) -> RolloutReturn:
        unsolved = self.solved_episode is None
        while True:
            rollout = super().collect_rollouts(*args, **kwargs)
            if self.stop_when_solved and unsolved and self.solved_episode is not None:
                return rollout._replace(continue_training=False)
            if not rollout.continue_training:
                self._last_obs = None  # a callback's stop drops the last step, so the next learn() must reset
            if not rollout.continue_training or self.num_timesteps >= self._refilled_at:
                return rollout

    def _setup_learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        reset_num_timesteps: bool = True,
        tb_log_name: str = "run",
        progress_bar: bool = False,
    ) -> tuple[int, BaseCallback]:
        if self.env is None:
            raise ValueError("This model has no environment to learn from: pass env to load(), or call set_env().")
        self._find_reward_threshold(self.env)
        # make_env's stand-in for a VecNormalize is a TransformObservation.
        if self._vec_normalize_env is None and not self.env.env_is_wrapped(TransformObservation)[0]:
            self.normalization = None  # saved statistics no longer describe what the model sees
        if isinstance(backend := env_attribute(self.env, "backend"), str):
            self._say(f"Back end: {backend}")
        if reset_num_timesteps or self._last_obs is None:
            end_episodes(self.replay_buffer)
        if reset_num_timesteps or self.num_timesteps == 0:
            self.exploration_rate = self.exploration_initial_eps
            self.solved_episode = None
            self._recent_scores.clear()
            self._linear_horizon = total_timesteps  # kept when continuing, where SB3 would let epsilon rise again
            self._refilled_at = 0
        else:
            self._plan_refill(total_timesteps)
        return super()._setup_learn(total_timesteps, callback, reset_num_timesteps, tb_log_name, progress_bar)

    def _find_reward_threshold(self, env: VecEnv) -> None:
        self._reward_threshold = getattr(env_attribute(env, "spec"), "reward_threshold", None)
        has_scores = is_vecenv_wrapped(env, VecMonitor) or env.env_is_wrapped(Monitor)[0]
        if self.stop_when_solved and (self._reward_threshold is None or not has_scores):
            raise ValueError("stop_when_solved needs an environment with a Monitor and a registered reward_threshold.")

    def _plan_refill(self, new_steps: int) -> None:
        """A trained network that learns from a handful of transitions forgets the rest, so first collect some."""
        wanted = min(MOST_REFILL_STEPS, self.buffer_size, self.num_timesteps, new_steps // 2)
        missing = max(wanted, min(self.learning_starts, new_steps)) - self.replay_buffer.size() * self.n_envs
        steps = 0 if self.replay_buffer.full else max(missing, 0)
        self._refilled_at = self.num_timesteps + steps
        if steps:
            self._say(f"Refilling the replay buffer for {steps:,} steps before learning goes on")

    def _say(self, message: str) -> None:
        if self.verbose >= 1:
            print(message)
