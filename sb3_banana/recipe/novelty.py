"""The setting ``novelty``: while a task has hardly paid a reward, a scout looks for observations that are new.

The scout is a sibling of the model that is paid for reaching rare observations. It plays some of the episodes, and the
model learns from those with the true rewards. So the bonus never reaches a score, a log or the model's own values.
"""

from typing import TYPE_CHECKING, Any

import numpy as np
import torch as th
from stable_baselines3.common.utils import obs_as_tensor

from sb3_banana.recipe.scaling import from_origin
from sb3_banana.spaces.memory import MEMORY

if TYPE_CHECKING:
    from sb3_banana.ddqn import DoubleDQN

SCOUT = {"gamma": 0.9, "weight_decay": 0.3}  # its rewards keep changing, so it has to forget
EPSILON = 0.3  # at least, since its values lag behind what it has already seen
ENOUGH_SUCCESSES = 50  # after which the model has enough to learn from
IDLE_SHARE = 0.25  # of the steps pay the very same. Where rewards vary more, they show the way themselves.
GAIN = 5.0  # what a success is worth to the scout. A first visit is worth 1.
CELLS = 2  # scaled inputs that round to the same multiple of 1 / CELLS count as the same observation
RECENT, LONG_AGO = 5000, 20_000  # environment steps
RENEW_EVERY = 500  # environment steps
CHUNK = 4096  # rows that are read at a time


def successes(buffer: Any) -> np.ndarray:
    """For each stored step: whether it paid, or else ended an episode in which every step costs."""
    rewards, dones, timeouts = (array[: buffer.size()] for array in (buffer.rewards, buffer.dones, buffer.timeouts))
    time_costs = np.mean(rewards < 0) > 0.9
    return (rewards > 0) | (time_costs & (dones > timeouts) & (rewards >= np.median(rewards)))


def wants_scout(buffer: Any) -> bool:
    rewards = buffer.rewards[: buffer.size()]
    commonest = np.unique(rewards, return_counts=True)[1].max() / rewards.size
    return bool(successes(buffer).sum() < ENOUGH_SUCCESSES and commonest >= IDLE_SHARE)


def bonuses(keys: np.ndarray, dones: np.ndarray) -> np.ndarray:
    """1 / sqrt(visits) for the first visit of an observation in each episode, and 0 for the others.

    :param keys: A number for the observation that each step has led to, ``(rows, envs)``.
    :param dones: Whether that step ended its episode.
    """
    episodes = (np.cumsum(dones, axis=0) - dones).astype(np.int64) * dones.shape[1] + np.arange(dones.shape[1])
    kinds = np.unique(keys, return_inverse=True)[1].ravel()
    firsts = np.unique(episodes.ravel() * keys.size + kinds, return_index=True)[1]
    paid = np.zeros(keys.size, np.float32)
    paid[firsts] = np.bincount(kinds[firsts])[kinds[firsts]] ** -0.5
    return paid.reshape(keys.shape)


class Visits:
    """A key for each observation in a replay buffer. All of it follows from the buffer, so none of it is saved."""

    def __init__(self, buffer: Any) -> None:
        self.buffer, self.keys = buffer, np.zeros(buffer.rewards.shape, np.int64)
        self.read_at: int | None = None  # the model's step

    def are_telling(self) -> bool:
        """Counting visits shows no way where nearly all observations are new, or where none has been for long."""
        in_order = np.roll(self.keys[: self.buffer.size()], -self.buffer.pos, axis=0).ravel()
        ages = len(in_order) - np.unique(in_order, return_index=True)[1]  # of each one's first visit, in steps
        return len(in_order) < RECENT or bool(np.sum(ages <= RECENT) < RECENT / 2 and ages.min() < LONG_AGO)

    def scouts_rewards(self, model: "DoubleDQN") -> np.ndarray:
        buffer, size, step = self.buffer, self.buffer.size(), model.lifetime_steps
        n_new = size if self.read_at is None else min((step - self.read_at) // buffer.n_envs, size)
        places = np.arange((buffer.pos - n_new) * buffer.n_envs, buffer.pos * buffer.n_envs) % self.keys.size
        for start in range(0, len(places), CHUNK):
            rows, envs = np.divmod(places[start : start + CHUNK], buffer.n_envs)
            self.keys[rows, envs] = _keys(model, _next_observations(buffer, rows, envs))
        self.read_at, rewards = step, np.zeros_like(buffer.rewards)
        rewards[:size] = bonuses(self.keys[:size], buffer.dones[:size]) + GAIN * successes(buffer)
        return rewards


def _next_observations(buffer: Any, rows: np.ndarray, envs: np.ndarray) -> Any:
    if buffer.optimize_memory_usage:
        return buffer.observations[(rows + 1) % buffer.buffer_size, envs]
    if isinstance(stored := buffer.next_observations, dict):
        # A memory differs at every step, so with it everything would look new.
        return {key: part[rows, envs] * (key != MEMORY) for key, part in stored.items()}
    return stored[rows, envs]


@th.no_grad()
def _keys(model: "DoubleDQN", observations: Any) -> np.ndarray:
    network, extractor = model.q_net, model.q_net.features_extractor
    if [*extractor.parameters()]:  # its features drift as it learns, so that all would look new
        parts = observations.values() if isinstance(observations, dict) else [observations]
        inputs = np.hstack([part.reshape(len(part), -1) for part in parts])
    else:
        tensors = obs_as_tensor(
            model.replay_buffer._normalize_obs(observations, model._vec_normalize_env), model.device
        )
        inputs = np.rint(network.extract_features(from_origin(network, tensors), extractor).cpu().numpy() * CELLS)
        inputs = inputs.astype(np.int32)
    return np.array([hash(row.tobytes()) for row in inputs])
