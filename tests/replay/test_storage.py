"""The compression of frames."""

import numpy as np
from numpy.testing import assert_array_equal

from tfdqn.common.specs import ArraySpec
from tfdqn.replay.storage import CompressedStorage


def test_static_background_compresses_and_round_trips():
    spec, rng = ArraySpec((1, 84, 84), "uint8", "image"), np.random.default_rng(0)
    frames = np.repeat(rng.integers(256, size=(1, 1, 84, 84), dtype=np.uint8), 5000, axis=0)
    frames[np.arange(5000), 0, 40, np.arange(5000) % 84] = 255
    storage, restored = CompressedStorage(5000, spec), CompressedStorage(5000, spec)
    storage.put(np.arange(5000), frames)
    assert storage.state()["lengths"].mean() < 100
    restored.restore(storage.state())
    assert_array_equal(restored.get(np.arange(5000)), frames)
