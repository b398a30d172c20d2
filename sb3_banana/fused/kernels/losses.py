"""Acting and the loss, in compiled code. ``batches.py`` says what a batch holds."""

import math
from typing import Any

import numpy as np

from sb3_banana.fused.kernels.categorical import project, softmax
from sb3_banana.fused.kernels.network import ATOMS, CENTRE, FACTOR, REACH, UNIT, Network, backward, constant, forward
from sb3_banana.fused.kernels.sparse import copy_columns
from sb3_banana.fused.kernels.updates import ONLINE, TARGET, ZERO
from sb3_banana.jit import compiled

LOSSES = ("mse", "huber")  # those of targets.td_losses that have a twin
HUBER = LOSSES.index("huber")


@compiled
def q_and_best(
    network: Network, role: int, observations: np.ndarray, gaussians: np.ndarray, q_values: np.ndarray, best: np.ndarray
) -> None:
    """Write the online or the target network's Q-values, and its greedy actions."""
    outputs = forward(network, network[1][role], _scaled(network, observations), gaussians)[0]
    _write_best_actions(copy_columns(_q_values(network, outputs, observations), 0, q_values, 0), best)


@compiled
def loss_and_gradient(
    network: Network,
    batch: Any,
    gaussians: np.ndarray,
    selector: int,
    evaluator: int,
    through_next: bool,
    kind: int,
    errors: np.ndarray,
) -> tuple[float, float, float]:
    """The twin of ``_loss`` and its ``backward``. Returns the loss, the mean Q-value and the mean size of the TD error.

    :param gaussians: A row for each pass: the selector's, the evaluator's, and the online network's.
    :param through_next: Whether the gradient also flows through the value of s'. That needs a network without noise.
    :param kind: The place of the loss in ``LOSSES``.
    :param errors: Gets each transition's error, from which Rainbow makes its priority.
    """
    observations, actions, returns, discounts, weights = batch
    tables, n_actions, atoms = network[1], network[2], constant(network, ATOMS)
    size, unit, inputs = len(actions), constant(network, UNIT)[0], _scaled(network, observations)
    # Without noise, one pass of the online network serves both s and s'.
    in_one_pass = gaussians.shape[1] == 0 and (selector == ONLINE or evaluator == ONLINE)
    assert in_one_pass or not through_next
    if in_one_pass:
        outputs, tape = forward(network, tables[ONLINE], inputs, gaussians[2])
        of_target = forward(network, tables[TARGET], inputs[size:], gaussians[1])[0]
        selected, evaluated = (outputs[size:], of_target) if selector == ONLINE else (of_target, outputs[size:])
    else:
        selected = evaluated = forward(network, tables[selector], inputs[size:], gaussians[0])[0]
        if evaluator != selector:
            evaluated = forward(network, tables[evaluator], inputs[size:], gaussians[1])[0]
        outputs, tape = forward(network, tables[ONLINE], inputs[:size], gaussians[2])

    next_actions = np.empty(size, np.int64)
    _write_best_actions(_q_values(network, selected, observations[size:]), next_actions)
    taken, following = _of_actions(outputs, actions), _of_actions(evaluated, next_actions)
    if len(atoms) > 1:
        (probabilities, log_sums), next_probabilities = softmax(taken), softmax(following)[0]

    slopes = np.zeros((2 * size if through_next else size, n_actions, len(atoms)), np.float32)
    total, q_total, td_total = ZERO, 0.0, 0.0  # the loss overflows when torch's does
    for i in range(size):
        slope, weight = slopes[i, actions[i]], weights[i] / size
        if len(atoms) > 1:
            target = project(returns[i], discounts[i], next_probabilities[i], atoms)
            loss = 0.0
            for atom in range(len(atoms)):
                if target[atom] != 0:
                    loss += target[atom] * (math.log(target[atom]) - (taken[i, atom] - log_sums[i]))
                slope[atom] = weight * (probabilities[i, atom] - target[atom])
            errors[i] = loss
            q_taken, td_target = np.dot(probabilities[i], atoms), np.dot(target, atoms)
        else:
            q_taken, td_target = unit * taken[i, 0], returns[i] + discounts[i] * (unit * following[i, 0])
            errors[i] = error = q_taken - td_target
            steepness = min(max(error, -unit), unit) if kind == HUBER else 2.0 * error
            loss = steepness * (error - steepness / 2) if kind == HUBER else error * error
            slope[0] = weight * steepness / unit
            if through_next:
                slopes[size + i, next_actions[i], 0] = -discounts[i] * steepness * weight / unit
        total += np.float32(weights[i] * loss)
        q_total += q_taken
        td_total += abs(q_taken - td_target)
    backward(network, tape, slopes.reshape(len(slopes), -1))
    return float(total) / size, q_total / size, td_total / size


@compiled
def _scaled(network: Network, observations: np.ndarray) -> np.ndarray:
    """The twin of ``scale_inputs``."""
    centre, factor, reach = constant(network, CENTRE), constant(network, FACTOR), constant(network, REACH)
    inputs = np.empty_like(observations) if len(centre) else observations
    for row in range(len(inputs) if len(centre) else 0):
        scaled, limit, is_far = inputs[row], reach[0], False
        for i in range(len(centre)):
            scaled[i] = (observations[row, i] - centre[i]) * factor[i]
            is_far |= abs(scaled[i]) > limit
        for i in range(len(centre) if is_far else 0):
            if abs(scaled[i]) > limit:
                scaled[i] = np.copysign(limit + np.log1p(abs(scaled[i]) - limit), scaled[i])
    return inputs


@compiled
def _q_values(network: Network, outputs: np.ndarray, observations: np.ndarray) -> np.ndarray:
    """``(batch, actions, atoms)`` to ``(batch, actions)``, with the twins of ``scale_values`` and ``legal_only``."""
    (n_actions, mask_end, illegal), atoms, units = network[2:5], constant(network, ATOMS), constant(network, UNIT)
    flat = outputs.reshape(-1, len(atoms))
    means = np.dot(softmax(flat)[0], atoms) if len(atoms) > 1 else flat.reshape(-1) * units[0]
    q_values = means.reshape(-1, n_actions)
    for row in range(len(q_values) if mask_end else 0):
        mask = observations[row, mask_end - n_actions : mask_end]
        for action in range(n_actions if mask.max() > 0 else 0):
            q_values[row, action] = q_values[row, action] if mask[action] > 0 else illegal
    return q_values


@compiled
def _write_best_actions(q_values: np.ndarray, actions: np.ndarray) -> None:
    for row in range(len(actions)):
        best = 0
        for action in range(1, q_values.shape[1]):
            best = action if q_values[row, action] > q_values[row, best] else best
        actions[row] = best


@compiled
def _of_actions(outputs: np.ndarray, actions: np.ndarray) -> np.ndarray:
    """``(batch, actions, atoms)`` to ``(batch, atoms)``."""
    chosen = np.empty((len(actions), outputs.shape[2]), np.float32)
    for row, action in enumerate(actions):
        if not 0 <= action < outputs.shape[1]:  # compiled code checks no index by itself
            raise IndexError("The replay buffer holds an action that is outside the action space.")
        for atom in range(outputs.shape[2]):
            chosen[row, atom] = outputs[row, action, atom]
    return chosen
