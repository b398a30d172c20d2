"""Storing transitions quickly, and n-step returns for the replay buffers to which SB3 gives none."""

from typing import Any

import numpy as np
from stable_baselines3 import DQN
from stable_baselines3.common.buffers import DictReplayBuffer, ReplayBuffer
from stable_baselines3.common.type_aliases import DictReplayBufferSamples, ReplayBufferSamples
from stable_baselines3.common.vec_env import VecNormalize

SB3_ADD, SB3_STORE = ReplayBuffer.add, DQN._store_transition  # as they are before any patch


def transitions_at(
    buffer: ReplayBuffer,
    rows: np.ndarray,
    columns: np.ndarray,
    n_steps: int,
    gamma: float,
    vec_normalize: VecNormalize | None = None,
) -> Any:
    """The n-step transitions that start at ``rows`` (times) and ``columns`` (envs), as SB3's samples.

    A return stops short at the end of an episode, at a row that ``end_returns`` has marked and at the newest row,
    and its discount is shortened with it.
    """
    window = (rows[:, None] + np.arange(n_steps)) % buffer.buffer_size
    ends = buffer.dones[window, columns[:, None]] + buffer.timeouts[window, columns[:, None]] > 0
    ends |= window == (buffer.pos - 1) % buffer.buffer_size
    ends[:, -1] = True
    last_step = ends.argmax(axis=1)
    last_rows = (rows + last_step) % buffer.buffer_size
    weights = (np.arange(n_steps) <= last_step[:, None]) * gamma ** np.arange(n_steps)
    rewards = buffer._normalize_reward(buffer.rewards[window, columns[:, None]], vec_normalize)

    def column(values: np.ndarray) -> Any:
        return buffer.to_torch(values.astype(np.float32)[:, None], copy=False)

    def observations(stored: Any, at_rows: np.ndarray) -> Any:
        if not isinstance(stored, dict):
            return buffer.to_torch(buffer._normalize_obs(stored[at_rows, columns], vec_normalize), copy=False)  # type: ignore[arg-type]
        parts: Any = buffer._normalize_obs({key: part[at_rows, columns] for key, part in stored.items()}, vec_normalize)
        return {key: buffer.to_torch(part, copy=False) for key, part in parts.items()}

    samples = DictReplayBufferSamples if isinstance(buffer.observations, dict) else ReplayBufferSamples
    return samples(
        observations=observations(buffer.observations, rows),
        actions=buffer.to_torch(buffer.actions[rows, columns], copy=False),
        next_observations=observations(buffer.next_observations, last_rows),
        dones=column(buffer.dones[last_rows, columns] * (1 - buffer.timeouts[last_rows, columns])),
        rewards=column((rewards * weights).sum(axis=1)),
        discounts=column(gamma ** (last_step + 1)),
    )


class NStepSampling(ReplayBuffer):
    """Makes a buffer's ``sample`` return n-step transitions."""

    n_steps: int
    gamma: float

    def _get_samples(self, batch_inds: np.ndarray, env: VecNormalize | None = None) -> Any:
        columns = np.random.randint(0, self.n_envs, size=len(batch_inds))
        return transitions_at(self, batch_inds, columns, self.n_steps, self.gamma, env)


class NStepDictReplayBuffer(NStepSampling, DictReplayBuffer):
    """n-step returns for Dict observations."""

    def __init__(self, *args: Any, n_steps: int, gamma: float, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.n_steps, self.gamma = n_steps, gamma


def store(
    model: DQN, sb3_store: Any, buffer: ReplayBuffer, action: Any, new_obs: Any, reward: Any, dones: Any, infos: Any
) -> None:
    """SB3's ``_store_transition``, without its slow copy where there is no last or raw observation to put in."""
    if not getattr(buffer, "handle_timeout_termination", True):  # add() would leave an old flag in the row
        buffer.timeouts[buffer.pos] = 0
    if True in dones.tolist() or model._vec_normalize_env is not None or sb3_store.__func__ is not SB3_STORE:
        sb3_store(buffer, action, new_obs, reward, dones, infos)
        return
    obs: Any = model._last_obs
    model._last_original_obs, model._last_obs, row = obs, new_obs, buffer.pos
    is_plain = getattr(buffer.add, "__func__", None) is SB3_ADD and not buffer.optimize_memory_usage
    if not is_plain or obs.ndim == 1:  # that of a Discrete space
        new_obs = dict(new_obs) if isinstance(new_obs, dict) else new_obs  # add() reshapes a Dict's parts in place
        buffer.add(obs, new_obs, action, reward, dones, infos)
        return
    # SB3's add() would copy every value twice.
    buffer.observations[row], buffer.next_observations[row] = obs, new_obs
    if len(dones) == 1:  # NumPy stores a number in a third of the time that it needs for an array
        buffer.actions[row, 0, 0], buffer.rewards[row, 0] = action.item(), reward.item()
        buffer.dones[row, 0] = buffer.timeouts[row, 0] = 0.0
    else:
        buffer.actions[row], buffer.rewards[row] = action.reshape(-1, 1), reward
        buffer.dones[row] = buffer.timeouts[row] = 0
    buffer.pos = (row + 1) % buffer.buffer_size
    buffer.full = buffer.full or buffer.pos == 0


def end_returns(buffer: ReplayBuffer, envs: list[int]) -> None:
    """Let n-step returns end with the newest row of these environments, and take the rest from the Q-values.

    A timeout in a row that is not done means just that, to SB3's ``NStepReplayBuffer`` as well.
    """
    if getattr(buffer, "n_steps", 1) > 1:
        for env in envs:
            if not buffer.dones[buffer.pos - 1, env]:
                buffer.timeouts[buffer.pos - 1, env] = 1


def end_episodes(buffer: ReplayBuffer) -> None:
    """Mark the newest row as timed out, so that no n-step return runs on into what follows a reset."""
    if isinstance(buffer, ReplayBuffer) and buffer.size() > 0 and not buffer.optimize_memory_usage:
        newest = buffer.pos - 1
        running = buffer.dones[newest] == 0
        buffer.dones[newest, running] = buffer.timeouts[newest, running] = 1
