"""The value that an agent predicts, beside the discounted return that follows (van Hasselt et al. 2016, figure 3)."""

from collections import defaultdict
from collections.abc import Hashable
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any, TypeGuard, cast

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike
from stable_baselines3 import DQN
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecEnv

from sb3_banana.agents.environment import record_of
from sb3_banana.agents.episodes import stack
from sb3_banana.agents.models import playing_network, q_values

_BATCH = 128  # observations that wait for one forward pass; a whole episode of pictures could fill the memory


@dataclass(frozen=True)
class ValueEstimate:
    """Means over all the states that were visited. An agent overestimates by the difference of the two.

    :param predicted_value: The highest Q-value of a state.
    :param discounted_return: The discounted sum of the rewards that followed it.
    """

    predicted_value: float
    discounted_return: float


def discounted_returns(rewards: ArrayLike, gamma: float, truncated: bool = False) -> np.ndarray:
    """The discounted return from each step of one episode.

    :param truncated: Whether a time limit cut the episode short. Q-values count the rewards beyond the limit, so the
        episode is then taken to go on at its mean reward per step. Filling in the agent's own value of the last state
        would hide a part of its error.
    """
    returns = np.array(rewards, dtype=float)
    following = returns.mean() / (1 - gamma) if truncated and gamma < 1 else 0.0
    for step in reversed(range(len(returns))):
        following = returns[step] = returns[step] + gamma * following
    return returns


def has_q_values(agent: object) -> TypeGuard[BaseAlgorithm]:
    """Whether the agent has Q-values that can be compared with rewards, which needs the scale of those."""
    if not isinstance(agent, BaseAlgorithm) or playing_network(agent) is None:
        return False
    return record_of(agent).reward_scale is not None


@dataclass
class _Episode:
    waiting: list[Any] = field(default_factory=list)  # observations that have no value yet
    values: list[float] = field(default_factory=list)
    rewards: list[float] = field(default_factory=list)


class ValueRecorder:
    """Watches a model play. Give it each step with ``add``, or pass it to ``evaluate_policy`` as the callback."""

    def __init__(self, model: BaseAlgorithm) -> None:
        self.model = cast(DQN, model)  # QR-DQN has the same settings
        self._playing: dict[Hashable, _Episode] = defaultdict(_Episode)
        self._states, self._value_sum, self._return_sum = 0, 0.0, 0.0

    def add(self, key: Hashable, observation: Any, reward: float, terminated: bool, truncated: bool) -> None:
        """Record one step.

        :param key: Tells apart the episodes that are played at the same time.
        :param observation: What the agent saw before it acted.
        :param reward: As the environment gave it, without normalization.
        """
        episode = self._playing[key]
        episode.waiting.append(deepcopy(observation))  # a copy, since an environment may reuse its array
        episode.rewards.append(float(reward))
        if terminated or truncated or len(episode.waiting) == _BATCH:
            episode.values += q_values(self.model, stack(episode.waiting)).max(axis=1).tolist()
            episode.waiting.clear()
        if terminated or truncated:
            # A model that learned to treat the time limit as the end predicts nothing beyond it.
            looks_beyond = self.model.replay_buffer_kwargs.get("handle_timeout_termination", True)
            returns = discounted_returns(episode.rewards, self.model.gamma, looks_beyond and not terminated)
            self._states += len(returns)
            self._value_sum += sum(episode.values)
            self._return_sum += float(returns.sum())
            del self._playing[key]

    def __call__(self, locals_: dict[str, Any], globals_: dict[str, Any]) -> None:
        index, truncated = locals_["i"], locals_["info"].get("TimeLimit.truncated", False)
        batch = locals_["observations"]
        observation = {key: part[index] for key, part in batch.items()} if isinstance(batch, dict) else batch[index]
        self.add(index, observation, locals_["reward"], locals_["done"] and not truncated, truncated)

    def estimate(self) -> ValueEstimate:
        """Over the episodes that have ended, in the units of the environment's rewards."""
        scale = record_of(self.model).reward_scale or 1.0
        return ValueEstimate(scale * self._value_sum / self._states, self._return_sum / self._states)


def measure_values(model: BaseAlgorithm, env: gym.Env | VecEnv, episodes: int = 5) -> ValueEstimate:
    """Play greedy episodes, and compare what the model predicted with what followed."""
    recorder = ValueRecorder(model)
    evaluate_policy(model, env, episodes, callback=recorder, warn=False)
    return recorder.estimate()
