"""The data that passes between environments, replay and the learner.

Names carry their time step: in state `s_tm1`, action `a_tm1` earned reward `r_t` and led to state
`s_t`. A frame is one encoded observation. A state is a stack of the newest frames, concatenated
along their first axis. Both are mappings of named arrays; see `EnvSpec.entries`.
"""

import dataclasses
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np

from tfdqn.common.specs import OBSERVATION, RECURRENT_STATE

# One object's checkpoint data: JSON values and numeric arrays, nested.
type State = dict[str, Any]
type Arrays = dict[str, np.ndarray]
# What a custom replay handles: the bare array of a single-array observation, otherwise `Arrays`.
type Frames = np.ndarray | Arrays


def to_arrays(frames: Frames) -> Arrays:
    """Names the array of a single-array observation."""
    return frames if isinstance(frames, dict) else {OBSERVATION: frames}


def to_frames(arrays: Arrays) -> Frames:
    """Unwraps the array of a single-array observation."""
    return arrays[OBSERVATION] if len(arrays) == 1 else arrays


def record_actions(memory: Arrays, actions: np.ndarray, output_count: int) -> Arrays:
    """Returns `memory` with `actions`, shaped (B,) or (B, branches), as the previous actions."""
    if RECURRENT_STATE not in memory:
        return memory
    state = memory[RECURRENT_STATE].copy()
    state[:, -output_count:] = 0
    np.put_along_axis(state[:, -output_count:], actions.reshape(len(state), -1), 1, axis=1)
    return {RECURRENT_STATE: state}


@runtime_checkable
class Stateful(Protocol):
    """An object that a checkpoint saves and restores."""

    def state(self) -> State: ...

    def restore(self, state: State) -> None: ...


@dataclasses.dataclass
class Episode:
    """The statistics of one episode."""

    score: float = 0.0  # The sum of raw rewards: never clipped, shaped or split by lives.
    train_reward: float = 0.0  # The sum of the rewards that the agent learns from.
    length: int = 0
    successes: int = 0  # The number of positive rewards.
    failures: int = 0  # The number of negative rewards.
    truncated: bool = False
    info: dict[str, Any] = dataclasses.field(default_factory=dict)  # Of the final step.


class Step(NamedTuple):
    """One step of every environment. Arrays have one row per environment."""

    a_tm1: np.ndarray  # Output indices: (envs,), or (envs, branches) with a branching head.
    r_t: np.ndarray  # The training reward.
    terminal: np.ndarray  # No bootstrapping: the episode terminated, or a life was lost.
    frames: Frames  # The newest frame; after an episode's end, the next episode's first.
    episodes: dict[int, Episode]  # The episodes that ended, by environment index.
    last_frames: dict[int, Frames]  # Their final frames.


class Batch(NamedTuple):
    """Sampled transitions. Arrays are shaped (updates, batch_size, ...)."""

    s_tm1: Frames
    a_tm1: np.ndarray
    r_t: np.ndarray  # The discounted sum of the n-step window's rewards.
    discount_t: np.ndarray  # The discount to the power of the window's length; 0 if terminal.
    s_t: Frames
    weights: np.ndarray  # The importance weight of each transition's loss.
    keys: np.ndarray  # Identify the transitions in `Replay.update_priorities`.


class SequenceBatch(NamedTuple):
    """Sampled sequences of T consecutive states, of which L have a transition to learn from.

    `states` are shaped (updates, batch_size, T, ...), `keys` (updates, batch_size), and the other
    fields (updates, batch_size, L, ...), with the meaning that they have in `Batch`.
    """

    states: Arrays
    index_tm1: np.ndarray  # The index in T of each transition's first state.
    a_tm1: np.ndarray
    r_t: np.ndarray
    discount_t: np.ndarray
    index_t: np.ndarray  # The index in T of the state that it bootstraps from.
    weights: np.ndarray  # 0 at the final frame of a truncated episode, which has no action.
    keys: np.ndarray
