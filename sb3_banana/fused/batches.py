"""Batches for the compiled loss.

A batch is five arrays: ``observations``, which holds every s and then every s', the actions, the n-step rewards, the
discounts, which are zero where the episode has terminated, and the importance weights.
"""

from typing import Any

import numpy as np

from sb3_banana.fused.encoding import Encoder
from sb3_banana.jit import compiled

Batch = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]


def empty_batch(size: int, n_values: int) -> Batch:
    """Batches are filled in place, because it is slow to hand an array from compiled code to Python."""
    rewards, discounts = np.empty(size, np.float32), np.empty(size, np.float32)
    return np.empty((2 * size, n_values), np.float32), np.empty(size, np.int64), rewards, discounts, np.ones(size)


def from_samples(samples: Any, encoder: Encoder, gamma: float, weighted: bool) -> Batch | None:
    """SB3's samples as a batch. None if they have unusual shapes, or carry a gradient of their own."""
    size = len(samples.actions)
    discounts = (1 - samples.dones) * (gamma if samples.discounts is None else samples.discounts)
    columns = [samples.actions, samples.rewards, discounts, *([samples.weights] if weighted else [])]
    if any(column.shape != (size, 1) or column.requires_grad for column in columns):
        return None
    halves = [
        encoder.arrays_of(observations, size) for observations in (samples.observations, samples.next_observations)
    ]
    if None in halves:
        return None
    batch = empty_batch(size, encoder.width)
    for arrays, half in zip(halves, np.split(batch[0], 2), strict=True):
        encoder.encode(arrays, np.arange(size), half)
    encoder.add_planes(batch[0])
    for array, tensor in zip(batch[1:], columns, strict=False):
        array[:] = tensor.numpy().ravel()
    return batch


@compiled
def gather(
    batch: Batch,
    stored: tuple[np.ndarray, ...],
    places: np.ndarray,
    newest: int,
    n_steps: int,
    gamma: float,
    limit: float,
) -> None:
    """The twin of ``transitions_at`` and of ``Reviews.tamed``, except for the observations.

    :param places: Holds the rows, and then the columns. It gets the places of s, and then those of s', each as
        ``row * n_envs + column``.
    """
    _, actions, returns, discounts, _ = batch
    stored_actions, rewards, dones, timeouts = stored
    n_rows, n_envs = rewards.shape
    for i in range(len(actions)):
        first = last = places[0, i]
        env = places[1, i]
        total, discount = np.float64(rewards[first, env]), gamma
        for _ in range(1, n_steps):
            if dones[last, env] or timeouts[last, env] or last == newest:
                break
            last = (last + 1) % n_rows
            total += discount * rewards[last, env]
            discount *= gamma
        actions[i], returns[i] = stored_actions[first, env, 0], min(max(total, -limit), limit)
        discounts[i] = discount * (1.0 - dones[last, env] * (1.0 - timeouts[last, env]))
        places[0, i], places[1, i] = first * n_envs + env, last * n_envs + env


@compiled
def mirror_half(batch: Batch, order: np.ndarray, signs: np.ndarray, mirrored_actions: np.ndarray) -> None:
    """The twin of ``mirror.mirror_half``, in place."""
    observations, actions = batch[:2]
    original = np.empty(len(order), np.float32)
    for i in range(len(actions) // 2, len(actions)):
        actions[i] = mirrored_actions[actions[i]]
        for row in (i, len(actions) + i):
            for j in range(len(order)):
                original[j] = observations[row, j]
            for j in range(len(order)):
                observations[row, j] = original[order[j]] * signs[j]


@compiled
def penalize_gaps(batch: Batch, q_values: np.ndarray, best: np.ndarray, gap_penalty: float, limit: float) -> None:
    """The twin of ``_penalize_gaps`` and of ``Reviews.capped``, in place."""
    actions, returns = batch[1:3]
    for i, action in enumerate(actions):
        if 0 <= action < q_values.shape[1]:  # the loss refuses any other
            gap = q_values[i, best[i]] - q_values[i, action]
            returns[i] = (max(returns[i], -limit) if gap > limit else returns[i]) - gap_penalty * gap
