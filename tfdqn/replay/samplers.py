"""Samplers, which choose the replay slots to learn from."""

from typing import Protocol

import numpy as np

from tfdqn.common.arrays import grow_array
from tfdqn.common.schedules import LinearSchedule
from tfdqn.common.transitions import State, Stateful
from tfdqn.config.sections import ReplayConfig
from tfdqn.replay.sum_tree import SumTree

_MIN_ERROR = 1e-6  # Keeps the probability of a transition with zero error above 0.


class Sampler(Stateful, Protocol):
    """A distribution over the valid slots of a replay."""

    def set_valid(self, slots: np.ndarray, is_valid: np.ndarray) -> None:
        """Includes slots in sampling, or excludes them."""

    def sample(
        self, shape: tuple[int, int], step: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Returns slots and their importance weights, both shaped (updates, batch_size)."""

    def update_priorities(self, slots: np.ndarray, errors: np.ndarray) -> None: ...

    def grow(self, capacity: int) -> None:
        """Appends invalid slots, up to `capacity`."""


class UniformSampler:
    """Samples valid slots uniformly, by rejection."""

    def __init__(self, capacity: int) -> None:
        self._is_valid = np.zeros(capacity, bool)
        self._end = 0  # No slot at or above this index has been valid.

    def set_valid(self, slots: np.ndarray, is_valid: np.ndarray) -> None:
        self._is_valid[slots] = is_valid
        if self._end < len(self._is_valid):
            self._end = max(self._end, int(slots.max(where=is_valid, initial=-1)) + 1)

    def sample(
        self, shape: tuple[int, int], step: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        count = shape[0] * shape[1]
        slots = np.empty(0, np.int64)
        while len(slots) < count:
            candidates = rng.integers(self._end, size=count + count // 8 + 8)
            slots = np.concatenate([slots, candidates[self._is_valid[candidates]]])
        return slots[:count].reshape(shape), np.ones(shape, np.float32)

    def update_priorities(self, slots: np.ndarray, errors: np.ndarray) -> None:
        pass

    def grow(self, capacity: int) -> None:
        self._is_valid = grow_array(self._is_valid, capacity)

    def state(self) -> State:
        return {"open": self._is_valid, "end": self._end}

    def restore(self, state: State) -> None:
        self._is_valid, self._end = state["open"], state["end"]


class PrioritizedSampler:
    """Proportional prioritized replay (Schaul et al. 2016). An invalid slot has priority 0."""

    def __init__(self, capacity: int, exponent: float, importance: LinearSchedule) -> None:
        self._tree = SumTree(capacity)
        self._exponent = exponent
        self._importance = importance
        self._max_priority = 1.0  # The priority of new transitions, so that each is sampled soon.

    def set_valid(self, slots: np.ndarray, is_valid: np.ndarray) -> None:
        self._tree.set(slots, is_valid * self._max_priority)

    def sample(
        self, shape: tuple[int, int], step: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        # Stratified: one sample from each of batch_size equal segments of the total priority.
        fractions = (np.arange(shape[1]) + rng.random(shape)) / shape[1]
        slots = self._tree.find(fractions.ravel() * self._tree.total).reshape(shape)
        weights = self._tree.values[slots] ** -self._importance(step)
        return slots, (weights / weights.max(axis=1, keepdims=True)).astype(np.float32)

    def update_priorities(self, slots: np.ndarray, errors: np.ndarray) -> None:
        priorities = (np.abs(errors, dtype=np.float64) + _MIN_ERROR) ** self._exponent
        self._max_priority = max(self._max_priority, float(priorities.max()))
        is_valid = self._tree.values[slots] > 0  # A slot may be overwritten during its update.
        self._tree.set(slots[is_valid], priorities[is_valid])

    def grow(self, capacity: int) -> None:
        self._tree = SumTree.from_values(grow_array(self._tree.values, capacity))

    def state(self) -> State:
        return {"priorities": self._tree.values, "highest": self._max_priority}

    def restore(self, state: State) -> None:
        self._tree = SumTree.from_values(state["priorities"])
        self._max_priority = state["highest"]


def make_sampler(config: ReplayConfig, capacity: int) -> Sampler:
    """Returns the sampler that `priority_exponent` selects."""
    if not config.priority_exponent:
        return UniformSampler(capacity)
    start, duration = config.importance_exponent, config.importance_anneal_steps
    importance = LinearSchedule(start, 1.0 if duration else start, duration)
    return PrioritizedSampler(capacity, config.priority_exponent, importance)
