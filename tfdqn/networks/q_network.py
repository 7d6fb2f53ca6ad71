"""The Q-network: normalizer, encoders, an optional recurrent core, and the head."""

import functools
import hashlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import layers

from tfdqn.common.specs import OBSERVATION, RECURRENT_STATE, EnvSpec
from tfdqn.common.transitions import Arrays
from tfdqn.config.sections import NetworkConfig
from tfdqn.networks.distributions import make_distribution
from tfdqn.networks.encoders import encode_inputs
from tfdqn.networks.heads import apply_head, predict_legality
from tfdqn.networks.layers import LayerFactory
from tfdqn.networks.normalization import ObservationNormalizer
from tfdqn.networks.recurrent import apply_recurrent_core
from tfdqn.networks.shards import concatenate_shards, split_into_shards

# Maps an input shape, channels last, to a model from inputs to features. With several entries, it
# receives a dict of shapes, and the model a dict of inputs.
type TorsoFactory = Callable[[Any], keras.Model]

RECURRENT_CONTROLS = "recurrent_controls"  # See `SequenceGRU.call`.


class QNetwork:
    """A Keras model, with the normalizer of its inputs and the distribution of its outputs."""

    def __init__(
        self,
        config: NetworkConfig,
        spec: EnvSpec,
        normalizer: ObservationNormalizer,
        torso: TorsoFactory | None = None,
        is_portable: bool = False,
    ) -> None:
        """A portable network has only built-in Keras layers and no noise, for export."""
        self.config, self.spec, self.normalizer, self.torso = config, spec, normalizer, torso
        self.distribution = make_distribution(config)
        self.model = self._build_model(LayerFactory(config, is_portable), torso)
        # Keras's `training` argument also enables weight noise and IQN's random fractions.
        self.is_noisy = bool(config.noisy) or config.values == "implicit"
        self._needs_controls = bool(config.recurrent_units) and not is_portable

    def __call__(self, inputs: Mapping[str, Any], training: bool) -> dict[str, Any]:
        """Applies the model to normalized inputs, plus `RECURRENT_STATE` if it is recurrent.

        Returns:
            "outputs" (B, A, K) and "shared_features" (B, F); where they apply, "fractions" (B, K),
            "legal_logits" (B, A) and the GRU's part of `RECURRENT_STATE` (B, units).
        """
        inputs = dict(inputs)
        if self._needs_controls and RECURRENT_CONTROLS not in inputs:
            inputs[RECURRENT_CONTROLS] = tf.ones((inputs[RECURRENT_STATE].shape[0], 1, 2))
        result: dict[str, Any] = self.model(_unwrap_single(inputs), training=training)
        return result

    def make_initial_state(self, batch_size: int) -> Arrays:
        """Returns the recurrent entry at an episode's start; empty for a feedforward network."""
        size = self.spec.count_recurrent_values(self.config.recurrent_units)
        return {RECURRENT_STATE: np.zeros((batch_size, size), np.float32)} if size else {}

    def split_states(self, states: dict[str, Any]) -> list[dict[str, Any]]:
        """Returns shards of unnormalized `states`, sized by what the encoders receive."""
        return split_into_shards(states, self.normalizer.downsample_factor)

    def apply_to_shards(
        self, shards: Sequence[Mapping[str, Any]], memory: Mapping[str, Any], training: bool
    ) -> dict[str, Any]:
        """Returns the outputs for the concatenation of `shards`, which are encoded concurrently.

        `memory` holds `RECURRENT_STATE` and then `RECURRENT_CONTROLS`, if the network is recurrent.
        """
        if len(shards) == 1:
            return self({**shards[0], **memory}, training)
        if self.config.values == "implicit" and not memory:  # IQN's head is most of the work.
            return concatenate_shards([self(shard, training) for shard in shards])
        encoder, head = self._stages
        features = tf.concat([encoder(dict(shard), training=training) for shard in shards], axis=0)
        result: dict[str, Any] = head([features, *memory.values()], training=training)
        return result

    @functools.cached_property
    def _stages(self) -> tuple[keras.Model, keras.Model]:
        """The encoders and the rest of `model`, as models that share its layers."""
        observations = {name: self._inputs[name] for name in self.normalizer.entries}
        memory = [x for name, x in self._inputs.items() if name not in observations]
        head = keras.Model([self._features, *memory], self.model.output)
        return keras.Model(observations, self._features), head

    @property
    def variables(self) -> list[tf.Variable]:
        """Everything to save, as a flat list: tf.train.Checkpoint can miss a model's layers."""
        return [*self.normalizer.variables, *(variable.value for variable in self.model.variables)]

    def compute_sha256(self) -> str:
        """Returns the digest of the normalizer's variables and the model's weights."""
        arrays = [*(v.numpy() for v in self.normalizer.variables), *self.model.get_weights()]
        return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()

    def _build_model(self, factory: LayerFactory, torso: TorsoFactory | None) -> keras.Model:
        config, spec = self.config, self.spec
        shapes = {name: entry.input_shape for name, entry in self.normalizer.entries.items()}
        inputs = {
            name: keras.Input(shape, dtype=config.precision, name=name)
            for name, shape in shapes.items()
        }
        widths = config.hidden_units
        if torso:  # A custom torso includes its own hidden layers.
            torso_model = torso(_unwrap_single(shapes))
            torso_model.name = "torso"  # Export matches layers by name.
            features, widths = torso_model(_unwrap_single(inputs)), ()
            if features.ndim > 2:
                features = layers.Flatten(dtype=factory.dtype)(features)
        else:
            self._inputs, self._features = inputs, encode_inputs(factory, spec, inputs)
            # Keras cannot split a model at a tensor that is also one of its outputs.
            features = layers.Identity(dtype=factory.dtype)(self._features)
        encoded, result = features, {}
        # Raw features are too narrow for IQN's embedding, and a GRU's cost grows with its input.
        if config.recurrent_units or (config.values == "implicit" and not spec.is_image):
            features, widths = factory.apply_mlp(features, widths[:1], "features"), widths[1:]
        if config.recurrent_units:
            state_size = spec.count_recurrent_values(config.recurrent_units)
            inputs[RECURRENT_STATE] = keras.Input((state_size,), name=RECURRENT_STATE)
            if not factory.is_portable:
                inputs[RECURRENT_CONTROLS] = keras.Input((None, 2), name=RECURRENT_CONTROLS)
            result[RECURRENT_STATE] = state = apply_recurrent_core(
                factory, features, inputs[RECURRENT_STATE], inputs.get(RECURRENT_CONTROLS)
            )
            encoded = features = layers.Concatenate(dtype=factory.dtype)([features, state])
        if spec.mask_source:
            result["legal_logits"] = predict_legality(factory, spec, encoded)
        size = self.distribution.size
        result |= apply_head(factory, spec, features, widths, size, result.get("legal_logits"))
        return keras.Model(_unwrap_single(inputs), result)


def _unwrap_single(values: Mapping[str, Any]) -> Any:
    return values[OBSERVATION] if len(values) == 1 else dict(values)
