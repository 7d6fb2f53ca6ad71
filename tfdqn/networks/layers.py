"""Layers that Keras lacks. A random layer has its own seed generator, which is checkpointed."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import ops

from tfdqn.config.sections import NetworkConfig
from tfdqn.networks.distributions import compute_midpoints


class FoldedConv2D(keras.layers.Conv2D):
    """A Conv2D that views each horizontal stride of pixels as the channels of one pixel.

    The reshape moves no data and the sums are the same, but oneDNN is 20% faster on it.
    """

    def convolution_op(self, inputs: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
        (_, height, width, channels), stride = inputs.shape, self.strides[1]
        if self.padding != "valid" or width % stride or kernel.shape[1] % stride:
            return super().convolution_op(inputs, kernel)
        inputs = tf.reshape(inputs, (-1, height, width // stride, stride * channels))
        kernel = tf.reshape(kernel, (kernel.shape[0], -1, stride * channels, self.filters))
        return tf.nn.conv2d(inputs, kernel, (self.strides[0], 1), "VALID")


class NoisyDense(keras.layers.Dense):
    """A dense layer with learned, factorized weight noise (Fortunato et al. 2018).

    The noise is sampled once per call, and only if `training` is true.
    """

    def __init__(self, units: int, noise_scale: float, **keywords: Any) -> None:
        super().__init__(units, **keywords)
        self._noise_scale = noise_scale
        self.seed_generator = keras.random.SeedGenerator()

    def build(self, input_shape: tuple[int, ...]) -> None:
        super().build(input_shape)
        initializer = keras.initializers.Constant(self._noise_scale / np.sqrt(input_shape[-1]))
        self.kernel_noise = self.add_weight(shape=self.kernel.shape, initializer=initializer)
        self.bias_noise = self.add_weight(shape=self.bias.shape, initializer=initializer)

    def call(self, inputs: tf.Tensor, training: bool = False) -> tf.Tensor:
        outputs = super().call(inputs)
        if not training:
            return outputs
        fan_in = self.kernel.shape[0]
        noise = keras.random.normal((fan_in + self.units,), seed=self.seed_generator)
        noise = ops.cast(ops.sign(noise) * ops.sqrt(ops.abs(noise)), inputs.dtype)
        # Equivalent to adding the outer product of the two noise vectors to the kernel.
        deviation = ops.matmul(inputs * noise[:fan_in], self.kernel_noise) + self.bias_noise
        # The noise is symmetric, and TensorFlow's graph optimizer fails on bias, add, then ReLU.
        return outputs - deviation * noise[fan_in:]


class QuantileFractions(keras.layers.Layer):
    """IQN's fractions (B, K): random if `training` is true, otherwise evenly spaced."""

    def __init__(self, count: int, **keywords: Any) -> None:
        super().__init__(**keywords)
        self._count = count
        self.seed_generator = keras.random.SeedGenerator()

    def call(self, features: tf.Tensor, training: bool = False) -> tf.Tensor:
        if training:
            shape = (ops.shape(features)[0], self._count)
            return keras.random.uniform(shape, seed=self.seed_generator)
        return make_even_fractions(features, self._count)


def make_even_fractions(features: tf.Tensor, count: int) -> tf.Tensor:
    """Returns evenly spaced fractions (B, K), in built-in Keras operations."""
    return ops.zeros_like(features[:, :1], dtype="float32") + compute_midpoints(count)[None]


class LayerFactory:
    """Creates layers with a run's initializer, precision and noise.

    Args:
        is_portable: Use only built-in Keras layers, without noise, for export.
    """

    def __init__(self, config: NetworkConfig, is_portable: bool) -> None:
        self.config, self.is_portable = config, is_portable
        self.dtype = "mixed_bfloat16" if config.precision == "bfloat16" else "float32"

    def make_options(self, name: str, gain: float = 2.0) -> dict[str, Any]:
        """Returns the keyword arguments of a layer with a kernel."""
        if self.config.initializer == "glorot":
            initializer = keras.initializers.GlorotUniform()
        else:
            variance = gain if self.config.initializer == "he" else 1 / 3
            initializer = keras.initializers.VarianceScaling(variance, "fan_in", "uniform")
        return {"name": name, "kernel_initializer": initializer, "dtype": self.dtype}

    def make_dense(self, width: int, options: dict[str, Any]) -> keras.Layer:
        if self.config.noisy and not self.is_portable:
            return NoisyDense(width, self.config.noisy, **options)
        return keras.layers.Dense(width, **options)

    def apply_mlp(self, x: Any, widths: tuple[int, ...], name: str) -> Any:
        """Applies a dense layer, optional layer normalization and ReLU for each width."""
        for index, width in enumerate(widths):
            x = self.make_dense(width, self.make_options(f"{name}_{index}"))(x)
            if self.config.layer_norm:
                norm_name = f"{name}_{index}_norm"
                x = keras.layers.LayerNormalization(name=norm_name, dtype=self.dtype)(x)
            x = keras.layers.ReLU(dtype=self.dtype)(x)
        return x
