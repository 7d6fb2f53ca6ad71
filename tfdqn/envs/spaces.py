"""Infers the encoding of an observation space, as JSON that `observations.py` applies.

An encoding is a tree of nodes with a "kind": vector, one_hot, text, image and grid are leaves;
"joined" concatenates vectors, "select" takes one key, and "entries" names several arrays.
"""

import math
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from tfdqn.common.errors import TfdqnError
from tfdqn.common.specs import OBSERVATION
from tfdqn.envs.observations import Encoding

_MIN_SPATIAL_SIZE = 5  # A shorter side is too small for convolutions.
_MAX_GRID_SIZE = 20
_MIN_PICTURE_SIZE = 36
_MAX_UNRESIZED_SIZE = 128
_MAX_ASPECT_RATIO = 4  # A longer, narrower array is a table with one row per time step.
_MAX_SYMBOLS = 256
_MAX_CATEGORIES = 16
_TEXT_FEATURES = 128


def infer_encoding(
    space: spaces.Space[Any], sample: Any, observation_type: str, keys: Sequence[str] = ()
) -> Encoding:
    """Returns the encoding of `space`.

    Args:
        space: The declared observation space.
        sample: A real observation, whose dtype may be wider than the declared one.
        observation_type: "auto", "image" or "vector".
        keys: The keys to keep of a Dict space; all if empty.
    """
    if keys:
        available = list(space.keys()) if isinstance(space, spaces.Dict) else []
        if not set(keys) <= set(available):
            raise TfdqnError(
                f"--observation_keys={','.join(keys)} must name keys of a Dict observation. "
                f"The available keys are: {', '.join(map(str, available)) or 'none'}."
            )
        space = spaces.Dict({key: space[key] for key in available if key in keys})  # type: ignore[index]
    images: dict[str, Encoding] = {}
    vector = _split_space(space, sample, observation_type, (), images)
    if observation_type == "image" and not images:
        raise TfdqnError(f"--observation_type=image needs a Box of 2 to 4 dimensions, not {space}.")
    entries = images | ({OBSERVATION: vector} if vector else {})
    if not entries:
        raise TfdqnError(f"The observation space {space} is empty.")
    if len(entries) == 1:
        return next(iter(entries.values()))
    return {"kind": "entries", "entries": entries}


def is_compatible(encoding: Encoding, space: spaces.Space[Any]) -> bool:
    """Returns whether a stored encoding applies to the observations of `space`."""
    children = dict(_iterate_children(space))
    match encoding["kind"]:
        case "entries":
            return all(is_compatible(entry, space) for entry in encoding["entries"].values())
        case "joined" | "select":
            return all(
                key in children and is_compatible(part, children[key])
                for key, part in zip(encoding["keys"], encoding["parts"], strict=True)
            )
        case "image" | "grid":
            return list(space.shape or ()) == encoding["shape"]
        case _:
            current = None if children else _describe_flat_leaf(space, None)
            return current is not None and current | {"dtype": ""} == encoding | {"dtype": ""}


