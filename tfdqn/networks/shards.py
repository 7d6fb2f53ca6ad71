"""Splits a batch of images into shards, which TensorFlow's inter-op threads encode concurrently.

The split depends only on the shapes, so the thread count cannot change the sum of gradients.
"""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tfdqn.runtime.compiled_function import Tensors

_MIN_SHARD_VALUES = 8 * 4 * 84 * 84  # Smaller convolutions are dominated by their setup.
# Each shard has two concurrent operations: online and target, or input and kernel gradients.
_MAX_SHARD_COUNT = 4


def split_into_shards(states: Tensors, downsample: int) -> list[Tensors]:
    """Splits states (B, ...) along the batch axis, if their downsampled images are large enough."""
    batch_size = next(iter(states.values())).shape[0]
    value_count = sum(x.shape.num_elements() for x in states.values() if x.shape.rank == 4)
    count = min(value_count // downsample**2 // _MIN_SHARD_VALUES, _MAX_SHARD_COUNT, batch_size)
    if count <= 1:
        return [states]
    sizes = [len(rows) for rows in np.array_split(range(batch_size), count)]
    parts = zip(*(tf.split(x, sizes) for x in states.values()), strict=True)
    return [dict(zip(states, part, strict=True)) for part in parts]


def concatenate_shards(shards: Sequence[Tensors]) -> Tensors:
    """Joins each named tensor along the batch axis."""
    return {name: tf.concat([shard[name] for shard in shards], axis=0) for name in shards[0]}
