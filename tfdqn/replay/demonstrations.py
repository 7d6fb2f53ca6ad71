"""Replay that mixes recorded demonstrations into the batches of an online run."""

from typing import Any

import numpy as np

from tfdqn.common.transitions import Batch, Frames, SequenceBatch, State, Step
from tfdqn.config.sections import DatasetConfig
from tfdqn.replay.buffer import Replay


class DemonstrationReplay:
    """A `Replay` whose batches start with the rows of `dataset` and end with those of `online`.

    Each of the two keeps its own priorities, and demonstrations are never evicted.
    """

    def __init__(self, config: DatasetConfig, dataset: Replay, online: Replay) -> None:
        self._dataset, self._online = dataset, online
        self._batch_size, self._dataset_batch_size = config.batch_size, config.dataset_batch_size

    def begin(self, envs: np.ndarray, frames: Frames) -> None:
        self._online.begin(envs, frames)

    def add(self, step: Step) -> None:
        self._online.add(step)

    def sample(self, updates: int, step: int) -> Batch | SequenceBatch:
        recorded, online = self._dataset.sample(updates, step), self._online.sample(updates, step)
        return type(recorded)(*map(_concatenate_rows, recorded, online, strict=True))

    def update_priorities(self, keys: np.ndarray, errors: np.ndarray) -> None:
        is_recorded = np.arange(len(keys)) % self._batch_size < self._dataset_batch_size
        errors = errors.reshape(len(keys), -1)  # A sequence has an error for each transition.
        self._dataset.update_priorities(keys[is_recorded], errors[is_recorded].ravel())
        self._online.update_priorities(keys[~is_recorded], errors[~is_recorded].ravel())

    def state(self) -> State:
        return self._dataset.state() | {"online": self._online.state()}

    def restore(self, state: State) -> None:
        self._dataset.restore(state)
        self._online.restore(state["online"])


def _concatenate_rows(first: Any, second: Any) -> Any:
    """Joins arrays shaped (updates, rows, ...), or mappings of them, along the rows."""
    if isinstance(first, dict):
        return {name: _concatenate_rows(first[name], second[name]) for name in first}
    return np.concatenate([first, second], axis=1, dtype=first.dtype, casting="unsafe")
