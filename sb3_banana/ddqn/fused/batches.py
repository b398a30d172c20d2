"""A batch from SB3's replay arrays, and its loss, in compiled code.

A batch is four arrays. ``observations`` holds every s and then every s', so that one matrix product can serve both.
``discounts`` are zero where the episode has terminated.
"""

import numpy as np

from sb3_banana.ddqn.fused.network import backward, best_action, forward
from sb3_banana.ddqn.fused.updates import ONLINE, TARGET
from sb3_banana.jit import compiled

Batch = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]


def empty_batch(size: int, n_values: int) -> Batch:
    """Batches are filled in place, because it is slow to hand an array from compiled code to Python."""
    observations = np.empty((2 * size, n_values), np.float32)
    return observations, np.empty(size, np.int64), np.empty(size, np.float32), np.empty(size, np.float32)


@compiled
def gather(
    batch: Batch,
    stored: tuple[np.ndarray, ...],
    rows: np.ndarray,
    columns: np.ndarray,
    newest: int,
    n_steps: int,
    gamma: float,
) -> None:
    """The twin of ``replay.transitions_at``."""
    observations, actions, returns, discounts = batch
    stored_observations, next_observations, stored_actions, rewards, dones, timeouts = stored
    size, n_values = len(actions), observations.shape[1]
    for i in range(size):
        first = last = rows[i]
        env = columns[i]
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
    observations, actions, _, _ = batch
    original = np.empty(len(order), np.float32)
    for i in range(len(actions) // 2, len(actions)):
        actions[i] = mirrored_actions[actions[i]]
        for row in (i, len(actions) + i):
            for j in range(len(order)):
                original[j] = observations[row, j]
            for j in range(len(order)):
                observations[row, j] = original[order[j]] * signs[j]


@compiled
def loss_and_gradient(
    tables: np.ndarray, widths: np.ndarray, batch: Batch, selector: int, evaluator: int, detach: bool, huber: bool
) -> float:
    """The twin of ``DoubleDQN._loss`` and its ``backward``. ``selector`` and ``evaluator`` are ONLINE or TARGET."""
    observations, actions, returns, discounts = batch
    size = len(actions)
    online_sees_next = selector == ONLINE or evaluator == ONLINE
    activations = forward(tables[ONLINE], widths, observations[: 2 * size if online_sees_next else size])
    q_online, q_target = activations[-1], forward(tables[TARGET], widths, observations[size:])[-1]
    q_selector = q_online[size:] if selector == ONLINE else q_target
    q_evaluator = q_online[size:] if evaluator == ONLINE else q_target

    through_next = evaluator == ONLINE and not detach
    slopes = np.zeros((2 * size if through_next else size, widths[-1]), np.float32)
    total = np.float32(0.0)  # overflows when torch's does
    for i in range(size):
        if not 0 <= actions[i] < widths[-1]:  # compiled code checks no index by itself
            raise IndexError("The replay buffer holds an action that is outside the action space.")
        next_action = best_action(q_selector[i])
        error = q_online[i, actions[i]] - (returns[i] + discounts[i] * q_evaluator[i, next_action])
        if not huber:
            loss, slope = error * error, 2.0 * error
        elif abs(error) < 1.0:
            loss, slope = 0.5 * error * error, 1.0 * error
        else:
            loss, slope = abs(error) - 0.5, 1.0 if error > 0.0 else -1.0
        total += np.float32(loss)
        slopes[i, actions[i]] = slope / size
        if through_next:
            slopes[size + i, next_action] = -discounts[i] * slope / size
    backward(tables, widths, activations, slopes)
    return float(total) / size
