"""Greedy action selection with masks and branches."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.networks.helpers import make_network, make_spec
from tfdqn.agent.action_selection import ActionSelector
from tfdqn.common.specs import ACTION_MASK, OBSERVATION

Q_VALUES = np.float32([-1, -2, -5, -4, -3])


@pytest.mark.parametrize(
    ("branch_sizes", "expected"), [((), [0, 1, 1]), ((2, 3), [[0, 4], [1, 3], [1, 2]])]
)
def test_selector_returns_best_legal_action(branch_sizes, expected):
    spec = make_spec((1,), "float32", "vector", 5, branch_sizes, is_masked=True)
    network = make_network(spec, dueling=False)
    # With zero inputs, each layer's output is its bias.
    network.model.get_layer("actions").bias.assign(Q_VALUES)
    network.model.get_layer("legality").bias.assign(np.float32([-9, 9, 9, -9, -9]))
    masks = np.array([[1, 1, 1, 1, 1], [0, 1, 1, 1, 0], [0, 0, 0, 0, 0]], bool)
    states = {OBSERVATION: np.zeros((3, 1), np.float32), ACTION_MASK: masks}
    outputs = ActionSelector(network)(states)
    assert_array_equal(outputs["action"], expected)
    is_legal = [*masks[:2], [0, 1, 1, 0, 0]]  # An all-false mask is replaced by the predicted one.
    assert_array_equal(outputs["q_values"], np.where(is_legal, Q_VALUES, -np.inf))
