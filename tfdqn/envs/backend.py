"""The interface that the Atari and Gymnasium backends implement."""

import dataclasses
from typing import Any, Protocol

import numpy as np

from tfdqn.common.specs import EnvSpec
from tfdqn.common.transitions import Arrays

# The index of a network output or, with a branching head, of one output in each branch.
type Action = int | list[int]


@dataclasses.dataclass(slots=True)
class StepResult:
    """The result of one action. Wrappers modify it in place."""

    frame: Arrays
    reward: float  # Raw.
    train_reward: float
    terminated: bool
    terminal: bool  # No bootstrapping from `frame`.
    truncated: bool = False
    life_lost: bool = False
    info: dict[str, Any] = dataclasses.field(default_factory=dict)

    @property
    def done(self) -> bool:
        return self.terminated or self.truncated


class EnvBackend(Protocol):
    """A simulator whose episodes are functions of their seed and actions.

    A resume replays episodes in progress, because simulators cannot be saved in general: even
    ALE's saved states diverge on Q*bert and a few other games.
    """

    spec: EnvSpec
    time_limit: int | None  # The declared maximum episode length, in steps.
    fps: float  # Steps per second in real time.
    is_replayable: bool  # False if the environment declares itself nondeterministic.

    def reset(self, seed: int, start_index: int | None = None) -> Arrays:
        """Starts an episode and returns its first frame.

        Consecutive values of `start_index` cycle through the start conditions, if the backend can
        enumerate them. Otherwise the seed selects one.
        """

    def step(self, action: Action) -> StepResult: ...

    def render(self) -> np.ndarray:
        """Returns a uint8 RGB frame shaped (height, width, 3)."""

    def close(self) -> None: ...
