"""`SumTree` against NumPy's cumulative sum."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from tfdqn.replay.sum_tree import SumTree


@given(st.integers(1, 3000), st.integers(0, 1000))
def test_find_matches_cumulative_sum(capacity, seed):
    rng, tree, values = np.random.default_rng(seed), SumTree(capacity), np.zeros(capacity)
    for _ in range(5):
        indices = np.unique(rng.integers(capacity, size=40))
        values[indices] = rng.random(len(indices)) * (rng.random(len(indices)) < 0.8)
        values[indices[0]] = 0.3
        tree.set(indices, values[indices])
    assert tree.total == pytest.approx(values.sum())
    targets = rng.random(100) * tree.total
    expected = np.searchsorted(values.cumsum(), targets, "right")
    assert_array_equal(tree.find(targets), expected)
    assert_array_equal(SumTree.from_values(values).find(targets), expected)
    assert values[tree.find(np.array([0, tree.total, tree.total * 1.01]))].min() > 0
