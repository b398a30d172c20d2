"""Acting and the loss, in compiled code.

``tables`` is ``[role, parameter]``, a network's addresses in each of its roles. ``atoms`` has length 1 without C51.
"""

import math

import numpy as np

from sb3_banana.fused.batches import Batch
from sb3_banana.fused.layout import N_IN
from sb3_banana.fused.network import backward, forward
from sb3_banana.fused.updates import GRADIENT, ONLINE, TARGET, ZERO
from sb3_banana.jit import compiled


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
    if observations.shape[1] != layers[0, N_IN]:
        raise ValueError("The environment's observations do not have the shape of its observation_space.")
    outputs = forward(layers, tables[ONLINE], observations, gaussians[0], n_actions)[0]
    for row in range(len(actions)):
        actions[row] = _best_action(outputs[row], atoms)


@compiled
def loss_and_gradient(
    layers: np.ndarray,
    tables: np.ndarray,
    atoms: np.ndarray,
    n_actions: int,
    batch: Batch,
    gaussians: np.ndarray,
    selector: int,
    evaluator: int,
    through_next: bool,
    huber: bool,
    errors: np.ndarray,
) -> tuple[float, float, float]:
    """The twin of ``_loss`` and its ``backward``. Returns the loss, the mean Q-value and the mean size of the TD error.

    :param gaussians: A row for each pass: the selector's, the evaluator's, and the online network's.
    :param through_next: Whether the gradient also flows through the value of s'. That needs a network without noise.
    :param errors: Gets each transition's error, from which Rainbow makes its priority.
    """
    observations, actions, returns, discounts, weights = batch
    size = len(actions)
    # Without noise, one pass of the online network serves both s and s'.
    in_one_pass = gaussians.shape[1] == 0 and (selector == ONLINE or evaluator == ONLINE)
    assert in_one_pass or not through_next
    if in_one_pass:
        outputs, tape = forward(layers, tables[ONLINE], observations, gaussians[2], n_actions)
        of_target = forward(layers, tables[TARGET], observations[size:], gaussians[1], n_actions)[0]
        selected, evaluated = (outputs[size:], of_target) if selector == ONLINE else (of_target, outputs[size:])
    else:
        selected = evaluated = forward(layers, tables[selector], observations[size:], gaussians[0], n_actions)[0]
        if evaluator != selector:
            evaluated = forward(layers, tables[evaluator], observations[size:], gaussians[1], n_actions)[0]
        outputs, tape = forward(layers, tables[ONLINE], observations[:size], gaussians[2], n_actions)

    slopes = np.zeros((2 * size if through_next else size, n_actions, len(atoms)), np.float32)
    total, q_total, td_total = ZERO, 0.0, 0.0  # the loss overflows when torch's does
    for i in range(size):
        if not 0 <= actions[i] < n_actions:  # compiled code checks no index by itself
            raise IndexError("The replay buffer holds an action that is outside the action space.")
        next_action = _best_action(selected[i], atoms)
        following = evaluated[i, next_action]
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
            q_taken, td_target = np.dot(probabilities, atoms), np.dot(target, atoms)
        else:
            q_taken, td_target = taken[0], returns[i] + discounts[i] * following[0]
            errors[i] = error = q_taken - td_target
            steepness = min(max(error, -1.0), 1.0) if huber else 2.0 * error
            loss = steepness * (error - steepness / 2) if huber else error * error
            slope[0] = weight * steepness
            if through_next:
                slopes[size + i, next_action, 0] = -discounts[i] * steepness * weight
        total += np.float32(weights[i] * loss)
        q_total += q_taken
        td_total += abs(q_taken - td_target)
    backward(layers, tables[GRADIENT], tape, slopes)
    return float(total) / size, q_total / size, td_total / size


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
