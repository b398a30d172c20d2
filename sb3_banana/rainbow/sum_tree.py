"""A sum tree: draws an index in proportion to its weight, and changes a weight, both in O(log n)."""

import numpy as np

from sb3_banana.jit import compiled


class SumTree:
    """``size`` weights, all zero at first.

    ``nodes[1]`` is the root, node ``i`` holds the sum of nodes ``2i`` and ``2i + 1``, and the second half of the array
    holds the weights, padded with zeros to a power of two.
    """

    def __init__(self, size: int) -> None:
        self.size = size
        self.nodes = np.zeros(2 << (size - 1).bit_length())

    @property
    def total(self) -> float:
        return float(self.nodes[1])

    @property
    def weights(self) -> np.ndarray:
        """A view to read from. Only ``set`` keeps the sums right."""
        return self.nodes[len(self.nodes) // 2 :][: self.size]

    def set(self, indices: np.ndarray, weights: np.ndarray) -> None:
        """Where an index is repeated, its last weight stands."""
        _set(self.nodes, self.size, indices, weights)

    def find(self, fractions: np.ndarray) -> np.ndarray:
        """Lay the weights end to end, and give the index that lies at each fraction (0 to 1) of their total."""
        if self.total == 0:
            raise ValueError("There is nothing to draw: every weight is zero.")
        return _find(self.nodes, fractions)


@compiled
def _set(nodes: np.ndarray, size: int, indices: np.ndarray, weights: np.ndarray) -> None:
    if len(indices) != len(weights):
        raise ValueError("Give one weight for each index.")
    for i in range(len(indices)):
        if not 0 <= indices[i] < size:
            raise IndexError("An index lies outside the sum tree.")
        if not 0 <= weights[i] < np.inf:
            raise ValueError("A weight must be finite and not negative.")
    for i in range(len(indices)):
        node = len(nodes) // 2 + indices[i]
        nodes[node] = weights[i]
        while node > 1:
            node //= 2
            # Summed afresh: adding the difference instead would let rounding errors pile up.
            nodes[node] = nodes[2 * node] + nodes[2 * node + 1]


@compiled
def _find(nodes: np.ndarray, fractions: np.ndarray) -> np.ndarray:
    remaining = fractions * nodes[1]
    found = np.ones(len(fractions), np.int64)
    level_width = 1
    # The whole batch goes down one level at a time, so that its cache misses overlap.
    while level_width < len(nodes) // 2:
        for i in range(len(found)):
            left = 2 * found[i]
            # Rounding can leave a remainder past the last weight. It must not lead into an empty branch.
            go_right = (remaining[i] >= nodes[left]) & (nodes[left + 1] > 0)
            remaining[i] -= go_right * nodes[left]
            found[i] = left + go_right
        level_width *= 2
    return found - level_width
