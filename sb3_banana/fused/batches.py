"""Batches for the compiled loss.

A batch is five arrays: ``observations``, which holds every s and then every s', the actions, the n-step rewards, the
discounts, which are zero where the episode has terminated, and the importance weights.
"""

from typing import Any

import numpy as np
import torch as th

from sb3_banana.jit import compiled

Batch = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]


def empty_batch(size: int, n_values: int) -> Batch:
    """Batches are filled in place, because it is slow to hand an array from compiled code to Python."""
    rewards, discounts = np.empty(size, np.float32), np.empty(size, np.float32)
    return np.empty((2 * size, n_values), np.float32), np.empty(size, np.int64), rewards, discounts, np.ones(size)


def from_samples(samples: Any, gamma: float, weighted: bool, n_values: int) -> Batch | None:
    """SB3's samples as a batch. None if they have unusual shapes, or carry a gradient of their own."""
    size = len(samples.actions)
    discounts = (1 - samples.dones) * (gamma if samples.discounts is None else samples.discounts)
    observations = th.cat([samples.observations, samples.next_observations])
    columns = [samples.actions, samples.rewards, discounts, *([samples.weights] if weighted else [])]
    if observations.shape != (2 * size, n_values) or any(column.shape != (size, 1) for column in columns):
        return None
    if any(tensor.requires_grad for tensor in (observations, *columns)):
        return None
    batch = empty_batch(size, n_values)
    for array, tensor in zip(batch, (observations, *columns), strict=False):
        array[:] = tensor.numpy().reshape(array.shape)
    return batch


@compiled
def gather(
    batch: Batch, stored: tuple[np.ndarray, ...], places: np.ndarray, newest: int, n_steps: int, gamma: float
) -> None:
    """The twin of ``transitions_at``. ``places`` holds the rows, and then the columns."""
    observations, actions, returns, discounts, _ = batch
    stored_observations, next_observations, stored_actions, rewards, dones, timeouts = stored
    size, n_values = len(actions), observations.shape[1]
    for i in range(size):
        first = last = places[0, i]
        env = places[1, i]
        total, discount = np.float64(rewards[first, env]), gamma
        for _ in range(1, n_steps):
            if dones[last, env] or timeouts[last, env] or last == newest:
                break
            last = (last + 1) % len(rewards)
            total += discount * rewards[last, env]
            discount *= gamma
        actions[i], returns[i] = stored_actions[first, env, 0], total
        discounts[i] = discount * (1.0 - dones[last, env] * (1.0 - timeouts[last, env]))
        for j in range(n_values):
            observations[i, j] = stored_observations[first, env, j]
            observations[size + i, j] = next_observations[last, env, j]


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
