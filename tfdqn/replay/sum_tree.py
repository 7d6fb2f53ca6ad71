"""A sum tree, which samples indices in proportion to their values."""

import math

import numpy as np

# A wide tree of fixed depth takes a few array operations per batch, whatever its capacity. A
# binary tree would take a few for each of its twenty levels.
_DEPTH = 4


class SumTree:
    """Nonnegative values with their prefix sums. `values` is a view: change it through `set`."""

    def __init__(self, capacity: int) -> None:
        self._width = width = max(2, math.ceil(capacity ** (1 / _DEPTH)) + 1)
        # levels[depth][node] holds the sum under each child of that node.
        self._levels = [np.zeros((width**depth, width)) for depth in range(_DEPTH)]
        self.values = self._levels[-1].reshape(-1)[:capacity]

    @classmethod
    def from_values(cls, values: np.ndarray) -> SumTree:
        tree = cls(len(values))
        tree.values[:] = values
        for depth in range(_DEPTH - 1, 0, -1):
            tree._levels[depth - 1].flat[:] = tree._levels[depth].sum(axis=1)
        return tree

    @property
    def total(self) -> float:
        return float(self._levels[0].sum())

    def set(self, indices: np.ndarray, values: np.ndarray | float) -> None:
        # Sums are recomputed instead of incremented, so rounding errors do not accumulate.
        for level in reversed(self._levels):
            level.put(indices, values)
            indices = indices // self._width
            values = level.take(indices, axis=0).sum(axis=1)

    def find(self, targets: np.ndarray) -> np.ndarray:
        """Returns, for each target in [0, total), the first index whose prefix sum exceeds it."""
        nodes, rows = np.zeros(len(targets), np.int64), np.arange(len(targets))
        for level in self._levels:
            sums = level.take(nodes, axis=0)
            prefix_sums = sums.cumsum(axis=1)
            # Rounding must not move a target to a child whose sum is zero.
            targets = np.clip(targets, 0, np.nextafter(prefix_sums[:, -1], 0))
            child = (prefix_sums > targets[:, None]).argmax(axis=1)
            targets = targets - prefix_sums[rows, child] + sums[rows, child]
            nodes = nodes * self._width + child
        return nodes
