"""The running statistics of vector features, and the moments of images."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal, assert_equal

from tfdqn.checkpointing.blob_store import BlobStore
from tfdqn.networks.feature_statistics import (
    FeatureMoments,
    RunningFeatureStatistics,
    compute_image_moments,
)

NOISE = np.random.default_rng(0).normal(size=4000)


def make_statistics(feature_count=1, horizon_steps=100_000, seed=0):
    return RunningFeatureStatistics(feature_count, horizon_steps, np.random.default_rng(seed))


def compute_moments(*columns, dtype=np.float32):
    statistics = make_statistics(len(columns))
    statistics.add(np.stack(columns, axis=1).astype(dtype))
    return statistics.compute_moments()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("value", [0.1, -3e-20, 1.7e9])
def test_constant_feature_has_unit_deviation(value, dtype):
    moments = compute_moments(np.full(4000, value), dtype=dtype)
    assert (moments.offset[0], moments.deviation[0]) == (dtype(value), 1)


@pytest.mark.parametrize("varying_count", [1, 10, 100, 4000])
def test_constant_feature_stays_bounded_when_it_starts_to_vary(varying_count):
    statistics = make_statistics()
    statistics.add(np.full((4000, 1), 0.1, np.float32))
    statistics.compute_moments()
    statistics.add(np.full((varying_count, 1), 0.2, np.float32))
    moments = statistics.compute_moments()
    assert 0.9 < 0.1 / moments.deviation[0] < 11


def test_timestamp_does_not_affect_small_feature():
    moments = compute_moments(1.7e9 + 60 * np.arange(4000), 1e-3 * NOISE)
    assert_allclose(moments.deviation, [60 * 4000 / np.sqrt(12), 1e-3], rtol=0.06)
    assert abs(moments.offset[1]) < 1e-4


def test_float64_variation_below_float32_resolution_is_kept():
    moments = compute_moments(1e12 + 0.01 * NOISE, dtype=np.float64)
    assert_allclose(moments.deviation, 0.01, rtol=0.06)
    assert abs(moments.offset[0] - 1e12) < 0.002


@pytest.mark.parametrize("sentinel", [-9999, 3e38])
def test_rare_sentinel_does_not_set_scale(sentinel):
    moments = compute_moments(np.where(np.arange(4000) % 250, NOISE, sentinel))
    assert_allclose([moments.offset[0], moments.deviation[0]], [0, 1], atol=0.08)


def test_binary_features_are_not_rescaled():
    moments = compute_moments(np.arange(4000) % 50 == 0, NOISE > 0, 5 * (NOISE > 0))
    assert_array_equal([moments.offset[:2], moments.deviation[:2]], [[0, 0], [1, 1]])
    assert_allclose(moments.deviation[2], 2.5, rtol=0.01)


def test_moments_follow_drifting_distribution():
    statistics = make_statistics(horizon_steps=4000)
    statistics.add(1000 + 50 * NOISE[:, None])
    assert_allclose(statistics.compute_moments().offset, 1000, atol=5)
    for _ in range(6):
        statistics.add(NOISE[:, None])
        moments = statistics.compute_moments()
    assert_allclose([moments.offset[0], moments.deviation[0]], [0, 1], atol=0.08)
    assert (moments.minimum[0], moments.maximum[0]) == (NOISE.min(), 1000 + 50 * NOISE.max())


@pytest.mark.parametrize("saved_index", [0, 3, 27])  # Empty, filling and replacing reservoirs.
def test_restored_statistics_continue_identically(tmp_path, saved_index):
    original, restored, store = make_statistics(2), make_statistics(2), BlobStore(tmp_path)
    chunks = np.split(np.stack([NOISE, np.arange(4000) > 3000], axis=1, dtype=np.float32), 40)
    for index, frames in enumerate(chunks):
        if index == saved_index:
            packed_state = store.pack(restored.state())[0]
            restored = make_statistics(2, seed=1)
            restored.restore(store.unpack(packed_state))
        original.add(frames)
        restored.add(frames)
        if index % 5 == 4:  # So that some frames are pending at the save.
            assert_equal(restored.compute_moments(), original.compute_moments())


def test_warmup_moments_equal_running_moments():
    samples = np.stack([NOISE[:2000], NOISE[:2000] > 0], axis=1)
    expected = compute_moments(*samples.T, dtype=np.float64)
    assert_equal(FeatureMoments.from_samples(samples), expected)


def test_float_image_channels_are_scaled_separately():
    frames = NOISE.reshape(-1, 2, 2, 2) * np.array([1, 1000])[:, None, None]
    deviation = compute_image_moments(frames.astype(np.float32), is_bytes=False).deviation
    assert_allclose(deviation, [4, 4000], rtol=0.06)
