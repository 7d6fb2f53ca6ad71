"""The dueling head, with branches and action masks."""

import keras
import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.networks.helpers import make_network, make_spec


@pytest.mark.parametrize(
    ("branch_sizes", "legal_logits", "groups"),
    [
        ((), None, [[0, 1, 2, 3, 4]]),
        ((2, 3), None, [[0, 1], [2, 3, 4]]),
        ((), [50, -50, 50, 50, -50], [[0, 2, 3]]),
        ((2, 3), [50, -50, 50, 50, -50], [[0], [2, 3]]),
    ],
)
def test_dueling_q_of_legal_actions_averages_to_state_value(branch_sizes, legal_logits, groups):
    spec = make_spec((5,), "float32", "vector", 5, branch_sizes, is_masked=bool(legal_logits))
    model = make_network(spec, dueling=True).model
    if legal_logits:
        model.get_layer("legality").bias.assign(np.float32(legal_logits))
    states = np.random.default_rng(0).random((8, 5), np.float32)
    value = keras.Model(model.input, model.get_layer("value").output)(states)
    outputs = model(states)["outputs"].numpy()
    for indices in groups:
        assert_allclose(outputs[:, indices].mean(axis=1), value, atol=1e-5)
