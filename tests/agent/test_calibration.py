"""The updates of the observation normalizer during training."""

import numpy as np
from numpy.testing import assert_allclose

from tests.networks.helpers import make_network, make_spec
from tfdqn.agent.calibration import NormalizerCalibrator
from tfdqn.common.specs import OBSERVATION
from tfdqn.config.sections import ReplayConfig

SPEC = make_spec((2,), "float32", "vector")


def make_calibrator(normalizer, frames):
    calibrator = NormalizerCalibrator(ReplayConfig(), normalizer)
    calibrator.freeze_loaded_scales()
    calibrator.observe({OBSERVATION: np.float32(frames)})
    calibrator.calibrate(sample_batches=None)  # Running statistics do not sample from replay.
    return calibrator


def test_statistics_are_refreshed_periodically():
    normalizer = make_network(SPEC).normalizer
    calibrator = make_calibrator(normalizer, [[2, 5], [4, 5]])
    calibrator.observe({OBSERVATION: np.float32([[12, 7], [14, 7]])})
    for steps, expected_offset in [((0, 499), [3, 5]), ((499, 500), [8, 6])]:
        if calibrator.is_refresh_due(*steps):
            calibrator.refresh()
        assert_allclose(normalizer.entries[OBSERVATION].get_moments().offset, expected_offset)


def test_loaded_scales_are_kept_for_features_that_varied():
    normalizer = make_network(SPEC).normalizer
    make_calibrator(normalizer, [[2, 5], [4, 5]])
    make_calibrator(normalizer, [[100, 10], [300, 20]])
    offset, deviation, minimum, maximum = normalizer.entries[OBSERVATION].get_moments()
    assert_allclose([offset, deviation, minimum, maximum], [[3, 15], [1, 5], [2, 10], [300, 20]])
