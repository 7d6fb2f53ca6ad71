"""Random shifts against NumPy's padding."""

import numpy as np
import tensorflow as tf

from tfdqn.agent.augmentation import RandomShift


def test_random_shift_yields_every_crop_of_padded_image():
    image = np.arange(64, dtype=np.float32).reshape(8, 8, 1)
    padded = np.pad(image, ((2, 2), (2, 2), (0, 0)), mode="edge")
    expected = {padded[y : y + 8, x : x + 8].tobytes() for y in range(5) for x in range(5)}
    shifted = RandomShift(2)(tf.constant(np.stack([image] * 600))).numpy()
    assert {crop.tobytes() for crop in shifted} == expected
