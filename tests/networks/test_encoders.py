"""The encoders of images, grids and mixed observations."""

import dataclasses

import keras
import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from tests.networks.helpers import IMAGE_SPEC, VECTOR_SPEC, make_network
from tfdqn.common.specs import OBSERVATION, ArraySpec


def test_pooling_concatenates_local_and_global_maxima():
    model = make_network(IMAGE_SPEC, pooling=4, conv_layers=("2x14s10",)).model
    tensors = model.get_layer("conv_0").output, model.get_layer("hidden_0").input
    images = np.random.default_rng(0).random((3, 84, 84, 1), np.float32)
    feature_maps, pooled = map(np.array, keras.Model(model.input, tensors)(images))
    local_maxima = feature_maps.reshape(3, 2, 4, 2, 4, 2).max(axis=(2, 4)).reshape(3, -1)
    assert_array_equal(pooled, np.hstack([local_maxima, 2 * feature_maps.max(axis=(1, 2))]))


def test_grid_cells_are_one_hot_encoded():
    entry = ArraySpec((1, 1, 3), "int8", "grid", bounds=(-1, 2), category_count=4)
    network = make_network(dataclasses.replace(VECTOR_SPEC, entries={OBSERVATION: entry}))
    encoder = keras.Model(network.model.input, network.model.get_layer("cell_embedding").input)
    inputs = network.normalizer({OBSERVATION: np.int8([[[[-1, 0, 2]]]])})[OBSERVATION]
    assert_allclose(encoder(inputs)[0, 0], [[-0.5, 1, 0, 0, 0], [0, 0, 1, 0, 0], [1, 0, 0, 0, 1]])


def test_outputs_depend_on_every_entry():
    entries = VECTOR_SPEC.entries | {"observation_camera": ArraySpec((1, 8, 8), "uint8", "image")}
    network = make_network(dataclasses.replace(VECTOR_SPEC, entries=entries))
    shapes = {name: (1, *entry.input_shape) for name, entry in network.normalizer.entries.items()}
    inputs = {name: np.ones(shape, np.float32) for name, shape in shapes.items()}
    outputs = network(inputs, False)["outputs"]
    for name in entries:
        assert not np.allclose(network(inputs | {name: -inputs[name]}, False)["outputs"], outputs)
