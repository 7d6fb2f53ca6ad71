"""The conversion of states to network inputs."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.networks.helpers import make_spec
from tfdqn.common.specs import OBSERVATION
from tfdqn.config.sections import NetworkConfig
from tfdqn.networks.normalization import ObservationNormalizer


def normalize_states(states, warmup_states, spec, **settings):
    config = NetworkConfig(**{"history_length": 1, "precision": "float32"} | settings)
    normalizer = ObservationNormalizer(config, spec)
    normalizer.entries[OBSERVATION].calibrate(np.asarray(warmup_states, spec.dtype))
    return normalizer({OBSERVATION: np.asarray(states, spec.dtype)})[OBSERVATION].numpy()


@pytest.mark.parametrize("channels", [1, 3])
def test_images_are_centered_and_static_part_is_attenuated(channels):
    # The newest warm-up frames have mean 10 and standard deviation 1.
    warmup_states, states = (
        np.repeat(rows, channels, axis=1)[..., None, None]
        for rows in ([[0, 9], [0, 11]], [[18, 18], [2, 18]])
    )
    spec = make_spec((channels, 1, 1), "uint8", "image")
    inputs = normalize_states(states, warmup_states, spec, history_length=2, still_weight=0.25)
    assert_allclose(inputs[:, 0, 0, ::channels], [[0.5, 0.5], [-2, 2]])


def test_float64_features_are_centered_before_conversion_to_float32():
    states = 1e12 + np.array([[-0.25], [0.25]])
    inputs = normalize_states(states, states, make_spec((1,), "float64", "vector"))
    assert_allclose(inputs, [[-1], [1]])


def test_features_are_clipped_to_training_range():
    spec = make_spec((2,), "float32", "vector")
    inputs = normalize_states([[1e9, 0.2], [-1e9, 0.1]], [[2, 0.1], [4, 0.1]], spec)
    assert_allclose(inputs, [[1, 0], [-1, 0]], atol=1e-6)


def test_outliers_grow_logarithmically():
    warmup_states = [[-1e6], *[[-1], [1]] * 499, [1e6]]
    spec = make_spec((1,), "float32", "vector")
    inputs = normalize_states([[4], [1e6], [-1e6]], warmup_states, spec)
    assert_allclose(inputs[:, 0], [4, 5 + np.log(1e6), -5 - np.log(1e6)], rtol=1e-5)


def test_downsampling_averages_blocks_and_drops_incomplete_ones():
    image = [[0, 4, 255, 255, 9], [8, 8, 255, 255, 9], [9, 9, 9, 9, 9]]
    spec = make_spec((1, 3, 5), "uint8", "image")
    # The warm-up's blocks are 0 and 2, so their mean and standard deviation are 1.
    warmup_states = np.multiply.outer([0, 2], np.ones((1, 3, 5)))
    inputs = normalize_states([[image]], warmup_states, spec, downsample=2)
    assert_allclose(inputs, [[[[(5 - 1) / 4], [(255 - 1) / 4]]]])


@pytest.mark.parametrize(("kind", "expected"), [("image", 2), ("grid", 1)])
def test_downsample_factor_applies_only_to_images(kind, expected):
    config = NetworkConfig(downsample=2, precision="float32")
    normalizer = ObservationNormalizer(config, make_spec((1, 8, 8), "uint8", kind))
    assert normalizer.downsample_factor == expected
