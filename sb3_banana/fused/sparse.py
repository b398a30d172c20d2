"""The first layer's two matrix products, for inputs that are mostly zeros, such as one-hot values and boards."""

import numpy as np

from sb3_banana.jit import compiled

NARROWEST = 100  # inputs; BLAS is faster for fewer
FULLEST = 0.08  # and for a larger share that is not zero


@compiled
def is_sparse(inputs: np.ndarray) -> bool:
    """Judged by the first row, which is enough to choose the faster way."""
    return inputs.shape[1] >= NARROWEST and np.count_nonzero(inputs[0]) <= FULLEST * inputs.shape[1]


@compiled
def times_transposed(inputs: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """``inputs @ weight.T``."""
    columns, values, ends = _entries(inputs)
    outputs, last = np.empty((len(inputs), len(weight)), np.float32), len(weight) - 1
    for i in range(0, len(weight), 4):  # four units at once, which share the reading of each entry
        j, k, m = min(i + 1, last), min(i + 2, last), min(i + 3, last)
        first, second, third, fourth = weight[i], weight[j], weight[k], weight[m]
        for row in range(len(inputs)):
            a = b = c = d = np.float32(0)
            for entry in range(ends[row], ends[row + 1]):
                column, value = columns[entry], values[entry]
                a, b = a + value * first[column], b + value * second[column]
                c, d = c + value * third[column], d + value * fourth[column]
            outputs[row, i], outputs[row, j], outputs[row, k], outputs[row, m] = a, b, c, d
    return outputs


@compiled
def write_weight_gradient(slope: np.ndarray, inputs: np.ndarray, at_weight: np.ndarray) -> None:
    """``at_weight = slope.T @ inputs``."""
    columns, values, ends = _entries(inputs)
    for unit in range(len(at_weight)):
        gradient = at_weight[unit]
        for column in range(len(gradient)):
            gradient[column] = 0
        for row in range(len(inputs)):
            steepness = slope[row, unit]
            if steepness != 0:
                for entry in range(ends[row], ends[row + 1]):
                    gradient[columns[entry]] += steepness * values[entry]


@compiled
def _entries(inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The columns and values of all entries but zeros. Those of a row lie from ``ends[row]`` to ``ends[row + 1]``.

    The indices are unsigned, which saves Numba a test for negative ones.
    """
    columns, values = np.empty(inputs.size, np.uint32), np.empty(inputs.size, np.float32)
    ends, count = np.zeros(len(inputs) + 1, np.uint32), 0
    for row in range(len(inputs)):
        source, bits = inputs[row], inputs[row].view(np.uint32)
        for start in range(0, len(source), 8):  # most groups of eight hold nothing, which is quick to see
            first, found = np.uint64(min(start, len(source) - 8)), np.uint32(0)
            for offset in range(8):
                found |= bits[first + np.uint64(offset)]
            for column in range(start, min(start + 8, len(source)) if found else 0):
                columns[count], values[count] = column, source[column]
                count += source[column] != 0
        ends[row + 1] = count
    return columns, values, ends