def _split_space(
    space: spaces.Space[Any],
    sample: Any,
    observation_type: str,
    path: tuple[Any, ...],
    images: dict[str, Encoding],
) -> Encoding | None:
    """Adds the space's images and grids to `images`, and returns the encoding of the rest."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        parts = {
            key: _split_space(child, _get_item(sample, key), observation_type, (*path, key), images)
            for key, child in _iterate_children(space)
        }
        keys = [key for key, part in parts.items() if part]
        return {"kind": "joined", "keys": keys, "parts": [parts[k] for k in keys]} if keys else None
    image = _describe_image(space, observation_type)
    if image is None:
        return _describe_flat_leaf(space, sample)
    for key in reversed(path):
        image = {"kind": "select", "keys": [key], "parts": [image]}
    name = re.sub(r"[^a-z0-9]", "_", "_".join([OBSERVATION, *map(str, path)]).lower())
    images[f"{name}_{len(images)}" if name in images else name] = image
    return None


def _describe_flat_leaf(space: spaces.Space[Any], sample: Any) -> Encoding:
    if isinstance(space, spaces.Box | spaces.MultiBinary):
        dtypes = [space.dtype, _get_dtype(sample)]
        # float32 has 24 significant bits, too few for a value such as a timestamp.
        needs_float64 = not all(np.can_cast(dtype, np.float32) for dtype in dtypes)
        if isinstance(space, spaces.MultiBinary) or _count_symbols(space) <= _MAX_SYMBOLS:
            needs_float64 = False
        extra = {"dtype": "float64"} if needs_float64 else {}
        return {"kind": "vector", "size": math.prod(space.shape), **extra}
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        sizes = space.n if isinstance(space, spaces.Discrete) else space.nvec
        starts = np.ravel(space.start).tolist()
        return {"kind": "one_hot", "sizes": np.ravel(sizes).tolist(), "starts": starts}
    if space.dtype is not None and space.dtype.kind == "U":  # Text, and MiniGrid's MissionSpace.
        return {"kind": "text", "size": _TEXT_FEATURES}
    raise TfdqnError(
        f"Observations of type {type(space).__name__} are not supported. Use Box, Discrete, "
        "MultiDiscrete, MultiBinary, Text, or a Tuple or Dict of those."
    )


def _describe_image(space: spaces.Space[Any], observation_type: str) -> Encoding | None:
    """Returns the encoding of an image or a grid, or None for anything else."""
    if not isinstance(space, spaces.Box | spaces.MultiBinary) or not 2 <= len(space.shape) <= 4:
        return None
    shape = list(space.shape)
    frame_shape = shape[-3:]
    channels_last = len(shape) > 2 and _is_channels_last(*frame_shape)
    short_side, long_side = sorted(frame_shape[:2] if channels_last else shape[-2:])
    low, high = (space.low, space.high) if isinstance(space, spaces.Box) else (0, 1)
    bounds = [float(np.min(low)), float(np.max(high))]
    symbol_count = _count_symbols(space)
    is_compact = short_side >= _MIN_SPATIAL_SIZE and long_side <= _MAX_ASPECT_RATIO * short_side
    is_large = short_side >= _MIN_PICTURE_SIZE
    # Bounds that vary by row or column mean that those have different units.
    has_uniform_bounds = bool(np.all(low == bounds[0]) and np.all(high == bounds[1]))
    has_pixel_bounds = has_uniform_bounds and bounds in ([0, 1], [0, 255], [-1, 1])
    if symbol_count <= _MAX_SYMBOLS:
        is_spatial = is_compact or is_large if len(shape) > 2 else is_compact and has_uniform_bounds
    elif len(shape) > 2:
        is_spatial = is_large or (is_compact and has_pixel_bounds)
    else:  # A matrix of real numbers is a table, unless it looks like a depth or gray image.
        is_spatial = is_large and short_side == long_side and has_pixel_bounds and bounds[0] == 0
    if observation_type == "vector" or not (is_spatial or observation_type == "image"):
        return None

    is_byte = symbol_count <= _MAX_SYMBOLS and bounds[0] >= 0 and bounds[1] <= 255
    channel_count = 1 if len(shape) == 2 else frame_shape[2 if channels_last else 0]
    has_picture_values = bounds == [0, 255] or (channel_count == 3 and symbol_count == math.inf)
    is_picture = is_large and is_compact and has_pixel_bounds and has_picture_values
    encoding = {
        "kind": "image",
        "shape": shape,
        "channels_last": channels_last,
        "shrink": bool(is_picture and long_side > _MAX_UNRESIZED_SIZE),
        "dtype": "uint8" if is_byte else "float32",
    }
    has_grid_values = symbol_count <= _MAX_SYMBOLS or has_pixel_bounds
    if long_side <= _MAX_GRID_SIZE and has_grid_values and observation_type == "auto":
        category_count = min(symbol_count, _MAX_CATEGORIES) if 2 < symbol_count < math.inf else 0
        encoding |= {"kind": "grid", "bounds": bounds, "category_count": int(category_count)}
    return encoding


def _is_channels_last(first: int, middle: int, last: int) -> bool:
    """Returns whether the last axis holds the channels, of which a board can have many."""
    is_square_first, is_square_last = first == middle, middle == last
    return last <= first if is_square_first == is_square_last else is_square_first


def _count_symbols(space: spaces.Box | spaces.MultiBinary) -> float:
    """Returns how many distinct values an element can take: infinity for real numbers."""
    if isinstance(space, spaces.MultiBinary):
        return 2
    assert space.dtype is not None
    if space.dtype.kind == "f":
        return math.inf
    return int(space.high.max()) - int(space.low.min()) + 1


def _iterate_children(space: spaces.Space[Any]) -> Iterator[tuple[Any, spaces.Space[Any]]]:
    if isinstance(space, spaces.Dict):
        yield from space.spaces.items()
    elif isinstance(space, spaces.Tuple):
        yield from enumerate(space.spaces)


def _get_dtype(sample: Any) -> Any:
    try:
        return np.float32 if sample is None else np.asarray(sample).dtype
    except ValueError:  # `encode_observation` reports a ragged list.
        return np.float32


def _get_item(sample: Any, key: Any) -> Any:
    try:
        return sample[key]
    except LookupError, TypeError:  # `encode_observation` reports the mismatch.
        return None
