"""A naive replay that stores whole states, and generates random steps to compare with."""

import dataclasses

import numpy as np
from hypothesis import strategies as st

from tfdqn.common.specs import ACTION_MASK, OBSERVATION, ArraySpec, EnvSpec
from tfdqn.common.transitions import Step, to_frames
from tfdqn.config.sections import ReplayConfig

# How a step ends. The first three occupy one slot; the others may add a slot without an action.
ENDINGS = ["none", "life_lost", "terminated", "truncated", "truncated_and_life_lost", "restarted"]
SINGLE_ENTRY_SPEC = EnvSpec({OBSERVATION: ArraySpec((1, 1, 2), "float32", "image")}, {}, (), ())
MULTI_ENTRY_SPEC = dataclasses.replace(
    SINGLE_ENTRY_SPEC,
    entries={
        OBSERVATION: ArraySpec((2,), "float64", "vector"),
        "observation_camera": ArraySpec((2, 1, 3), "uint8", "image"),
        ACTION_MASK: ArraySpec((5,), "bool", "auxiliary"),
    },
)
BRANCHING_SPEC = dataclasses.replace(MULTI_ENTRY_SPEC, branch_sizes=(2, 3))
SPECS = st.sampled_from([SINGLE_ENTRY_SPEC, MULTI_ENTRY_SPEC, BRANCHING_SPEC])


def make_config_strategy(**overrides):
    """Returns a strategy of small `ReplayConfig`s, with both samplers and both storages."""
    strategies = {
        "num_envs": st.integers(1, 3),
        "history_length": st.integers(1, 4),
        "history_fill": st.sampled_from(["first", "zeros"]),
        "n_step": st.integers(1, 5),
        "replay_size": st.integers(6, 40),
        "replay_growth": st.sampled_from([0.0, 0.3, 1.0]),
        "priority_exponent": st.sampled_from([0.0, 0.6]),
        "compress_replay": st.booleans(),
        "discount": st.just(0.9),
        "batch_size": st.just(8),
    }
    return st.builds(ReplayConfig, **strategies | overrides)


@dataclasses.dataclass
class Record:
    """A whole state, and the step taken from it if there was one."""

    state: dict
    action: np.ndarray | None = None
    reward: float = 0.0
    terminal: bool = False
    ends_window: bool = False


class ReferenceReplay:
    """Feeds random steps to `replay`, and keeps each environment's `Record`s in a list.

    Each action is a serial number, so that it identifies its transition.
    """

    def __init__(self, replay_type, config, spec, seed=0):
        self.config, self.spec, self.rng = config, spec, np.random.default_rng(seed)
        self.replay = replay_type(config, spec)
        self.records = [[] for _ in range(config.num_envs)]
        self.locations = []  # (environment index, record index), by action.
        self._episodes = [[] for _ in range(config.num_envs)]
        for env_index in range(config.num_envs):
            self._append_frame(env_index)
        self._begin(range(config.num_envs))

    def add_random_step(self, ending_probability=0.5, endings=ENDINGS):
        """Steps every environment, with an ending other than "none" at the given probability."""
        env_indices = range(self.config.num_envs)
        taken, last_frames, restarted = [], {}, []
        for env_index in env_indices:
            has_ending = self.rng.random() < ending_probability
            ending = self.rng.choice(endings[1:]) if has_ending else "none"
            record, serial = self.records[env_index][-1], len(self.locations)
            record.action = np.array([serial, serial + 1] if self.spec.branch_sizes else serial)
            record.reward, record.ends_window = self.rng.normal(), has_ending
            record.terminal = "life_lost" in ending or ending == "terminated"
            taken.append(record)
            self.locations.append((env_index, len(self.records[env_index]) - 1))
            frame = self._append_frame(env_index)
            if ending.startswith(("terminated", "truncated")):
                last_frames[env_index] = to_frames(frame)
                if record.terminal:  # Nothing bootstraps from it, so it is not stored.
                    self.records[env_index].pop()
                self._start_episode(env_index)
            elif ending == "restarted":
                restarted.append(env_index)
        columns = zip(*((r.action, r.reward, r.terminal) for r in taken), strict=True)
        frames = self._stack_newest(env_indices)
        self.replay.add(Step(*map(np.array, columns), frames, {}, last_frames))
        if restarted:
            for env_index in restarted:
                self._start_episode(env_index)
            self._begin(restarted)

    def compute_return(self, env_index, start):
        """Returns the n-step reward, discount and length from the record at index `start`."""
        total, discount = 0.0, 1.0
        for length in range(1, self.config.n_step + 1):
            record = self.records[env_index][start + length - 1]
            total += discount * record.reward
            discount *= self.config.discount * (not record.terminal)
            if record.ends_window:
                break
        return total, discount, length

    def _begin(self, env_indices):
        self.replay.begin(np.array(env_indices), self._stack_newest(env_indices))

    def _start_episode(self, env_index):
        self._episodes[env_index] = []
        self._append_frame(env_index)

    def _append_frame(self, env_index):
        frame = {name: self._sample_array(entry) for name, entry in self.spec.entries.items()}
        episode, length = self._episodes[env_index], self.config.history_length
        episode.append(frame)
        state = dict(frame)
        for name in self.spec.inputs:
            padding = episode[0][name] * (self.config.history_fill == "first")
            history = [padding] * length + [item[name] for item in episode[-length:]]
            state[name] = np.concatenate(history[-length:])
        self.records[env_index].append(Record(state))
        return frame

    def _sample_array(self, entry):
        values = np.asarray(255 * self.rng.random(entry.shape))
        return np.asarray(values > 127 if entry.dtype == "bool" else values, entry.dtype)

    def _stack_newest(self, env_indices):
        frames = [self._episodes[index][-1] for index in env_indices]
        return to_frames({name: np.array([f[name] for f in frames]) for name in self.spec.entries})


def is_same_state(arrays, index, expected):
    """Returns whether `arrays` at `index` equal the `expected` state, in values and dtypes."""
    return all(
        x.dtype == expected[name].dtype and x[index].tobytes() == expected[name].tobytes()
        for name, x in arrays.items()
    )
