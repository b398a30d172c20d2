"""Acting and the loss, in compiled code.

``tables`` is ``[role, parameter]``, a network's addresses in each of its roles. ``atoms`` has length 1 without C51.
"""

import math

import numpy as np

from sb3_banana.ddqn.fused.batches import Batch
from sb3_banana.ddqn.fused.updates import GRADIENT, ONLINE, ZERO
from sb3_banana.jit import compiled
from sb3_banana.rainbow.fused.network import backward, forward


@compiled
def greedy_actions(
    layers: np.ndarray,
    tables: np.ndarray,
    atoms: np.ndarray,
    n_actions: int,
    observations: np.ndarray,
    gaussians: np.ndarray,
    actions: np.ndarray,
) -> None:
    outputs = forward(layers, tables[ONLINE], observations, gaussians, n_actions)[0]
    for row in range(len(actions)):
        actions[row] = _best_action(outputs[row], atoms)


@compiled
def loss_and_gradient(
    layers: np.ndarray,
    tables: np.ndarray,
    atoms: np.ndarray,
    n_actions: int,
    batch: Batch,
    weights: np.ndarray,
    gaussians: np.ndarray,
    selector: int,
    evaluator: int,
    huber: bool,
    errors: np.ndarray,
) -> float:
    """The twin of ``Rainbow._loss`` and its ``backward``. It fills in each transition's error.

    ``gaussians`` has a row for each pass: the selector's, the evaluator's, and the online network's.
    """
    observations, actions, returns, discounts = batch
    size = len(actions)
    selected = evaluated = forward(layers, tables[selector], observations[size:], gaussians[0], n_actions)[0]
    if evaluator != selector:
        evaluated = forward(layers, tables[evaluator], observations[size:], gaussians[1], n_actions)[0]
    outputs, tape = forward(layers, tables[ONLINE], observations[:size], gaussians[2], n_actions)

    slopes = np.zeros(outputs.shape, np.float32)
    total = ZERO  # overflows when torch's does
    for i in range(size):
        if not 0 <= actions[i] < n_actions:  # compiled code checks no index by itself
            raise IndexError("The replay buffer holds an action that is outside the action space.")
        following = evaluated[i, _best_action(selected[i], atoms)]
        taken, slope, weight = outputs[i, actions[i]], slopes[i, actions[i]], weights[i] / size
        if len(atoms) > 1:
            target = project(returns[i], discounts[i], _softmax(following)[0], atoms)
            probabilities, log_sum = _softmax(taken)
            loss = 0.0
            for atom in range(len(atoms)):
                if target[atom] != 0:
                    loss += target[atom] * (math.log(target[atom]) - (taken[atom] - log_sum))
                slope[atom] = weight * (probabilities[atom] - target[atom])
            errors[i] = loss
        else:
            errors[i] = error = taken[0] - (returns[i] + discounts[i] * following[0])
            steepness = min(max(error, -1.0), 1.0) if huber else 2.0 * error
            loss = steepness * (error - steepness / 2) if huber else error * error
            slope[0] = weight * steepness
        total += np.float32(weights[i] * loss)
    backward(layers, tables[GRADIENT], tape, slopes)
    return float(total) / size


@compiled
def project(reward: float, discount: float, probabilities: np.ndarray, atoms: np.ndarray) -> np.ndarray:
    """The twin of ``categorical.project``, for one transition, whose values are ``reward + discount * atoms``."""
    last = len(atoms) - 1
    atoms_per_unit = last / (atoms[last] - atoms[0])
    projected = np.zeros(len(atoms), np.float32)
    for atom in range(len(atoms)):
        position = min(max((reward + discount * atoms[atom] - atoms[0]) * atoms_per_unit, 0.0), last)
        below = min(int(position), last - 1) if position > 0 else 0  # in bounds for NaN too
        share_above = probabilities[atom] * (position - below)
        projected[below] += probabilities[atom] - share_above
        projected[below + 1] += share_above
    return projected


@compiled
def _softmax(logits: np.ndarray) -> tuple[np.ndarray, float]:
    """The probabilities, and what to take from the logits for their logarithms."""
    highest, total = logits[0], ZERO
    for logit in logits:
        highest = max(highest, logit)
    odds = np.empty(len(logits), np.float32)
    for atom in range(len(logits)):
        odds[atom] = math.exp(logits[atom] - highest)
        total += odds[atom]
    for atom in range(len(logits)):
        odds[atom] /= total
    return odds, highest + math.log(total)


@compiled
def _best_action(outputs: np.ndarray, atoms: np.ndarray) -> int:
    best, best_value = 0, np.float32(-np.inf)
    for action in range(len(outputs)):
        value = outputs[action, 0] if len(atoms) == 1 else np.dot(_softmax(outputs[action])[0], atoms)
        if value > best_value:
            best, best_value = action, value
    return best
