"""Sharded batches against whole ones."""

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

from tests.agent.helpers import make_learner, make_random_batches, run_updates
from tests.conftest import format_flags, run_python
from tests.networks.helpers import make_network, make_spec
from tfdqn.agent.action_selection import ActionSelector
from tfdqn.common.specs import RECURRENT_STATE
from tfdqn.networks import shards
from tfdqn.networks.q_network import RECURRENT_CONTROLS

SPEC = make_spec((1, 8, 8), "uint8", "image")
NETWORK = {"conv_layers": ("4x3s1",), "hidden_units": (8,), "batch_size": 7}


@pytest.mark.parametrize(
    ("shape", "expected_sizes"),
    [
        ((64, 4, 84, 84), [16] * 4),
        ((25, 4, 84, 84), [9, 8, 8]),
        ((15, 4, 84, 84), [15]),
        ((2, 4, 840, 84), [1, 1]),
        ((64, 30_000), [64]),
    ],
)
def test_only_large_image_batches_are_split(shape, expected_sizes):
    states = {"observation": tf.zeros(shape, tf.uint8), "row": tf.range(shape[0])}
    parts = shards.split_into_shards(states, downsample=1)
    assert [len(part["observation"]) for part in parts] == expected_sizes
    assert_array_equal(shards.concatenate_shards(parts)["row"], range(shape[0]))


def test_sharded_update_and_actions_equal_unsharded_ones(monkeypatch):
    def update_and_act():
        learner, batches = make_learner(SPEC, lr=0.1, **NETWORK), make_random_batches(SPEC, 1, 7)
        priorities = run_updates(learner, batches)["priorities"]
        q = ActionSelector(learner.online)({"observation": batches.s_t[0]})["q_values"]
        return [priorities, q, *learner.online.model.get_weights()]

    expected_arrays = update_and_act()
    monkeypatch.setattr(shards, "_MIN_SHARD_VALUES", 1)
    for actual, expected in zip(update_and_act(), expected_arrays, strict=True):
        assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize("is_masked", [False, True])
@pytest.mark.parametrize(
    "settings",
    [
        {"values": "implicit"},
        {"values": "implicit", "recurrent_units": 4},
        {"recurrent_units": 4, "split_streams": True},
        {"split_streams": True, "noisy": 0.5},
        {"hidden_units": ()},
        {"precision": "bfloat16"},
    ],
    ids=str,
)
def test_sharded_outputs_equal_unsharded_ones(monkeypatch, settings, is_masked):
    monkeypatch.setattr(shards, "_MIN_SHARD_VALUES", 1)
    spec, rng = (
        make_spec((4, 8, 8), "uint8", "image", is_masked=is_masked),
        np.random.default_rng(0),
    )
    network = make_network(spec, conv_layers=("4x3s1",), **settings)
    inputs, memory = {"observation": tf.constant(rng.random((6, 8, 8, 4), np.float32))}, {}
    if "recurrent_units" in settings:
        memory[RECURRENT_STATE] = tf.constant(rng.random((6, 4 + 3), np.float32))
        memory[RECURRENT_CONTROLS] = tf.ones((2, 3, 2))
    actual = network.apply_to_shards(shards.split_into_shards(inputs, 1), memory, training=False)
    expected = network(inputs | memory, training=False)
    assert actual.keys() == expected.keys()
    for name in expected:
        assert_allclose(np.float32(actual[name]), np.float32(expected[name]), atol=1e-2)


@pytest.mark.thorough
def test_thread_count_does_not_affect_default_atari_weights(tmp_path):
    flags = format_flags({"train_steps": 320, "replay_start_size": 160, "eval_steps": 0})
    command = ["-m", "tfdqn.main", *flags, f"--ckpt_dir={tmp_path}", "--json"]
    results = [run_python(*command, f"--threads={n}", f"--tag={n}").json for n in (1, 2, 8)]
    assert results[0]["updates"] > 0
    assert len({result["weights_sha256"] for result in results}) == 1
