"""Records every step of a rollout in an .npz file, in constant memory."""

import contextlib
import shutil
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from tfdqn.common.errors import TfdqnError
from tfdqn.common.outputs import StreamingOutput, get_marker, has_marker, translate_write_errors
from tfdqn.common.specs import OBSERVATION
from tfdqn.common.transitions import Arrays
from tfdqn.envs.backend import StepResult
from tfdqn.envs.env import Env
from tfdqn.evaluation.minari_writer import MinariWriter, is_minari_name
from tfdqn.evaluation.rollout import StepObserver

FINAL_PREFIX = "final_"  # Marks the columns that have one row per episode.
# Files written by tfdqn versions without the output marker have exactly these members.
_UNMARKED_MEMBERS = [
    f"{name}.npy"
    for name in ("observations", "q_values", "actions", "rewards", "episodes", "ended")
]


class _Column(NamedTuple):
    spool_file: IO[bytes]  # An .npy header needs the row count, so rows are spooled until the end.
    first_row: np.ndarray


class _Progress(NamedTuple):
    """The complete steps. It is replaced as a whole, so Ctrl-C cannot leave it inconsistent."""

    step_count: int = 0
    episode_count: int = 0  # Of the episodes that have ended.
    unfinished_state: Arrays | None = None  # The newest state of an episode in progress.


class TrajectoryWriter(StreamingOutput):
    """A StepObserver that writes the arrays that docs/offline.md lists.

    Args:
        path: The .npz file.
        overwrite: Whether to replace a file that tfdqn did not write.
        env_actions: `EnvSpec.env_actions`, which gives the recorded indices their meaning.
    """

    def __init__(
        self, path: Path, overwrite: bool = False, env_actions: Sequence[Any] = ()
    ) -> None:
        if path.suffix.lower() != ".npz":
            raise TfdqnError(
                "--trajectories must end in .npz, or for a Minari dataset in a version such as "
                f"-v0, not {path.name!r}."
            )
        super().__init__(path.expanduser(), overwrite, _is_generated_archive)
        self._env_actions = np.array(env_actions)
        self._columns: dict[str, _Column] = {}
        self._progress = _Progress()

    def before_step(self, env: Env, q: np.ndarray, action: int | Sequence[int]) -> None:
        """Records the state, its Q-values and the action."""
        self._append_row({get_column_name(name): x for name, x in env.states.items()})
        self._append_row({"q_values": q, "actions": np.asarray(action, np.int32)})

    def after_step(self, env: Env, result: StepResult) -> None:
        """Records the outcome of the action and completes the row."""
        step_count, episode_count, _ = self._progress
        self._append_row(
            {
                "rewards": np.float32(result.reward),
                "episodes": np.int32(episode_count),
                "ended": np.bool_(result.done),
                "terminated": np.bool_(result.terminated),
                "truncated": np.bool_(result.truncated),
                "life_lost": np.bool_(result.life_lost),
            }
        )
        state = {FINAL_PREFIX + get_column_name(name): x.copy() for name, x in env.states.items()}
        if result.done:
            self._append_row(state)
            self._progress = _Progress(step_count + 1, episode_count + 1)
        else:
            self._progress = _Progress(step_count + 1, episode_count, state)

    def _append_row(self, values: Mapping[str, np.ndarray | np.generic]) -> None:
        with translate_write_errors(self._file.path):
            for name, value in values.items():
                if name not in self._columns:
                    file = self._file.temporary_path.with_name(str(len(self._columns))).open("w+b")
                    self._exit_stack.callback(_close_spool_file, file)
                    self._columns[name] = _Column(file, np.array(value))
                self._columns[name].spool_file.write(value.tobytes())

    def _finalize(self) -> None:
        step_count, episode_count, unfinished_state = self._progress
        if not step_count:
            return
        with translate_write_errors(self._file.path):
            for name, (spool_file, first_row) in self._columns.items():  # Drops a partial step.
                row_count = episode_count if name.startswith(FINAL_PREFIX) else step_count
                spool_file.seek(row_count * first_row.nbytes)
                spool_file.truncate()
            self._append_row(unfinished_state or {})
            self._write_archive()

    def _write_archive(self) -> None:
        path = self._file.temporary_path
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            archive.comment = get_marker(".npz").encode()
            for name, (spool_file, first_row) in self._columns.items():
                row_count = spool_file.tell() // first_row.nbytes
                header = np.lib.format.header_data_from_array_1_0(first_row)
                header |= {"shape": (row_count, *first_row.shape), "fortran_order": False}
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.lib.format.write_array_header_1_0(member, header)
                    spool_file.seek(0)
                    shutil.copyfileobj(spool_file, member)
            if self._env_actions.size:
                with archive.open("env_actions.npy", "w") as member:
                    np.save(member, self._env_actions)


def open_trajectory_writer(
    path: Path, overwrite: bool, env: Env
) -> contextlib.AbstractContextManager[StepObserver]:
    """Returns the writer for the format that `path` names, to record the steps of `env`."""
    if is_minari_name(path):
        return MinariWriter(path, overwrite, env)
    return TrajectoryWriter(path, overwrite, env.spec.env_actions)


def get_column_name(entry_name: str) -> str:
    """Returns an entry's name in the file: `observation[_<key>]` becomes `observations[_<key>]`."""
    return entry_name.replace(OBSERVATION, "observations", 1)


def _close_spool_file(file: IO[bytes]) -> None:
    with contextlib.suppress(OSError):  # Its buffered rows are no longer needed.
        file.close()


def _is_generated_archive(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return has_marker(path) or archive.namelist() == _UNMARKED_MEMBERS
    except zipfile.BadZipFile:
        return False
