"""C51's softmax and projection, in compiled code."""

from typing import Any

import numpy as np

from sb3_banana.jit import compiled

LOWEST_LOGIT = np.float32(-60)  # below the highest one; smaller odds would lead to denormal numbers, which are slow


@compiled
def softmax(logits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's probabilities, and what to take from its logits for their logarithms."""
    odds, highests = np.empty(logits.shape, np.float32), logits[:, 0].copy()
    for row in range(logits.shape[0]):
        highest = highests[row]
        for atom in range(logits.shape[1]):
            highest = logits[row, atom] if logits[row, atom] > highest else highest  # faster than max
        for atom in range(logits.shape[1]):
            difference = logits[row, atom] - highest
            odds[row, atom] = LOWEST_LOGIT if difference < LOWEST_LOGIT else difference  # unlike max, keeps a NaN
        highests[row] = highest
    for i in range(odds.size):
        odds.flat[i] = exp(odds.flat[i])
    totals = np.dot(odds, np.ones(logits.shape[1], np.float32))
    for row in range(logits.shape[0]):
        share = np.float32(1) / totals[row]
        for atom in range(logits.shape[1]):
            odds[row, atom] *= share
        highests[row] += np.log(totals[row])
    return odds, highests


@compiled
def exp(x: Any) -> float:
    """exp(x / 256) ** 256, from Taylor's series. Unlike ``math.exp``, it compiles to vector instructions."""
    x = x / 256
    power = 1 + x * (1 + x * (1 / 2 + x * (1 / 6 + x * (1 / 24 + x * (1 / 120 + x * (1 / 720))))))
    for _ in range(8):
        power *= power
    return power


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
