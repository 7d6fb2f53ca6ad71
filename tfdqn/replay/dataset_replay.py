"""Replay that holds a fixed set of recorded episodes."""

import dataclasses
from collections.abc import Iterator

import numpy as np

from tfdqn.common.schedules import make_rng
from tfdqn.common.specs import IS_FIRST, RECURRENT_STATE, EnvSpec
from tfdqn.common.transitions import Arrays, Frames, State, Step, record_actions
from tfdqn.config.sections import ReplayConfig
from tfdqn.replay.buffer import FrameReplay
from tfdqn.replay.sequences import SequenceReplay

_BLOCK_VALUES = 2**20


class DatasetReplay(FrameReplay):
    """A `Replay` that is filled once, an episode at a time, and ignores new steps.

    Checkpoints hold its generator and priorities but not its frames: a resume reads the dataset
    again.

    Args:
        config: Its capacity settings and `num_envs` are not used.
        spec: The entries to store.
        frame_count: The number of steps, plus one final frame per episode.

    Attributes:
        digest: Identifies the dataset's content.
    """

    def __init__(self, config: ReplayConfig, spec: EnvSpec, frame_count: int) -> None:
        self.digest, self._frame_count = "", frame_count
        self._episode_start = self._end = 0
        super().__init__(dataclasses.replace(config, num_envs=1, replay_growth=0.0), spec)
        self._rng = make_rng(config.seed, "dataset")

    def append_frames(self, frames: Arrays) -> None:
        """Stores the next frames (N, ...) of the episode that is being loaded."""
        slots = self._end + np.arange(len(next(iter(frames.values()))))
        for name, array in frames.items():
            self._storage[name].put(slots, array)
        self._end += len(slots)

    def finish_episode(
        self, actions: np.ndarray, rewards: np.ndarray, terminal: np.ndarray
    ) -> None:
        """Stores the T steps between the T + 1 frames appended since the last call."""
        start, self._episode_start = self._episode_start, self._end
        episode = self._slots[start : self._end]
        episode["age"] = np.minimum(np.arange(len(episode)), self._config.history_length - 1)
        steps = episode[:-1]
        if self._spec.branch_sizes:
            self._branch_actions[start : self._end - 1] = actions
        steps["action"] = 0 if self._spec.branch_sizes else actions
        steps["reward"] = rewards
        steps["terminal"] = steps["last"] = terminal
        steps["last"][-1] = True
        self._sampler.set_valid(start + np.arange(len(steps)), np.ones(len(steps), bool))
        if IS_FIRST in self._storage:
            self._storage[IS_FIRST].put(np.array([start]), np.array([True]))
            size = self._spec.entries[RECURRENT_STATE].shape[0]
            memory = {RECURRENT_STATE: np.zeros((len(steps), size), np.float32)}
            memory = record_actions(memory, actions, self._spec.num_actions)
            slots = start + 1 + np.arange(len(steps))
            self._storage[RECURRENT_STATE].put(slots, memory[RECURRENT_STATE])

    def iterate_vector_frames(self) -> Iterator[Arrays]:
        """Yields the vector entries of every frame once, in random order."""
        names = [name for name, entry in self._spec.entries.items() if entry.kind == "vector"]
        block_size = 1 + _BLOCK_VALUES // (1 + sum(self._spec.entries[n].shape[0] for n in names))
        order = make_rng(self._config.seed, "dataset statistics").permutation(self._end)
        for start in range(0, len(order), block_size):
            yield {name: self._storage[name].get(order[start:][:block_size]) for name in names}

    def begin(self, envs: np.ndarray, frames: Frames) -> None:
        pass

    def add(self, step: Step) -> None:
        pass

    def state(self) -> State:
        rng = self._rng.bit_generator.state
        return {"digest": self.digest, "rng": rng, "sampler": self._sampler.state()}

    def restore(self, state: State) -> None:
        self._rng.bit_generator.state = state["rng"]
        self._sampler.restore(state["sampler"])

    def _compute_capacity(self) -> int:
        return self._frame_count


class DatasetSequenceReplay(DatasetReplay, SequenceReplay):
    """Samples recorded sequences. Each starts its burn-in from a GRU state of zeros.

    A sequence that passes the last episode continues with the first.
    """


def make_dataset_replay(config: ReplayConfig, spec: EnvSpec, frame_count: int) -> DatasetReplay:
    """Returns an empty replay of transitions or, with `recurrent_units`, of sequences."""
    if config.recurrent_units:
        spec = spec.add_recurrent_entries(config.recurrent_units)
        return DatasetSequenceReplay(config, spec, frame_count)
    return DatasetReplay(config, spec, frame_count)
