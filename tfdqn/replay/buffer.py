"""Replay that stores each frame once, and assembles states and n-step returns when sampled."""

import math
from typing import Protocol

import numpy as np

from tfdqn.common.arrays import grow_array
from tfdqn.common.schedules import make_rng
from tfdqn.common.specs import ArraySpec, EnvSpec
from tfdqn.common.transitions import (
    Arrays,
    Batch,
    Frames,
    SequenceBatch,
    State,
    Stateful,
    Step,
    to_arrays,
    to_frames,
)
from tfdqn.config.resolution import compute_replay_capacity
from tfdqn.config.sections import ReplayConfig
from tfdqn.replay.samplers import make_sampler
from tfdqn.replay.storage import ArrayStorage, CompressedStorage

_NO_ACTION = -1
_SLOT_DTYPE = np.dtype(
    [
        ("action", np.int32),  # The action taken in this slot's state; 0 if the head branches.
        ("reward", np.float32),  # The reward for that action.
        ("terminal", bool),  # No bootstrapping after that action.
        ("last", bool),  # An n-step window ends with that action.
        ("age", np.uint8),  # How many earlier frames belong to this slot's state.
    ],
    align=True,
)


class Replay(Stateful, Protocol):
    """The interface of a replay buffer. Frames have one row per environment."""

    def begin(self, envs: np.ndarray, frames: Frames) -> None:
        """Starts an episode at each environment index in `envs`, truncating any in progress."""

    def add(self, step: Step) -> None:
        """Stores one step of every environment."""

    def sample(self, updates: int, step: int) -> Batch | SequenceBatch:
        """Returns `updates` batches, for a run that has reached `step`."""

    def update_priorities(self, keys: np.ndarray, errors: np.ndarray) -> None:
        """Receives the flattened keys of sampled batches, and an error for each transition."""


