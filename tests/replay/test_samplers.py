"""The sampling distributions and importance weights."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tfdqn.common.schedules import LinearSchedule
from tfdqn.replay.samplers import PrioritizedSampler, UniformSampler


@pytest.mark.parametrize(("step", "importance"), [(0, 0.4), (50, 0.7), (999, 1)])
def test_priorities_determine_frequencies_and_weights(step, importance):
    sampler = PrioritizedSampler(5, exponent=0.5, importance=LinearSchedule(0.4, 1, 100))
    sampler.set_valid(np.arange(3), np.ones(3, bool))
    # Slot 4 is invalid, and must stay so.
    sampler.update_priorities(np.array([0, 1, 2, 4]), np.array([1.0, -4.0, 9.0, 1.0]))
    sampler.set_valid(np.array([3]), np.ones(1, bool))  # It starts at the maximum priority.
    slots, weights = sampler.sample((1, 9000), step, np.random.default_rng(0))
    assert_allclose(np.bincount(slots[0], minlength=5), [1000, 2000, 3000, 3000, 0], atol=2)
    assert_allclose(weights, np.array([1, 2, 3, 3])[slots] ** -float(importance), rtol=1e-5)


def test_uniform_sampler_covers_slots_added_by_growth():
    sampler = UniformSampler(2)
    sampler.set_valid(np.arange(2), np.array([False, True]))
    sampler.grow(5)
    sampler.set_valid(np.array([3]), np.array([True]))
    slots, weights = sampler.sample((1, 9000), 0, np.random.default_rng(0))
    assert_allclose(np.bincount(slots[0], minlength=5), [0, 4500, 0, 4500, 0], rtol=0.05)
    assert (weights == 1).all()
