"""Proportional prioritized replay (Schaul et al. 2016), as a component that rides on a replay buffer."""

from typing import Any, NamedTuple

import numpy as np
import torch as th
from stable_baselines3.common.buffers import DictReplayBuffer, NStepReplayBuffer, ReplayBuffer
from stable_baselines3.common.vec_env import VecNormalize

from sb3_banana.ddqn.replay import NStepSampling, transitions_at

MIN_PRIORITY = 1e-6  # the paper's epsilon: a transition with no error can still be drawn again
# What these classes' own sampling returns for a row is what transitions_at returns.
KNOWN_SAMPLING = (ReplayBuffer, DictReplayBuffer, NStepReplayBuffer, NStepSampling)


class PrioritizedSamples(NamedTuple):
    """SB3's samples, with each one's place in the buffer and its importance weight, ``(batch, 1)``."""

    observations: Any
    actions: th.Tensor
    next_observations: Any
    dones: th.Tensor
    rewards: th.Tensor
    discounts: th.Tensor
    indices: np.ndarray
    weights: th.Tensor


class Priorities:
    """A priority p for each transition of a buffer. Row (time) and column (env) have index ``row * n_envs + column``.

    :param alpha: A transition is drawn in proportion to p ** alpha, so 0 is uniform.
    """

    def __init__(self, n_rows: int, n_envs: int, alpha: float) -> None:
        from sb3_banana.rainbow.sum_tree import SumTree  # Numba takes a while to import

        self.n_rows, self.n_envs, self.alpha = n_rows, n_envs, alpha
        self.tree = SumTree(n_rows * n_envs)  # holds p ** alpha
        self.highest = 1.0  # p ** alpha, over all time
        self.next_row = 0
        self.filled_rows = 0

    def admit(self, next_row: int, filled_rows: int) -> None:
        """Give the rows that the buffer has written since the last call the highest priority so far."""
        new_rows = max((next_row - self.next_row) % self.n_rows, filled_rows - self.filled_rows)
        if new_rows:
            indices = np.arange((next_row - new_rows) * self.n_envs, next_row * self.n_envs) % self.tree.size
            self.tree.set(indices, np.array([self.highest]).repeat(len(indices)))
            self.next_row, self.filled_rows = next_row, filled_rows

    def draw(self, batch_size: int, beta: float) -> tuple[np.ndarray, np.ndarray]:
        """Indices, one from each of ``batch_size`` equal shares of the total priority, and their importance weights."""
        # Shuffled, or mirror=True, which takes half of the batch, would always take the same half of the buffer.
        shares = np.random.permutation(batch_size)
        indices = self.tree.find((shares + np.random.random(batch_size)) / batch_size)
        # (N P(i)) ** -beta over the largest such weight in the batch, in which N and the total cancel
        drawn = self.tree.weights[indices]
        return indices, (drawn[drawn.argmin()] / drawn) ** beta  # argmin takes a fraction of the time of min

    def update(self, indices: np.ndarray, errors: np.ndarray) -> None:
        scaled = (np.abs(errors, dtype=np.float64) + MIN_PRIORITY) ** self.alpha
        self.tree.set(indices, scaled)
        self.highest = max(self.highest, scaled[scaled.argmax()])


def priorities_of(buffer: ReplayBuffer, alpha: float) -> Priorities:
    """``buffer.priorities``, up to date with the buffer's rows. Being an attribute, it is pickled with them.

    They start out equal if the buffer has none, has them for another ``alpha``, or has been emptied.
    """
    priorities = getattr(buffer, "priorities", None)
    if priorities is None or priorities.alpha != alpha or priorities.filled_rows > buffer.size():
        check_can_prioritize(buffer)
        priorities = vars(buffer)["priorities"] = Priorities(buffer.buffer_size, buffer.n_envs, alpha)
    priorities.admit(buffer.pos, buffer.size())
    return priorities


def samples_at(
    buffer: ReplayBuffer, indices: np.ndarray, weights: np.ndarray, gamma: float, vec_normalize: VecNormalize | None
) -> PrioritizedSamples:
    """What ``buffer.sample`` gives, n-step returns included, but for what ``Priorities.draw`` has drawn."""
    rows, columns = np.divmod(indices, buffer.n_envs)
    n_steps, gamma = getattr(buffer, "n_steps", 1), getattr(buffer, "gamma", gamma)
    samples = transitions_at(buffer, rows, columns, n_steps, gamma, vec_normalize)
    return PrioritizedSamples._make((*samples, indices, buffer.to_torch(weights.astype(np.float32)[:, None], False)))


def check_can_prioritize(buffer: ReplayBuffer) -> None:
    if buffer.optimize_memory_usage:
        raise ValueError("prioritized=True needs the next observations that optimize_memory_usage=True does not store.")
    for method in ("sample", "_get_samples"):
        if all(getattr(type(buffer), method) is not getattr(known, method) for known in KNOWN_SAMPLING):
            raise ValueError(
                f"prioritized=True chooses and reads the transitions itself, so {type(buffer).__name__}.{method} would "
                "never run. Set prioritized=False, or use a replay_buffer_class that does not override it."
            )
