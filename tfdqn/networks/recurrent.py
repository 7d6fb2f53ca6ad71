"""The recurrent core: a GRU that is unrolled over sequences and resets between episodes."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import ops

from tfdqn.networks.layers import LayerFactory

_LAYER_NAME = "recurrent_core"
_MAX_TIME_CONSTANT_STEPS = 100


class SequenceGRU(keras.Layer):
    """Unrolls a GRU cell over B sequences of T steps. Its weights are those of `layers.GRU`."""

    def __init__(self, units: int, **keywords: Any) -> None:
        super().__init__(**keywords)
        self.cell = keras.layers.GRUCell(units, dtype="float32")

    def build(self, features_shape: tuple[int, ...]) -> None:
        units = self.cell.units
        self.cell.build(features_shape)
        # Update gates start with a range of time constants (Tallec and Ollivier 2018). With zero
        # biases the state, and its gradient, would halve at every step.
        bias = np.zeros(self.cell.bias.shape, np.float32)
        bias[0, :units] = np.log(np.geomspace(1, _MAX_TIME_CONSTANT_STEPS, units))
        self.cell.bias.assign(bias)

    def compute_output_shape(self, features_shape: tuple[int, ...]) -> tuple[int, ...]:
        return (features_shape[0], self.cell.units)

    def call(self, features: tf.Tensor, state: tf.Tensor, controls: tf.Tensor) -> tf.Tensor:
        """Returns the state after each step, shaped (B * T, units).

        Args:
            features: (B * T, F), ordered by sequence and then by step.
            state: (B * T, units), as stored before each step. Only a sequence's first is read.
            controls: (B, T, 2), of 0 and 1: whether a step's incoming state is kept, and whether
                gradients flow into it.
        """
        step_count = controls.shape[1]
        if step_count == 1:
            return self.cell(features, [state])[0]

        def apply_step(state: tf.Tensor, inputs: tuple[tf.Tensor, tf.Tensor]) -> tf.Tensor:
            x, (is_kept, has_gradient) = inputs[0], tf.split(inputs[1], 2, axis=1)
            state = has_gradient * state + (1 - has_gradient) * tf.stop_gradient(state)
            return self.cell(x, [is_kept * state])[0]

        sequences = tf.reshape(features, (-1, step_count, features.shape[-1]))
        time_major = (tf.transpose(sequences, (1, 0, 2)), tf.transpose(controls, (1, 0, 2)))
        states = tf.scan(apply_step, time_major, state[::step_count])
        return tf.reshape(tf.transpose(states, (1, 0, 2)), (-1, self.cell.units))


def apply_recurrent_core(factory: LayerFactory, features: Any, state: Any, controls: Any) -> Any:
    """Returns the GRU's states. A portable core takes a single step, and no `controls`.

    `state` is the `RECURRENT_STATE` entry: the GRU's state, then the previous action.
    """
    units = factory.config.recurrent_units
    features = ops.concatenate([ops.cast(features, "float32"), state[:, units:]], axis=1)
    state = state[:, :units]
    if factory.is_portable:
        gru = keras.layers.GRU(units, unroll=True, use_cudnn=False, name=_LAYER_NAME)
        return gru(ops.expand_dims(features, 1), initial_state=state)
    return SequenceGRU(units, name=_LAYER_NAME, dtype="float32")(features, state, controls)
