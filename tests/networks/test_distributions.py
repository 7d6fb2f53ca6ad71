"""The expected return of each value distribution."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tfdqn.config.sections import NetworkConfig
from tfdqn.networks.distributions import make_distribution


@pytest.mark.parametrize(
    ("values", "outputs", "expected"),
    [("scalar", [-4], -4), ("categorical", np.log([2, 3, 5]), 0.3), ("quantile", [-1, 0, 7], 2)],
)
def test_compute_q(values, outputs, expected):
    distribution = make_distribution(NetworkConfig(values=values, atoms=3, v_min=-1, v_max=1))
    assert distribution.size == len(outputs)
    assert_allclose(distribution.compute_q(np.float32([[outputs]])), [[expected]], rtol=1e-5)
