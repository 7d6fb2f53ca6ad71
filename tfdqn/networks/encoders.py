"""Encoders, which map each normalized entry to features (B, F)."""

from collections.abc import Callable
from typing import Any

import numpy as np
from keras import layers, ops

from tfdqn.common.specs import CELL_EMBEDDING_UNITS, OBSERVATION, ArraySpec, EnvSpec
from tfdqn.config.validation import parse_conv_layers
from tfdqn.networks.layers import FoldedConv2D, LayerFactory
from tfdqn.networks.normalization import get_fixed_divisor

_GLOBAL_MAX_WEIGHT = 2.0  # The global maxima are few beside the local ones.
_VECTOR_EMBEDDING_UNITS = 64


def encode_inputs(factory: LayerFactory, spec: EnvSpec, inputs: dict[str, Any]) -> Any:
    """Returns the concatenated features of every entry."""
    features = []
    for name, entry in spec.inputs.items():
        prefix = "" if name == OBSERVATION else f"{name}_"
        x = ENCODERS[entry.kind](factory, entry, inputs[name], prefix)
        if entry.kind == "vector" and len(inputs) > 1:
            # A few raw features would be outweighed by an image's hundreds.
            x = factory.apply_mlp(x, (_VECTOR_EMBEDDING_UNITS,), f"{prefix}embedding")
        features.append(layers.Flatten(dtype=factory.dtype)(x) if x.ndim > 2 else x)
    return layers.Concatenate(dtype=factory.dtype)(features) if len(inputs) > 1 else features[0]


def encode_vector(factory: LayerFactory, entry: ArraySpec, x: Any, prefix: str) -> Any:
    """Passes features (B, F) through: the head's dense layers encode them."""
    return x


def encode_image(factory: LayerFactory, entry: ArraySpec, x: Any, prefix: str) -> Any:
    """Applies `conv_layers` and `pooling` to images (B, height, width, channels)."""
    config, dtype = factory.config, factory.dtype
    conv_type = layers.Conv2D if factory.is_portable else FoldedConv2D
    for index, layer in enumerate(parse_conv_layers(config.conv_layers)):
        padding = "same" if layer.is_padded or layer.size > min(x.shape[1:3]) else "valid"
        options = factory.make_options(f"{prefix}conv_{index}") | {"activation": "relu"}
        x = conv_type(layer.filters, layer.size, layer.stride, padding, **options)(x)
    if not config.pooling:
        return x
    # Pooling lets a pattern learned at one position generalize to others.
    local_max = layers.MaxPooling2D(config.pooling, padding="same", dtype=dtype)(x)
    global_max = _GLOBAL_MAX_WEIGHT * layers.GlobalMaxPooling2D(dtype=dtype)(local_max)
    return layers.Concatenate(dtype=dtype)([layers.Flatten(dtype=dtype)(local_max), global_max])


def encode_grid(factory: LayerFactory, entry: ArraySpec, x: Any, prefix: str) -> Any:
    """Embeds each cell's values and their one-hot codes, then applies `encode_image`."""
    if entry.category_count:
        symbols = np.float32(entry.bounds[0]) + np.arange(entry.category_count, dtype=np.float32)
        values = ops.cast(x, "float32") * get_fixed_divisor(entry)
        tiled = ops.concatenate([values] * entry.category_count, axis=-1)
        one_hot = ops.relu(1 - ops.abs(tiled - np.repeat(symbols, x.shape[-1])))
        x = ops.concatenate([x, ops.cast(one_hot, x.dtype)], axis=-1)
        # A convolution directly on the many one-hot channels would cost four times as much.
        options = factory.make_options(f"{prefix}cell_embedding")
        x = layers.Dense(CELL_EMBEDDING_UNITS, **options)(x)
    features = encode_image(factory, entry, x, prefix)
    if not factory.config.pooling:
        return features
    # Pooling discards a pattern's exact cell, which the cells themselves restore.
    cells = layers.Flatten(dtype=factory.dtype)(x)
    return layers.Concatenate(dtype=factory.dtype)([features, cells])


# By `ArraySpec.kind`. The last argument is a prefix that keeps layer names unique.
ENCODERS: dict[str, Callable[[LayerFactory, ArraySpec, Any, str], Any]] = {
    "vector": encode_vector,
    "image": encode_image,
    "grid": encode_grid,
}
