"""Schedules, intervals and random generators, as pure functions of counters and seeds."""

import dataclasses
import zlib
from typing import NamedTuple

import numpy as np


@dataclasses.dataclass(frozen=True)
class LinearSchedule:
    """Equals `start` for `delay` steps, moves to `end` over `duration` steps, then equals `end`."""

    start: float
    end: float
    duration: int
    delay: int = 0

    def __call__(self, step: int) -> float:
        if step >= self.delay + self.duration:
            return self.end
        if step <= self.delay:
            return self.start
        return self.start + (self.end - self.start) * (step - self.delay) / self.duration


class Counts(NamedTuple):
    """A position in a run."""

    steps: int = 0
    episodes: int = 0


@dataclasses.dataclass(frozen=True)
class Interval:
    """A period or a limit: in episodes if `episodes` is above 0, otherwise in steps."""

    steps: int
    episodes: int = 0

    def count_crossed(self, before: Counts, after: Counts) -> int:
        """Returns how many periods end in (before, after]."""
        if self.episodes:
            return count_intervals_crossed(self.episodes, before.episodes, after.episodes)
        return count_intervals_crossed(self.steps, before.steps, after.steps)

    def has_elapsed(self, counts: Counts) -> bool:
        return self.count_crossed(Counts(), counts) > 0


def count_intervals_crossed(period: int, before: int, after: int) -> int:
    """Returns how many multiples of `period` lie in (before, after]. A period of 0 is off."""
    return after // period - before // period if period else 0


def make_rng(seed: int, purpose: str, *indices: int) -> np.random.Generator:
    """Returns an independent generator. `purpose` is hashed into it, so it is stored data."""
    key = (zlib.crc32(purpose.encode()), *indices)
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=key))
