"""The first layer's two matrix products, for inputs that are mostly zeros, such as one-hot values and boards.

Both go through the inputs column by column. A column of weights lies scattered in memory, so it is copied once, and
then serves all the rows that need it with vector instructions.
"""

import numpy as np

from sb3_banana.jit import compiled

NARROWEST = 100  # inputs; BLAS is faster for fewer
FULLEST = 0.1  # and for a larger share that is not zero
END = -1


@compiled
def is_sparse(inputs: np.ndarray) -> bool:
    """Judged by the first row, which is enough to choose the faster way."""
    return inputs.shape[1] >= NARROWEST and np.count_nonzero(inputs[0]) <= FULLEST * inputs.shape[1]


@compiled
def times_transposed(inputs: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """``inputs @ weight.T``."""
    firsts, following = _chains(inputs)
    outputs, weights = np.zeros((len(inputs), len(weight)), np.float32), np.empty(len(weight), np.float32)
    for column in range(len(firsts)):
        row = firsts[column]
        for unit in range(len(weight) if row != END else 0):
            weights[unit] = weight[unit, column]
        while row != END:
            value = inputs[row, column]
            for unit in range(len(weight)):
                outputs[row, unit] += value * weights[unit]
            row = following[row, column]
    return outputs


@compiled
def write_weight_gradient(slope: np.ndarray, inputs: np.ndarray, at_weight: np.ndarray) -> None:
    """``at_weight = slope.T @ inputs``."""
    firsts, following = _chains(inputs)
    total = np.empty(len(at_weight), np.float32)
    at_weight.fill(0)
    for column in range(len(firsts)):
        row = firsts[column]
        if row == END:
            continue
        total.fill(0)
        while row != END:
            value = inputs[row, column]
            for unit in range(len(total)):
                total[unit] += value * slope[row, unit]
            row = following[row, column]
        for unit in range(len(total)):
            at_weight[unit, column] = total[unit]


@compiled
def _chains(inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each column a row in which it is not zero, and for each such entry the next row of that kind, or ``END``."""
    firsts, following = np.full(inputs.shape[1], END, np.int32), np.empty(inputs.shape, np.int32)
    for row in range(len(inputs)):
        for column in range(len(firsts)):
            following[row, column] = first = firsts[column]
            firsts[column] = np.int32(row) if inputs[row, column] != 0 else first
    return firsts, following
