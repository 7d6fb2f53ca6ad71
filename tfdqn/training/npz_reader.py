"""Streams the episodes of an .npz file in the format of --trajectories."""

import math
import zipfile
from collections.abc import Iterator

import numpy as np

from tfdqn.common.specs import ACTION_MASK, ArraySpec, EnvSpec
from tfdqn.common.transitions import Arrays
from tfdqn.config.schema import ResolvedConfig
from tfdqn.evaluation.trajectories import FINAL_PREFIX, get_column_name
from tfdqn.training.dataset_interface import RecordedEpisode, compute_block_size

_RECORD_AGAIN = "record it again with this version of tfdqn"


class _ArrayStream:
    """The rows of one .npy member, read in order. It never unpickles."""

    def __init__(self, archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> None:
        self.name, self._file = member.filename.removesuffix(".npy"), archive.open(member)
        has_short_header = np.lib.format.read_magic(self._file) == (1, 0)
        formats = np.lib.format
        read = formats.read_array_header_1_0 if has_short_header else formats.read_array_header_2_0
        self.shape, self._is_fortran_order, self.dtype = read(self._file)
        if self.dtype.hasobject:
            raise ValueError(f"{self.name} holds pickled objects, which tfdqn does not load")
        self.row_bytes = math.prod(self.shape[1:]) * self.dtype.itemsize
        if self._file.tell() + math.prod(self.shape) * self.dtype.itemsize > member.file_size:
            raise ValueError(f"{self.name} is truncated")

    def read_rows(self, count: int) -> np.ndarray:
        """Returns the next `count` rows."""
        if self.dtype.kind not in "biuf":
            raise ValueError(f"{self.name} must hold numbers, not {self.dtype}")
        if self._is_fortran_order:
            raise ValueError(f"{self.name} is in Fortran order; save np.ascontiguousarray of it")
        rows = np.frombuffer(self._file.read(count * self.row_bytes), self.dtype)
        return rows.reshape(count, *self.shape[1:])


class NpzReader:
    """A `DatasetReader` that holds only actions, rewards and flags in memory.

    Args:
        archive: The open file.
        spec: The run's entries and actions, which the file must match.
        config: The run's settings.
        step_limit: The length at which the run truncates episodes.
    """

    def __init__(
        self, archive: zipfile.ZipFile, spec: EnvSpec, config: ResolvedConfig, step_limit: int
    ) -> None:
        streams = (_ArrayStream(archive, member) for member in archive.infolist())
        self._streams, self._spec = {stream.name: stream for stream in streams}, spec
        step_count = (self._get_stream("rewards").shape or (0,))[0]
        if not step_count:
            raise ValueError("it has no steps")
        self._rewards = self._read_array("rewards", (step_count,))
        branch_shape = (len(spec.branch_sizes),) if spec.branch_sizes else ()
        self._actions = self._read_array("actions", (step_count, *branch_shape))
        self._check_action_space()
        self._life_lost = np.zeros(step_count, bool)
        if "life_lost" in self._streams:
            self._life_lost = self._read_flags("life_lost")

        self._has_final_states = "terminated" in self._streams or "ended" not in self._streams
        if self._has_final_states:
            terminated = self._read_flags("terminated")
            ended = terminated | self._read_flags("truncated")
        else:
            ended = self._read_flags("ended")
        self._ends = np.union1d(np.flatnonzero(ended) + 1, step_count)
        self._lengths = np.diff(self._ends, prepend=0)
        if self._has_final_states:
            self._terminated, self._step_counts = terminated[self._ends - 1], self._lengths
        else:
            self._terminated = self._infer_terminations(ended, config, step_limit)
            # The state before a truncated episode's last step serves as its final state.
            self._step_counts = self._lengths - ~self._terminated
        self._check_state_columns(step_count)
        self.frame_count = int(self._step_counts.sum() + np.count_nonzero(self._step_counts))

    def iterate_episodes(self) -> Iterator[RecordedEpisode]:
        for end, length, step_count, terminated in zip(
            self._ends, self._lengths, self._step_counts, self._terminated, strict=True
        ):
            frames = self._iterate_frames(int(length), bool(terminated))
            if not step_count:
                list(frames)
                continue
            rows = slice(end - length, end - length + step_count)
            steps = (self._actions[rows], self._rewards[rows], self._life_lost[rows])
            yield RecordedEpisode(frames, *steps, bool(terminated))

    def _iterate_frames(self, length: int, terminated: bool) -> Iterator[Arrays]:
        entries = self._spec.entries
        row_bytes = sum(self._streams[get_column_name(name)].row_bytes for name in entries)
        block_size = compute_block_size(row_bytes)
        blocks = [("", min(block_size, length - start)) for start in range(0, length, block_size)]
        previous: Arrays = {}
        for prefix, count in blocks + [(FINAL_PREFIX, 1)] * self._has_final_states:
            frames = {}
            for name, entry in entries.items():
                stream = self._streams[prefix + get_column_name(name)]
                states = stream.read_rows(count)
                if states.shape[1] > entry.shape[0]:
                    _check_frame_stacks(stream, entry, states, previous.get(name, states[:0]))
                previous[name] = states[-1:]
                with np.errstate(over="ignore"):  # The loader reports values that are not finite.
                    frames[name] = np.ascontiguousarray(states[:, -entry.shape[0] :], entry.dtype)
            yield frames
        if terminated and not self._has_final_states:  # No target reads this placeholder.
            yield {name: array[-1:] for name, array in frames.items()}

    def _infer_terminations(
        self, ended: np.ndarray, config: ResolvedConfig, step_limit: int
    ) -> np.ndarray:
        """Returns which episodes terminated, for a file that only marks where they `ended`.

        A time limit can have ended only the longest episodes, and `stall_steps` only those that
        end without rewards.
        """
        longest = self._lengths.max()
        if longest != step_limit and np.count_nonzero(self._lengths == longest) > 1:
            raise ValueError(
                f"it has no `terminated` array, so it is unknown whether its episodes of {longest} "
                f"steps terminated or reached a time limit; {_RECORD_AGAIN}"
            )
        if config.reward_penalty:
            raise ValueError(f"--reward_penalty needs its final observations; {_RECORD_AGAIN}")
        terminated: np.ndarray = ended[self._ends - 1] & (self._lengths < longest)
        for index, (end, length) in enumerate(zip(self._ends, self._lengths, strict=True)):
            if 0 < config.stall_steps <= length:
                terminated[index] &= self._rewards[end - config.stall_steps : end].any()
        return terminated

    def _check_action_space(self) -> None:
        spec, streams = self._spec, self._streams
        if "env_actions" in streams and streams["env_actions"].shape:
            recorded = streams["env_actions"].read_rows(streams["env_actions"].shape[0]).tolist()
            if recorded != (expected := np.array(spec.env_actions).tolist()):
                raise ValueError(f"its actions are {recorded}, but the run's are {expected}")
        if "q_values" in streams and streams["q_values"].shape[1:] != (spec.num_actions,):
            count = math.prod(streams["q_values"].shape[1:])
            raise ValueError(f"it has {count} actions, but the run has {spec.num_actions}")

    def _check_state_columns(self, step_count: int) -> None:
        recorded = sorted(name for name in self._streams if name.startswith("observations"))
        if recorded != (expected := sorted(map(get_column_name, self._spec.inputs))):
            raise ValueError(f"its observation arrays are {recorded}, but the run needs {expected}")
        if self._spec.mask_source and ACTION_MASK not in self._streams:
            raise ValueError(f"it has no `{ACTION_MASK}` array; pass --action_mask=off")
        for name, entry in self._spec.entries.items():
            stream = self._get_stream(get_column_name(name))
            history_length = max(1, math.prod(stream.shape[1:2]) // entry.shape[0])
            state_shape = entry.state_shape(history_length)
            streams = [(stream, step_count)]
            if self._has_final_states:
                streams.append((self._get_stream(FINAL_PREFIX + stream.name), len(self._ends)))
            for stream, row_count in streams:
                is_castable = np.can_cast(stream.dtype, entry.dtype, "same_kind")
                if entry.dtype == "uint8":
                    is_castable = np.can_cast(stream.dtype, entry.dtype)
                if stream.shape[1:] != state_shape or not is_castable:
                    raise _make_mismatch_error(stream, entry)
                if stream.shape[0] != row_count:
                    raise ValueError(f"{stream.name} has {stream.shape[0]} rows, not {row_count}")

    def _get_stream(self, name: str) -> _ArrayStream:
        if name not in self._streams:
            raise ValueError(f"it has no `{name}` array")
        return self._streams[name]

    def _read_array(self, name: str, shape: tuple[int, ...]) -> np.ndarray:
        stream = self._get_stream(name)
        if stream.shape != shape:
            raise ValueError(f"{name} must have shape {shape}, not {stream.shape}")
        return stream.read_rows(shape[0])

    def _read_flags(self, name: str) -> np.ndarray:
        flags = self._read_array(name, self._rewards.shape)
        if not np.isin(flags, (0, 1)).all():
            raise ValueError(f"{name} must hold only true and false")
        return flags.astype(bool)


def _check_frame_stacks(
    stream: _ArrayStream, entry: ArraySpec, states: np.ndarray, previous_state: np.ndarray
) -> None:
    """Raises unless consecutive states overlap, which distinguishes a stack from a larger frame."""
    states, frame_size = np.concatenate([previous_state, states]), entry.shape[0]
    older, newer = states[:-1, frame_size:], states[1:, :-frame_size]
    if not np.array_equal(older, newer, equal_nan=states.dtype.kind == "f"):
        raise _make_mismatch_error(stream, entry)


def _make_mismatch_error(stream: _ArrayStream, entry: ArraySpec) -> ValueError:
    return ValueError(
        f"the rows of {stream.name} are {stream.dtype} shaped {stream.shape[1:]}, but the run "
        f"needs {entry.dtype} frames shaped {entry.shape}, or stacks of them"
    )