class FrameReplay:
    """A `Replay` with one ring of slots per environment, interleaved with a stride of `num_envs`.

    A slot holds a frame and the step taken from it. The final frame of a truncated episode gets a
    slot without an action, so that targets bootstrap from the true last state.
    """

    def __init__(self, config: ReplayConfig, spec: EnvSpec) -> None:
        self._config, self._spec = config, spec
        self._stride = stride = config.num_envs
        self._step_count = 0
        capacity = self._compute_capacity()
        self._capacities = np.full(stride, capacity)  # Where each environment's ring wraps.
        self._slots = np.zeros(capacity, _SLOT_DTYPE)
        self._slots["action"] = _NO_ACTION
        self._branch_actions = np.zeros((capacity, len(spec.branch_sizes)), np.int32)
        self._env_indices = np.arange(stride)
        self._newest = self._env_indices + capacity - stride  # The first frames wrap to row 0.
        self._rng = make_rng(config.seed, "replay")
        self._sampler = make_sampler(config, capacity)
        self._storage = {
            name: self._make_storage(capacity, entry) for name, entry in spec.entries.items()
        }

    def begin(self, envs: np.ndarray, frames: Frames) -> None:
        self._slots["last"][self._advance(self._newest[envs], -1)] = True
        self._push(envs, to_arrays(frames), ages=0)

    def add(self, step: Step) -> None:
        self._step_count += self._stride
        newest = self._newest
        if self._spec.branch_sizes:
            self._branch_actions[newest] = step.a_tm1
        self._slots["action"][newest] = 0 if self._spec.branch_sizes else step.a_tm1
        self._slots["reward"][newest] = step.r_t
        self._slots["terminal"][newest] = self._slots["last"][newest] = step.terminal
        ages = np.minimum(self._slots["age"][newest] + 1, self._config.history_length - 1)
        for env_index, last_frame in step.last_frames.items():
            if not step.terminal[env_index]:
                self._slots["last"][newest[env_index]] = True
                frames = {name: array[None] for name, array in to_arrays(last_frame).items()}
                self._push(np.array([env_index]), frames, ages[env_index])
            ages[env_index] = 0
        self._push(self._env_indices, to_arrays(step.frames), ages)

    def sample(self, updates: int, step: int) -> Batch | SequenceBatch:
        keys, weights = self._sampler.sample((updates, self._config.batch_size), step, self._rng)
        return self.gather(keys, weights)

    def update_priorities(self, keys: np.ndarray, errors: np.ndarray) -> None:
        self._sampler.update_priorities(keys, errors)

    def gather(self, keys: np.ndarray, weights: np.ndarray) -> Batch | SequenceBatch:
        """Returns the transitions that start at the slots `keys`."""
        a_tm1, r_t, discount_t, distance = self._gather_returns(keys)
        s_tm1, s_t = self._gather_states(keys), self._gather_states(self._advance(keys, distance))
        return Batch(to_frames(s_tm1), a_tm1, r_t, discount_t, to_frames(s_t), weights, keys)

    def state(self) -> State:
        return {
            "slots": self._slots.view(np.uint8),
            "branch_actions": self._branch_actions if self._spec.branch_sizes else None,
            "newest": self._newest,
            "capacities": self._capacities,
            "step_count": self._step_count,
            "rng": self._rng.bit_generator.state,
            "storage": {name: storage.state() for name, storage in self._storage.items()},
            "sampler": self._sampler.state(),
        }

    def restore(self, state: State) -> None:
        self._slots = state["slots"].view(_SLOT_DTYPE)
        if self._spec.branch_sizes:
            self._branch_actions = state["branch_actions"]
        self._newest, self._capacities = state["newest"], state["capacities"]
        self._step_count = state["step_count"]
        self._rng.bit_generator.state = state["rng"]
        for name, storage in self._storage.items():
            storage.restore(state["storage"][name])
        self._sampler.restore(state["sampler"])

    def _gather_returns(self, slots: np.ndarray) -> tuple[np.ndarray, ...]:
        """Returns the action, n-step reward, discount and steps to the bootstrap state."""
        gamma, offsets = self._config.discount, np.arange(self._config.n_step)
        window = self._slots.take(self._advance(slots[..., None], offsets))
        is_inside = window["last"].cumsum(axis=-1) == window["last"]  # No earlier step is last.
        length = is_inside.sum(axis=-1)
        terminal = (window["terminal"] & is_inside).any(axis=-1)
        has_branches = bool(self._spec.branch_sizes)
        return (
            self._branch_actions[slots] if has_branches else window["action"][..., 0].copy(),
            ((window["reward"] * is_inside) @ gamma**offsets).astype(np.float32),
            np.where(terminal, 0, gamma**length).astype(np.float32),
            length - terminal,  # A terminal state is not stored; its predecessor is a placeholder.
        )

    def _gather_states(self, slots: np.ndarray) -> Arrays:
        length = self._config.history_length
        if length == 1:
            return {name: storage.get(slots) for name, storage in self._storage.items()}
        lags, ages = np.arange(length - 1, -1, -1), self._slots["age"][slots][..., None]
        stack_slots = self._advance(slots[..., None], -np.minimum(lags, ages))
        states = {}
        for name, entry in self._spec.entries.items():
            is_stacked = entry.kind != "auxiliary"
            frames = self._storage[name].get(stack_slots if is_stacked else slots)
            if is_stacked and self._config.history_fill == "zeros":
                frames[lags > ages] = 0
            states[name] = frames.reshape(*slots.shape, *entry.state_shape(length))
        return states

    def _advance(self, slots: np.ndarray, steps: np.ndarray | int) -> np.ndarray:
        """Returns the slots that are `steps` later in the same environments' rings."""
        can_grow = self._config.replay_growth
        capacity = self._capacities[slots % self._stride] if can_grow else len(self._slots)
        return (slots + steps * self._stride) % capacity

    def _push(self, envs: np.ndarray, frames: Arrays, ages: np.ndarray | int) -> None:
        """Overwrites the oldest slot of each of `envs` with a new frame."""
        if self._config.replay_growth:
            self._grow_rings(envs[self._newest[envs] + self._stride >= self._capacities[envs]])
        self._newest[envs] = slots = self._advance(self._newest[envs], 1)
        for name, storage in self._storage.items():
            storage.put(slots, frames[name])
        self._slots["action"][slots] = _NO_ACTION
        self._slots["age"][slots] = ages
        # One slot has lost the oldest frame of its state; another has completed its window.
        expired = self._advance(slots, self._config.history_length - 1)
        completed = self._advance(slots, -self._config.window_steps)
        has_action = self._slots["action"][completed] >= 0
        is_valid = np.concatenate([np.zeros(len(slots), bool), has_action])
        self._sampler.set_valid(np.concatenate([expired, completed]), is_valid)

    def _grow_rings(self, envs: np.ndarray) -> None:
        """Extends the rings of `envs`, which are about to wrap.

        Only at that point is a ring in chronological order, so that appending moves no slot.
        """
        if not len(envs):
            return
        self._capacities[envs] = capacity = self._compute_capacity()
        if capacity > (previous := len(self._slots)):
            self._slots = grow_array(self._slots, capacity)
            self._slots["action"][previous:] = _NO_ACTION
            self._branch_actions = grow_array(self._branch_actions, capacity)
            self._sampler.grow(capacity)
            for storage in self._storage.values():
                storage.grow(capacity)

    def _compute_capacity(self) -> int:
        """Returns the slot count, including the rows that the frame stack and the window need."""
        config = self._config
        rows = math.ceil(compute_replay_capacity(config, self._step_count) / self._stride)
        return (rows + config.history_length + config.window_steps - 1) * self._stride

    def _make_storage(self, capacity: int, entry: ArraySpec) -> ArrayStorage | CompressedStorage:
        is_compressed = self._config.is_compressed(entry)
        return (CompressedStorage if is_compressed else ArrayStorage)(capacity, entry)
