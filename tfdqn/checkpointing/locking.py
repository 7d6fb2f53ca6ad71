"""The lock that allows one writer per run directory."""

import contextlib
import errno
import logging
import threading
from collections.abc import Iterator
from pathlib import Path

import filelock

from tfdqn.common import files
from tfdqn.common.errors import RunBusyError

_LOCK_FILE = ".lock"
_LEASE_FILE = ".lock.lease"
_LEASE_SECONDS = 15.0
_NO_FLOCK_ERRNOS = (errno.ENOSYS, errno.ENOLCK, errno.ENOTSUP)

_log = logging.getLogger(__name__)


def is_lock_file(name: str) -> bool:
    """Returns whether `name` is the lock file, the lease, or an auxiliary file of filelock."""
    return name == _LOCK_FILE or name.startswith(f"{_LOCK_FILE}.")


class DirectoryLock:
    """An exclusive lock on a directory that does not outlive its process.

    It is the operating system's file lock or, on a file system without one, a renewed lease.
    """

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._lease_lost = threading.Event()

    @contextlib.contextmanager
    def hold(self) -> Iterator[None]:
        """Holds the lock, or raises `RunBusyError`.

        A missing directory is created, and removed on exit if nothing was written to it.
        """
        directory, is_new = self._directory, not self._directory.exists()
        with files.convert_os_errors("lock", directory):
            directory.resolve().mkdir(parents=True, exist_ok=True)
            try:
                lock = self._acquire()
            except filelock.Timeout:
                raise RunBusyError(
                    f"Another trainer is using {directory}. Stop it, or use another --tag."
                ) from None
        try:
            yield
        finally:
            with contextlib.suppress(OSError):  # On Windows, release() removes the lock file.
                if is_new and all(is_lock_file(path.name) for path in directory.iterdir()):
                    (directory / _LOCK_FILE).unlink()
            lock.release()
            if is_new:
                files.remove_directory_if_empty(directory)

    def check_not_lost(self) -> None:
        """Raises `RunBusyError` if the lease was lost, as when this process was suspended."""
        if self._lease_lost.is_set():
            raise RunBusyError(
                f"The lock on {self._directory} expired, and another trainer may be using it. "
                "Rerun the command to resume from the latest checkpoint."
            )

    def _acquire(self) -> filelock.BaseFileLock:
        self._lease_lost.clear()
        # filelock's own fallback never reclaims a lock file that another host created.
        lock = filelock.FileLock(self._directory / _LOCK_FILE, fallback_to_soft=False)
        try:
            lock.acquire(blocking=False)
            return lock
        except OSError as error:
            if error.errno not in _NO_FLOCK_ERRNOS:
                raise
        lease = filelock.SoftFileLease(
            self._directory / _LEASE_FILE,
            lease_duration=_LEASE_SECONDS,
            on_compromise=lambda _: self._lease_lost.set(),
        )
        if (self._directory / _LEASE_FILE).exists():
            _log.info("Waiting for the lock on %s to expire.", self._directory)
        lease.acquire(timeout=2 * _LEASE_SECONDS)
        return lease
