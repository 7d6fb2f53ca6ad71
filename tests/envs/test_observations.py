"""Encoding of observations as frames."""

import itertools

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.spaces import Box
from numpy.testing import assert_array_equal

from tfdqn.envs.observations import encode_observation
from tfdqn.envs.spaces import infer_encoding


def encode(space, observation):
    encoding = infer_encoding(space, observation, "auto")
    return encode_observation(encoding, observation)["observation"]


def test_nested_vectors_flatten_as_in_gymnasium():
    inner = spaces.Tuple((spaces.Discrete(3, start=-1), spaces.MultiBinary(2)))
    space = spaces.Dict({"b": inner, "a": Box(-1, 1, (2, 2))}, seed=0)
    for observation in (space.sample() for _ in range(10)):
        assert_array_equal(encode(space, observation), spaces.flatten(space, observation))


def test_table_keeps_every_value():
    table = (space := Box(-1, 1, (200, 5))).sample()
    assert_array_equal(encode(space, table), table.ravel())


@pytest.mark.parametrize(
    ("space", "values"),
    [
        (Box(0, np.inf, (2,), np.float64), [1.8e9 + 0.25, 1.0]),
        (Box(0, np.inf, (2,), np.float32), [1.8e9 + 0.25, 1.0]),
        (Box(0, 255, (2,), np.uint8), [0.25, 0.5]),
    ],
)
def test_vector_keeps_the_precision_of_its_values(space, values):
    assert encode(space, np.array(values)).tolist() == values


def test_stacked_rgb_frames_become_channels_in_order():
    stack = (space := Box(0, 255, (4, 40, 50, 3), np.uint8)).sample()
    assert_array_equal(encode(space, stack)[3 * 2 + 1], stack[2, :, :, 1])


@pytest.mark.parametrize("space", [Box(0, 1, (3,)), Box(0, 255, (1, 40, 40), np.uint8)])
def test_frame_does_not_alias_the_observation(space):
    assert not np.shares_memory(encode(space, observation := space.sample()), observation)


@pytest.mark.parametrize("value", [200 / 255, -1, 256])
def test_lossy_conversion_to_uint8_is_rejected(value):
    space = Box(0, 255, (8, 8, 1), np.uint8)
    assert encode(space, np.full(space.shape, 200.0)).max() == 200
    with pytest.raises(ValueError, match=r"expected uint8 values, got (float|int)64"):
        encode(space, np.full(space.shape, value))


def test_different_texts_get_different_features():
    colors = ["red", "green", "blue", "purple", "yellow", "grey"]
    texts = [f"put the {a} ball on the {b} box" for a, b in itertools.permutations(colors, 2)]
    texts += ["", *colors, *"abcdefghijklmnopqrstuvwxyz", *map(str, range(20))]
    assert len({encode(spaces.Text(40), text).tobytes() for text in texts}) == len(texts)
