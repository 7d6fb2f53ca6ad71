"""Durable and atomic file writes, checksums, and conversion of I/O errors."""

import contextlib
import errno
import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

import xxhash

from tfdqn.common.errors import TfdqnError

CHUNK_BYTES = 4 * 2**20  # Large arrays and logs are stored in chunks of this size.
CHECKPOINTS_INTACT = "Any checkpoint in the run is intact, and the same command resumes from it."
_UNSUPPORTED_ERRNOS = (errno.EINVAL, errno.ENOTSUP, errno.ENOTTY)


def compute_checksum(data: bytes | memoryview) -> str:
    """Returns the XXH3-128 digest of `data` as 32 hexadecimal digits."""
    return xxhash.xxh3_128_hexdigest(data)


@contextlib.contextmanager
def convert_os_errors(operation: str, path: Path, remedy: str = "") -> Iterator[None]:
    """Raises an `OSError` as `TfdqnError("Cannot <operation> <path>: <cause>. <remedy>")`.

    Wrap only tfdqn's own I/O, so that an `OSError` from user code keeps its traceback.
    """
    try:
        yield
    except OSError as error:
        cause = error.strerror or str(error)
        if error.filename and str(error.filename) != str(path):
            cause += f" ({error.filename})"
        raise TfdqnError(f"Cannot {operation} {path}: {cause}. {remedy}".rstrip()) from error


def sync_file(path: Path) -> None:
    """Flushes the contents of a file to the storage device."""
    with path.open("r+b") as file:  # Windows cannot flush a read-only descriptor.
        _sync_descriptor(file.fileno())


def sync_directory(path: Path) -> None:
    """Flushes the entries of a directory to the storage device, where the system supports it."""
    if sys.platform == "win32":  # os.open cannot open a directory on Windows.
        return
    descriptor = os.open(path, os.O_RDONLY)
    try:
        with _ignore_unsupported():
            _sync_descriptor(descriptor)
    finally:
        os.close(descriptor)


def write_atomically(path: Path, chunks: Iterable[bytes | memoryview]) -> None:
    """Replaces `path` so that it holds either all of `chunks` or its previous content."""
    temporary_path = path.with_name(f".{path.name}.partial")
    try:
        with temporary_path.open("wb") as file:
            file.writelines(chunks)
            file.flush()
            _sync_descriptor(file.fileno())
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def list_directory(path: Path) -> list[Path]:
    """Returns the sorted entries of `path`, or an empty list if it is not a directory."""
    with convert_os_errors("list", path):
        try:
            return sorted(path.iterdir())
        except FileNotFoundError, NotADirectoryError:
            return []


def remove_directory_if_empty(path: Path) -> None:
    """Removes `path` unless it has entries, is a mount point or is a symbolic link."""
    with contextlib.suppress(OSError):
        path.rmdir()


def _sync_descriptor(descriptor: int) -> None:
    if sys.platform == "darwin":  # There, fsync leaves the data in the device's cache.
        import fcntl

        with _ignore_unsupported():  # Network file systems support only fsync.
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
    os.fsync(descriptor)


@contextlib.contextmanager
def _ignore_unsupported() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in _UNSUPPORTED_ERRNOS:
            raise
