"""What the reader of a dataset format provides. Readers raise ValueError for invalid data."""

import math
from collections.abc import Iterator
from typing import NamedTuple, Protocol

import numpy as np

from tfdqn.common.transitions import Arrays

_BLOCK_BYTES = 2**22


class RecordedEpisode(NamedTuple):
    """An episode of T steps, T above 0. Consume `frames` before reading the next episode."""

    frames: Iterator[Arrays]  # Blocks of the spec's entries, with T + 1 rows in total.
    actions: np.ndarray  # Output indices: (T,), or (T, branches).
    rewards: np.ndarray  # (T,): raw.
    life_lost: np.ndarray  # (T,)
    terminated: bool  # Otherwise it was truncated, and targets bootstrap from its final frame.


class DatasetReader(Protocol):
    """Reads episodes in order.

    Attributes:
        frame_count: The number of steps, plus one final frame per episode.
    """

    frame_count: int

    def iterate_episodes(self) -> Iterator[RecordedEpisode]: ...


def compute_block_size(row_bytes: int) -> int:
    """Returns how many rows to process at a time, so that memory use is bounded."""
    return math.ceil(_BLOCK_BYTES / max(1, row_bytes))
