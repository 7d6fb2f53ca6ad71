"""Encodes observations as frames. An encoding is JSON, so a stored policy needs no environment."""

import itertools
import re
import reprlib
import zlib
from typing import Any

import cv2
import numpy as np
import xxhash

from tfdqn.common.specs import OBSERVATION, ArraySpec
from tfdqn.common.transitions import Arrays

FRAME_SIZE = 84
_MIN_TEXT_HASHES = 4
type Encoding = dict[str, Any]  # See spaces.py.


def resize_frame(image: np.ndarray) -> np.ndarray:
    """Resizes an image (height, width) to 84x84 by area interpolation."""
    return cv2.resize(image, (FRAME_SIZE, FRAME_SIZE), interpolation=cv2.INTER_AREA)


def encode_observation(encoding: Encoding, observation: Any) -> Arrays:
    """Returns a frame of new arrays.

    Raises:
        ValueError: The observation does not match the encoding, or is not finite.
    """
    if encoding["kind"] == "entries":
        return {name: _encode(part, observation) for name, part in encoding["entries"].items()}
    return {OBSERVATION: _encode(encoding, observation)}


def get_entry_specs(encoding: Encoding) -> dict[str, ArraySpec]:
    """Returns the specs of the arrays that `encode_observation` returns."""
    entries = encoding["entries"] if encoding["kind"] == "entries" else {OBSERVATION: encoding}
    return {name: _get_entry_spec(part) for name, part in entries.items()}


def _get_entry_spec(encoding: Encoding) -> ArraySpec:
    match encoding["kind"]:
        case "image" | "grid":
            shape = _encode_image(encoding, np.zeros(encoding["shape"], encoding["dtype"])).shape
            bounds, category_count = encoding.get("bounds", ()), encoding.get("category_count", 0)
            return ArraySpec(
                shape, encoding["dtype"], encoding["kind"], tuple(bounds), category_count
            )
        case "select":
            return _get_entry_spec(encoding["parts"][0])
        case "joined":
            parts = [_get_entry_spec(part) for part in encoding["parts"]]
            dtype = np.result_type(*(part.dtype for part in parts)).name
            return ArraySpec((sum(part.shape[0] for part in parts),), dtype, "vector")
        case "one_hot":
            return ArraySpec((sum(encoding["sizes"]),), "float32", "vector")
        case _:
            return ArraySpec((encoding["size"],), encoding.get("dtype", "float32"), "vector")


def _encode(encoding: Encoding, observation: Any) -> np.ndarray:
    match encoding["kind"]:
        case "vector":
            vector = _convert_array(observation, encoding.get("dtype", "float32"))
            if vector.size != encoding["size"]:
                raise ValueError(f"expected {encoding['size']} values, got shape {vector.shape}")
            return vector.ravel()
        case "one_hot":
            return _encode_one_hot(encoding["sizes"], encoding["starts"], observation)
        case "joined" | "select":
            parts = zip(encoding["keys"], encoding["parts"], strict=True)
            return np.concatenate([_encode(part, _get_item(observation, k)) for k, part in parts])
        case "text":
            return _encode_text(encoding["size"], observation)
        case "atari":
            return _encode_atari_screen(np.asarray(observation))
        case _:
            return _encode_image(encoding, observation)


def _get_item(observation: Any, key: Any) -> Any:
    try:
        return observation[key]
    except LookupError, TypeError:
        raise ValueError(f"expected the key {key!r}, got {reprlib.repr(observation)}") from None


def _convert_array(observation: Any, dtype: str) -> np.ndarray:
    """Returns a copy in `dtype`. A conversion to uint8 must not change any value."""
    source = np.asarray(observation)
    if source.dtype.kind not in "biuf":
        raise ValueError(f"expected an array of numbers, got {reprlib.repr(observation)}")
    if source.dtype == dtype:
        array = source.copy()
    else:
        with np.errstate(invalid="ignore", over="ignore"):
            array = source.astype(dtype)
    if dtype != "uint8":
        if not np.isfinite(array).all():
            raise ValueError(f"expected finite {dtype} values, got NaN or infinity")
    elif source.dtype != dtype and not np.array_equal(array, source):
        raise ValueError(
            f"expected uint8 values, got {source.dtype} values from {source.min():g} to "
            f"{source.max():g}"
        )
    return array


def _encode_one_hot(sizes: list[int], starts: list[int], observation: Any) -> np.ndarray:
    values = np.ravel(observation).tolist()
    if len(values) != len(sizes):
        raise ValueError(f"expected {len(sizes)} integers, got {reprlib.repr(observation)}")
    frame, offset = np.zeros(sum(sizes), np.float32), 0
    for size, start, value in zip(sizes, starts, values, strict=True):
        if value not in range(start, start + size):
            raise ValueError(f"expected an integer from {start} to {start + size - 1}, got {value}")
        frame[offset + int(value) - start] = 1
        offset += size
    return frame


def _encode_text(size: int, text: Any) -> np.ndarray:
    """Hashes words, and pairs of adjacent words for their order, into binary features."""
    if not isinstance(text, str):
        raise ValueError(f"expected a string, got {reprlib.repr(text)}")
    words = re.findall(r"\w+|\S", text)
    terms = [*words, *map(" ".join, itertools.pairwise(words))]
    frame = np.zeros(size, np.float32)
    frame[[zlib.crc32(term.encode()) % size for term in terms]] = 1
    # A short text gets extra features from an independent hash, or single words would collide.
    digest = xxhash.xxh3_64_digest(text.encode())
    frame[[byte % size for byte in digest[len(terms) : _MIN_TEXT_HASHES]]] = 1
    return frame


def _encode_image(encoding: Encoding, observation: Any) -> np.ndarray:
    """Returns (channels, height, width). The frames of a 4-D stack become channels."""
    image = _convert_array(observation, encoding["dtype"])
    if list(image.shape) != encoding["shape"]:
        raise ValueError(f"expected shape {tuple(encoding['shape'])}, got {image.shape}")
    if encoding["channels_last"]:
        image = np.moveaxis(image, -1, -3)
    image = image.reshape(-1, *image.shape[-2:])
    if encoding["shrink"]:
        image = np.stack([resize_frame(channel) for channel in image])
    return np.ascontiguousarray(image)


def _encode_atari_screen(screen: np.ndarray) -> np.ndarray:
    """Accepts an RGB or gray screen of any size."""
    if screen.dtype != np.uint8 or screen.shape[2:] not in ((), (1,), (3,)) or screen.ndim < 2:
        raise ValueError(f"expected a uint8 screen, got {screen.dtype} shaped {screen.shape}")
    if screen.shape[2:] == (3,):
        screen = cv2.cvtColor(screen, cv2.COLOR_RGB2GRAY)
    return resize_frame(screen)[None]
