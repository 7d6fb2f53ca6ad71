"""The variables of a Q-network."""

import keras
import pytest

from tests.networks.helpers import VECTOR_SPEC, make_network
from tfdqn import TfdqnError
from tfdqn.checkpointing import tensors
from tfdqn.networks.q_network import QNetwork


class LayerListTorso(keras.Model):
    """A subclassed model with layers in a list, which tf.train.Checkpoint does not track."""

    def __init__(self, input_shape):
        super().__init__()
        self.stack = [keras.layers.Dense(4), keras.layers.Dense(4)]

    def call(self, inputs):
        return self.stack[1](self.stack[0](inputs))


def test_layers_in_list_of_subclassed_torso_are_saved(tmp_path):
    builtin = make_network(VECTOR_SPEC, dueling=False)
    saved, restored = (
        QNetwork(builtin.config, VECTOR_SPEC, builtin.normalizer, LayerListTorso) for _ in range(2)
    )
    assert len(saved.model.weights) == 6
    assert saved.compute_sha256() != restored.compute_sha256()
    tensors.write_variables({"policy": saved.variables}, tmp_path)
    files = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    tensors.read_variables({"policy": restored.variables}, files)
    assert saved.compute_sha256() == restored.compute_sha256()
    with pytest.raises(TfdqnError, match="do not match"):
        tensors.read_variables({"policy": builtin.variables}, files)
