"""Storage for one entry's frames: a plain array, or LZ4 blocks."""

import itertools
from collections.abc import Iterator

import lz4.block
import numpy as np

from tfdqn.common.arrays import allocate_aligned, grow_array
from tfdqn.common.specs import ArraySpec
from tfdqn.common.transitions import State

_FRAMES_PER_CHUNK = 4096


class ArrayStorage:
    """Frames in one array, indexed by slot."""

    def __init__(self, capacity: int, spec: ArraySpec) -> None:
        self._frames = np.zeros((capacity, *spec.shape), spec.dtype)

    def put(self, slots: np.ndarray, frames: np.ndarray) -> None:
        self._frames[slots] = frames

    def get(self, slots: np.ndarray) -> np.ndarray:
        """Returns a new array shaped (*slots.shape, *frame_shape)."""
        return self._frames.take(slots, axis=0)

    def grow(self, capacity: int) -> None:
        self._frames = grow_array(self._frames, capacity)

    def state(self) -> State:
        return {"frames": self._frames}

    def restore(self, state: State) -> None:
        self._frames = state["frames"]


class CompressedStorage:
    """Frames as the LZ4 block of their XOR with the first frame stored.

    Most of a game's screen is static, so the XOR is mostly zeros. With a detailed background that
    is four to nine times smaller than LZ4 alone, and faster to decompress.
    """

    def __init__(self, capacity: int, spec: ArraySpec) -> None:
        self._spec = spec
        self._blocks = [b""] * capacity
        self._background: np.ndarray | None = None

    def put(self, slots: np.ndarray, frames: np.ndarray) -> None:
        rows = frames.reshape(len(frames), -1).view(np.uint8)
        if self._background is None:
            self._background = rows[0].copy()
        for slot, row in zip(slots.tolist(), rows ^ self._background, strict=True):
            self._blocks[slot] = lz4.block.compress(row, store_size=False)

    def get(self, slots: np.ndarray) -> np.ndarray:
        """Returns a new array shaped (*slots.shape, *frame_shape)."""
        assert self._background is not None
        blocks, size, decompress = self._blocks, self._background.size, lz4.block.decompress
        rows = allocate_aligned((slots.size, size), np.uint8)
        memory = rows.ravel().data
        for start, slot in zip(range(0, rows.size, size), slots.ravel().tolist(), strict=True):
            memory[start : start + size] = decompress(blocks[slot], size)
        rows ^= self._background
        return rows.view(self._spec.dtype).reshape(*slots.shape, *self._spec.shape)

    def grow(self, capacity: int) -> None:
        self._blocks += [b""] * (capacity - len(self._blocks))

    def state(self) -> State:
        lengths = np.fromiter(map(len, self._blocks), np.uint32, len(self._blocks))
        return {"background": self._background, "lengths": lengths, "pieces": self._join_chunks()}

    def restore(self, state: State) -> None:
        self._background, self._blocks = state["background"], []
        for chunk in state["pieces"]:
            lengths = state["lengths"][len(self._blocks) :][:_FRAMES_PER_CHUNK]
            offsets = [0, *lengths.cumsum().tolist()]
            self._blocks += [chunk[start:end] for start, end in itertools.pairwise(offsets)]

    def _join_chunks(self) -> Iterator[bytes]:
        """Yields a few thousand blocks at a time, so that a save does not double memory."""
        for start in range(0, len(self._blocks), _FRAMES_PER_CHUNK):
            yield b"".join(self._blocks[start : start + _FRAMES_PER_CHUNK])
