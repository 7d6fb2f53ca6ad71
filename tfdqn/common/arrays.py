"""Aligned NumPy arrays, which TensorFlow reads without a copy."""

import math

import numpy as np
from numpy.typing import DTypeLike

_ALIGNMENT_BYTES = 64  # TensorFlow's kernels require 64; NumPy guarantees only 16.


def allocate_aligned(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """Returns an uninitialized, aligned array."""
    memory = np.empty(math.prod(shape) * np.dtype(dtype).itemsize + _ALIGNMENT_BYTES, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.ctypes.data % _ALIGNMENT_BYTES)


def ensure_aligned(array: np.ndarray) -> np.ndarray:
    """Returns `array` if it is aligned, contiguous and writable, otherwise a copy that is."""
    if array.flags.carray and not array.ctypes.data % _ALIGNMENT_BYTES:
        return array
    copy = allocate_aligned(array.shape, array.dtype)
    copy[...] = array
    return copy


def grow_array(array: np.ndarray, length: int) -> np.ndarray:
    """Returns a copy of `array`, padded with zeros to `length` rows."""
    grown = np.zeros((length, *array.shape[1:]), array.dtype)
    grown[: len(array)] = array
    return grown
