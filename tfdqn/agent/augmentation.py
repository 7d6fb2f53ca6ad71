"""Image augmentation for sampled states."""

import keras
import tensorflow as tf


class RandomShift(keras.layers.Layer):
    """Shifts each image by up to `pixels` per axis, with edge padding (Yarats et al. 2021)."""

    def __init__(self, pixels: int) -> None:
        super().__init__(autocast=False)
        self._pixels = pixels
        self.seed_generator = keras.random.SeedGenerator()

    def call(self, images: tf.Tensor, probability: tf.Tensor | float = 1.0) -> tf.Tensor:
        """Shifts each of `images` (B, height, width, channels) with `probability`."""
        samples = keras.random.uniform((3, images.shape[0], 1), seed=self.seed_generator)
        shifts = tf.cast(samples[:2] * (2 * self._pixels + 1), tf.int32) - self._pixels
        return _shift_images(images, tf.where(samples[2] < probability, shifts, 0))


@tf.function(jit_compile=True, autograph=False)
def _shift_images(images: tf.Tensor, shifts: tf.Tensor) -> tf.Tensor:
    # Under XLA, one gather of whole pixels is six times as fast as a gather per axis.
    count, height, width, channels = images.shape
    rows = tf.clip_by_value(tf.range(height) + shifts[0], 0, height - 1)
    rows += height * tf.range(count)[:, None]
    columns = tf.clip_by_value(tf.range(width) + shifts[1], 0, width - 1)
    return tf.gather(tf.reshape(images, (-1, channels)), width * rows[..., None] + columns[:, None])
