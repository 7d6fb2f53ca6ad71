"""Writes command outputs atomically, without destroying files that tfdqn did not generate."""

import abc
import contextlib
import dataclasses
import fnmatch
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Self

from tfdqn.common.errors import TfdqnError
from tfdqn.common.files import remove_directory_if_empty, sync_file

# Returns whether tfdqn generated the existing file at the given path.
type OutputRecognizer = Callable[[Path], bool]

_MARKER_SEARCH_BYTES = 4096
_RUN_FILE_PATTERNS = (
    *("run.json", "flags.cfg", "final.json", ".lock", "events.out.tfevents.*"),
    *("episodes.csv", "evals.csv", "progress.csv"),
    *("best", "best/blobs*", "latest", "latest/blobs*"),
)
_CHECKPOINT_FILE_PATTERNS = ("manifest.json", "state.json", "tensors.*")


def get_marker(suffix: str) -> str:
    """Returns the text that identifies a generated file whose name ends in `suffix`.

    The marker includes the file type, so a user's page that embeds a generated SVG has none.
    """
    return f"tfdqn-generated-{suffix.lower().removeprefix('.').replace('html', 'htm')}"


def has_marker(path: Path) -> bool:
    """Returns whether the first or last 4 KiB of a file contain the marker for its suffix."""
    with path.open("rb") as file:
        head = file.read(_MARKER_SEARCH_BYTES)
        file.seek(max(0, path.stat().st_size - _MARKER_SEARCH_BYTES))
        return get_marker(path.suffix).encode() in head + file.read()


@contextlib.contextmanager
def translate_write_errors(path: Path, *error_types: type[Exception]) -> Iterator[None]:
    """Converts an OSError, or one of `error_types`, to a one-line TfdqnError that names `path`."""
    caught_types: tuple[type[Exception], ...] = (OSError, *error_types)
    try:
        yield
    except caught_types as error:
        cause = " ".join(str(getattr(error, "strerror", None) or error).split()).rstrip(".")
        raise TfdqnError(f"Cannot write {path}: {cause}.") from None


def check_output(
    path: Path, overwrite: bool = False, is_generated: OutputRecognizer = has_marker
) -> None:
    """Raises TfdqnError unless the file `path` may be created or replaced. Writes nothing."""
    with translate_write_errors(path):
        if _is_run_file(path.resolve()):
            raise TfdqnError(f"{path} belongs to a run or checkpoint. Choose another output path.")
        for parent in path.parents:
            if parent.exists() and not parent.is_dir():
                raise TfdqnError(f"Cannot write {path}: {parent} is not a directory.")
        if not path.exists():
            return
        if not path.is_file():
            raise TfdqnError(f"Cannot write {path}: it exists and is not a regular file.")
        if not (overwrite or is_generated(path)):
            raise TfdqnError(
                f"{path} exists and was not written by tfdqn. Choose another output path, or pass "
                "--overwrite to replace it."
            )


def write_output(
    path: Path, content: bytes, overwrite: bool = False, is_generated: OutputRecognizer = has_marker
) -> None:
    """Checks `path` with `check_output`, and atomically replaces it with `content`."""
    with OutputTransaction(overwrite) as transaction:
        transaction.add(path, is_generated).write_bytes(content)


@dataclasses.dataclass(frozen=True)
class StagedFile:
    """An output whose content is written to `temporary_path` until its transaction commits."""

    path: Path
    temporary_path: Path
    is_generated: OutputRecognizer

    def write_bytes(self, content: bytes) -> None:
        """Writes the whole content of the output."""
        with translate_write_errors(self.path):
            self.temporary_path.write_bytes(content)


class OutputTransaction:
    """A context manager for output files that replace their old versions together.

    Each file is renamed into place only after all are synced to disk. After an exception, the old
    files are unchanged and no temporary file or new directory remains. No other file is touched,
    so a directory output is a transaction over the files in it.
    """

    def __init__(self, overwrite: bool = False) -> None:
        self._overwrite = overwrite
        self._files: list[StagedFile] = []
        self._created_directories: list[Path] = []

    def add(self, path: Path, is_generated: OutputRecognizer = has_marker) -> StagedFile:
        """Checks and stages an output. Call it before slow work, so that a bad path fails early.

        A staged file that is never written leaves `path` unchanged.
        """
        check_output(path, self._overwrite, is_generated)
        with translate_write_errors(path):
            resolved_path = path.resolve()  # A symbolic link is followed, not replaced.
            missing = [parent for parent in resolved_path.parents if not parent.exists()]
            self._created_directories += reversed(missing)
            resolved_path.parent.mkdir(parents=True, exist_ok=True)
            directory = Path(tempfile.mkdtemp(prefix=".tfdqn-", dir=resolved_path.parent))
        self._files.append(StagedFile(path, directory / f"output{path.suffix}", is_generated))
        return self._files[-1]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *details: object) -> None:
        try:
            if error_type is None:
                self._commit()
        finally:
            for file in self._files:
                shutil.rmtree(file.temporary_path.parent, ignore_errors=True)
            for directory in reversed(self._created_directories):
                remove_directory_if_empty(directory)

    def _commit(self) -> None:
        written_files = [file for file in self._files if file.temporary_path.exists()]
        for file in written_files:
            # Another program may have created the file since `add`.
            check_output(file.path, self._overwrite, file.is_generated)
            with translate_write_errors(file.path):
                sync_file(file.temporary_path)
                if file.path.exists():
                    shutil.copymode(file.path, file.temporary_path)
        for file in written_files:
            with translate_write_errors(file.path):
                file.temporary_path.replace(file.path.resolve())


class StreamingOutput(abc.ABC):
    """A context manager for a recording that is written incrementally and committed on exit.

    After an exception the recording is discarded. After a KeyboardInterrupt it is kept, unless it
    would replace an existing file.
    """

    def __init__(self, path: Path, overwrite: bool, is_generated: OutputRecognizer) -> None:
        with contextlib.ExitStack() as exit_stack:
            transaction = exit_stack.enter_context(OutputTransaction(overwrite))
            self._file = transaction.add(path, is_generated)
            self._exit_stack = exit_stack.pop_all()

    @abc.abstractmethod
    def _finalize(self) -> None:
        """Completes the content of `self._file.temporary_path`."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *details: Any) -> None:
        if error_type is None or (error_type is KeyboardInterrupt and not self._file.path.exists()):
            with self._exit_stack:
                self._finalize()
        else:
            self._exit_stack.__exit__(error_type, *details)


def _is_run_file(path: Path) -> bool:
    """Returns whether the absolute `path` is reserved by an enclosing run or checkpoint."""
    for directory in path.parents:
        patterns: tuple[str, ...] = ()
        if os.path.lexists(directory / "run.json"):
            patterns += _RUN_FILE_PATTERNS
        if os.path.lexists(directory / "tensors.index"):
            patterns += _CHECKPOINT_FILE_PATTERNS
        # Lowercase, because file systems on macOS and Windows are case-insensitive.
        name = path.relative_to(directory).as_posix().lower()
        if any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns):
            return True
    return False
