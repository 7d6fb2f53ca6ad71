"""Inference of the observation encoding."""

import json

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.spaces import Box

from tfdqn import TfdqnError
from tfdqn.envs.observations import encode_observation, get_entry_specs
from tfdqn.envs.spaces import infer_encoding, is_compatible


def make_byte_box(*shape, high=255):
    return Box(0, high, shape, np.uint8)


def get_layouts(space, observation_type="auto", keys=()):
    """Returns (kind, shape, dtype) by entry, after checking that an encoded frame matches."""
    sample = space.sample()
    encoding = json.loads(json.dumps(infer_encoding(space, sample, observation_type, keys)))
    entries, frame = get_entry_specs(encoding), encode_observation(encoding, sample)
    assert is_compatible(encoding, space)
    for name, entry in entries.items():
        assert (frame[name].shape, frame[name].dtype) == (entry.shape, entry.dtype)
    return {name: (entry.kind, entry.shape, entry.dtype) for name, entry in entries.items()}


@pytest.mark.parametrize(
    ("space", "shape", "dtype"),
    [
        (make_byte_box(40, 50, 3), (3, 40, 50), "uint8"),
        (make_byte_box(3, 40, 50), (3, 40, 50), "uint8"),
        (make_byte_box(64, 64), (1, 64, 64), "uint8"),
        (make_byte_box(400, 600, 3), (3, 84, 84), "uint8"),
        (make_byte_box(4, 96, 96, 3), (12, 96, 96), "uint8"),
        (Box(0, 255, (64, 64, 3), np.int64), (3, 64, 64), "uint8"),
        (Box(0, 1, (64, 64)), (1, 64, 64), "float32"),
        (Box(0, 1, (200, 200, 3)), (3, 84, 84), "float32"),
        # Symbolic maps, feature volumes and long strips are not resampled.
        (make_byte_box(200, 200, high=9), (1, 200, 200), "uint8"),
        (Box(-np.inf, np.inf, (200, 40, 5)), (5, 200, 40), "float32"),
        (make_byte_box(1000, 40, 1), (1, 1000, 40), "uint8"),
    ],
)
def test_image_layout(space, shape, dtype):
    assert get_layouts(space) == {"observation": ("image", shape, dtype)}


@pytest.mark.parametrize(
    ("space", "shape"),
    [
        (make_byte_box(7, 7, 3), (3, 7, 7)),
        (Box(0, 1, (10, 10, 4), bool), (4, 10, 10)),
        (Box(0, 1, (10, 10, 10), bool), (10, 10, 10)),
        (Box(-1, 1, (6, 7), np.int8), (1, 6, 7)),
        (spaces.MultiBinary((6, 7, 2)), (2, 6, 7)),
        # Boards with more planes than rows.
        (Box(0, 1, (8, 8, 12), bool), (12, 8, 8)),
        (Box(0, 1, (8, 8, 111), bool), (111, 8, 8)),
        (Box(0, 1, (17, 9, 9)), (17, 9, 9)),
    ],
)
def test_grid_layout(space, shape):
    assert get_layouts(space)["observation"][:2] == ("grid", shape)


@pytest.mark.parametrize(
    ("space", "size", "dtype"),
    [
        (Box(0, 1, ()), 1, "float32"),
        (Box(0, 1, (2, 3)), 6, "float32"),
        (Box(-np.inf, np.inf, (10, 5)), 50, "float32"),
        (Box(-np.inf, np.inf, (5, 5)), 25, "float32"),
        (Box(-1, 1, (200, 5)), 1000, "float32"),
        (Box(-1, 1, (50, 50)), 2500, "float32"),
        (Box(-np.inf, np.inf, (4, 10, 5)), 200, "float32"),
        (make_byte_box(200, 5), 1000, "float32"),
        (Box(0, np.tile([1, 6, 23, 100, 255], (10, 1)), dtype=np.uint8), 50, "float32"),
        (Box(0, 10**9, (10, 5), np.int64), 50, "float64"),
        (Box(0, 1, (10, 10), np.float64), 100, "float64"),
        (spaces.Discrete(4, start=-1), 4, "float32"),
        (spaces.MultiDiscrete([2, 3]), 5, "float32"),
        (spaces.Text(9), 128, "float32"),
    ],
)
def test_vector_layout(space, size, dtype):
    assert get_layouts(space) == {"observation": ("vector", (size,), dtype)}


def test_observation_type_overrides_the_inference():
    assert get_layouts(make_byte_box(8, 8, 3), "vector")["observation"][:2] == ("vector", (192,))
    assert get_layouts(Box(-1, 1, (200, 5)), "image")["observation"][:2] == ("image", (1, 200, 5))
    with pytest.raises(TfdqnError, match="--observation_type=image needs"):
        get_layouts(Box(-1, 1, (5,)), "image")


MIXED_SPACE = spaces.Dict(
    camera=make_byte_box(64, 64, 3), speed=Box(0, 1, (2,)), goal=spaces.Text(5)
)


def test_nested_images_get_their_own_entries():
    assert get_layouts(spaces.Tuple((MIXED_SPACE, make_byte_box(7, 7, 3)))) == {
        "observation_0_camera": ("image", (3, 64, 64), "uint8"),
        "observation_1": ("grid", (3, 7, 7), "uint8"),
        "observation": ("vector", (130,), "float32"),
    }


def test_keys_that_normalize_to_one_name_stay_separate():
    assert len(get_layouts(spaces.Dict({key: make_byte_box(8, 8) for key in ("A b", "a-b")}))) == 2


def test_observation_keys_select_entries():
    assert get_layouts(MIXED_SPACE, keys=["camera"]) == {
        "observation": ("image", (3, 64, 64), "uint8")
    }
    assert get_layouts(MIXED_SPACE, keys=["speed"]) == {"observation": ("vector", (2,), "float32")}
    with pytest.raises(TfdqnError, match="available keys are: camera, "):
        get_layouts(MIXED_SPACE, keys=["image"])


def test_unsupported_space_is_rejected():
    with pytest.raises(TfdqnError, match="Sequence are not supported"):
        get_layouts(spaces.Sequence(spaces.Discrete(2)))
