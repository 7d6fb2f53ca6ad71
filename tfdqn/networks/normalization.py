"""Converts states to network inputs: downsampled, centered, scaled, and channels last."""

import functools
import operator
from collections.abc import Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import ops

from tfdqn.common.specs import ArraySpec, EnvSpec
from tfdqn.config.sections import NetworkConfig
from tfdqn.networks.feature_statistics import FeatureMoments, compute_image_moments

_LINEAR_RANGE = 5.0  # Standardized features beyond this grow logarithmically.


class EntryNormalizer:
    """Computes `(state - offset) * scale` for one entry, and attenuates its static part.

    A running normalizer first clips each feature to the range seen in training, so that a
    timestamp or a formerly constant feature cannot dominate the others later.

    Attributes:
        block_size: The side of the pixel blocks that are averaged; 1 unless the entry is an image.
        input_shape: The network's input shape, channels last, without the batch dimension.
        variables: By name, in checkpoint order.
    """

    def __init__(self, config: NetworkConfig, spec: ArraySpec) -> None:
        self.spec = spec
        self.state_shape = shape = spec.state_shape(config.history_length)
        self.block_size = config.get_downsample_factor(spec)
        self.input_shape = (*(side // self.block_size for side in shape[1:]), shape[0])
        self.is_running = config.input_scaling == "running" and spec.kind == "vector"
        self._history_length = config.history_length
        # A grid's values must stay whole numbers, because the encoder decodes them to symbols.
        is_attenuated = config.history_length > 1 and spec.kind != "grid"
        self._attenuation = 1 - config.still_weight if is_attenuated else 0.0
        self._dtype = "float64" if spec.dtype == "float64" else "float32"

        divisor = np.tile(config.observation_scale, config.history_length)
        if not divisor.size:
            divisor = np.full(shape[0], get_fixed_divisor(spec))
        is_fixed = config.input_scaling == "fixed" or spec.kind == "grid"
        initial_values = {
            "offset": np.zeros(self.input_shape, self._dtype),
            "scale": (1 / divisor).astype(self._dtype),
            "is_calibrated": np.float32(is_fixed),
        }
        if self.is_running:
            limit = np.full(shape, np.finfo(np.float32).max, self._dtype)
            initial_values |= {"minimum": -limit, "maximum": limit}
        self.variables = {
            name: tf.Variable(value, trainable=False) for name, value in initial_values.items()
        }

    def normalize(self, states: Any, values: Mapping[str, Any]) -> Any:
        """Returns float32 inputs, in Keras operations so that it exports.

        Args:
            states: Shaped (B, *state_shape).
            values: `variables`, or constants with their values.
        """
        states = _average_blocks(states, self.block_size)
        if self.spec.is_spatial:
            states = ops.transpose(states, (0, 2, 3, 1))
        x = ops.cast(states, keras.backend.standardize_dtype(values["offset"].dtype))
        if self.is_running:
            x = ops.minimum(ops.maximum(x, values["minimum"]), values["maximum"])
        x = ops.cast((x - values["offset"]) * values["scale"], "float32")
        if self.is_running:
            linear = ops.clip(x, -_LINEAR_RANGE, _LINEAR_RANGE)
            x = linear + ops.log(1 + ops.relu(x - linear)) - ops.log(1 + ops.relu(linear - x))
        if self._attenuation:
            frames = ops.split(x, self._history_length, axis=-1)
            static = self._attenuation / len(frames) * sum(frames[1:], frames[0])
            x -= static if static.shape[-1] == 1 else ops.concatenate([static] * len(frames), -1)
        return x

    @property
    def is_calibrated(self) -> bool:
        return bool(self.variables["is_calibrated"].numpy())

    def calibrate(self, states: np.ndarray) -> None:
        """Sets the offset and scale from warm-up states shaped (N, *state_shape)."""
        frames = states[:, -self.spec.shape[0] :]
        if not self.spec.is_spatial:
            self.assign(FeatureMoments.from_samples(frames))
            return
        images = _average_blocks(frames, self.block_size)
        is_bytes = frames.dtype == np.uint8
        self.assign(compute_image_moments(np.asarray(images, np.float32), is_bytes))

    def assign(self, moments: FeatureMoments) -> None:
        """Sets the variables from the moments of single frames."""
        values = moments._asdict() | {"scale": 1 / moments.deviation}
        for name in self.variables.keys() & values.keys():
            stacked = np.concatenate([values[name]] * self._history_length)
            self.variables[name].assign(np.moveaxis(stacked, 0, -1).astype(self._dtype))
        self.variables["is_calibrated"].assign(1.0)

    def get_moments(self) -> FeatureMoments:
        """Returns the moments that a running normalizer was last assigned."""
        values = {name: v.numpy() for name, v in self.variables.items() if name != "is_calibrated"}
        values["deviation"] = 1 / values.pop("scale")
        return FeatureMoments(**{name: v[: self.spec.shape[0]] for name, v in values.items()})


class ObservationNormalizer:
    """One `EntryNormalizer` per input entry. The online, target and policy networks share it."""

    def __init__(self, config: NetworkConfig, spec: EnvSpec) -> None:
        self.entries = {name: EntryNormalizer(config, entry) for name, entry in spec.inputs.items()}
        self.variables = [v for entry in self.entries.values() for v in entry.variables.values()]
        self.downsample_factor = max(entry.block_size for entry in self.entries.values())
        self._dtype = config.precision
        # XLA fuses the several passes over the pixels into one.
        self._compiled = tf.function(self._normalize, jit_compile=True, autograph=False)

    def __call__(self, states: Mapping[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        """Returns the network's inputs for states (B, ...), in its compute dtype."""
        inputs: dict[str, tf.Tensor] = self._compiled({name: states[name] for name in self.entries})
        return inputs

    def _normalize(self, states: Mapping[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        return {
            name: tf.cast(entry.normalize(states[name], entry.variables), self._dtype)
            for name, entry in self.entries.items()
        }


def get_fixed_divisor(spec: ArraySpec) -> float:
    """Returns the divisor before calibration: a grid's largest magnitude, or 255 for bytes."""
    if spec.bounds:
        return max(1.0, *map(abs, spec.bounds))
    return 255.0 if spec.dtype == "uint8" else 1.0


def _average_blocks(images: Any, size: int) -> Any:
    """Returns float32 block means of images (B, channels, height, width); drops partial blocks.

    With a `size` of 1, returns `images` unchanged, whatever their shape.
    """
    if size == 1:
        return images
    height, width = (side // size * size for side in images.shape[2:])
    # XLA fuses the sums of slices only if each slice is cast separately. Average pooling is slower.
    dtype = "int32" if keras.backend.standardize_dtype(images.dtype) == "uint8" else "float32"
    row_slices = (ops.cast(images[:, :, i:height:size], dtype) for i in range(size))
    rows = functools.reduce(operator.add, row_slices)
    blocks = functools.reduce(operator.add, (rows[:, :, :, i:width:size] for i in range(size)))
    return ops.cast(blocks, "float32") * (1 / size**2)
