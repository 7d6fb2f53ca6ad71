"""Saving under the simulated rules of Windows, macOS and file systems without flock."""

import contextlib
import errno
import fcntl
import os
import shutil
import socket
import stat
import time
import types
from pathlib import Path

import psutil
import pytest

from tests.checkpointing import helpers
from tests.checkpointing.helpers import create_run, load_step, save_checkpoint
from tfdqn.checkpointing import locking
from tfdqn.checkpointing.run_directory import RunDirectory
from tfdqn.common import files
from tfdqn.common.errors import RunBusyError, TfdqnError
from tfdqn.loggers.run_logger import RunLogger


def make_failing_call(error_number):
    def fail(*args):
        raise OSError(error_number, os.strerror(error_number))

    return fail


@pytest.fixture
def windows(monkeypatch):
    def fsync(descriptor):
        is_read_only = fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY
        if is_read_only or stat.S_ISDIR(os.fstat(descriptor).st_mode):
            raise OSError(errno.EBADF, "Bad file descriptor")

    def refuse_open_files(function):
        def call(*paths, **kwargs):
            for open_file in psutil.Process().open_files():
                if any(Path(open_file.path).is_relative_to(path) for path in paths):
                    raise PermissionError(errno.EACCES, "The file is in use", open_file.path)
            return function(*paths, **kwargs)

        return call

    monkeypatch.setattr(files, "sys", types.SimpleNamespace(platform="win32"))
    monkeypatch.setattr(os, "fsync", fsync)
    for name in ("rename", "replace", "unlink"):
        monkeypatch.setattr(os, name, refuse_open_files(getattr(os, name)))


@pytest.fixture
def macos(monkeypatch):
    monkeypatch.setattr(files, "sys", types.SimpleNamespace(platform="darwin"))
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)


@pytest.fixture(params=[errno.ENOSYS, errno.ENOLCK], ids=errno.errorcode.get)
def no_flock(request, monkeypatch):
    monkeypatch.setattr(fcntl, "flock", make_failing_call(request.param))


def test_windows_rules_allow_create_overwrite_save_and_restore(tmp_path, windows):
    metadata, run = helpers.get_metadata(), RunDirectory(tmp_path / "run")
    for overwrite in (False, True):
        with run.lock(), contextlib.closing(RunLogger(run.path, {}, clip_fps=1)) as logger:
            with run.create(metadata.config, helpers.MADE_BY, overwrite=overwrite):
                logger.create()
                run.latest.save(metadata, lambda directory: None, logger.state())
            logger.restore(run.latest.load_state(run.latest.load_latest()))
            run.write_info(metadata.config, helpers.MADE_BY)
            for step in (1, 2):
                save_checkpoint(run.latest, step)
        assert load_step(run.latest) == 2 and len(run.latest.list_paths()) == 2


def test_windows_reader_of_an_old_checkpoint_does_not_fail_a_save(tmp_path, windows):
    manager = create_run(tmp_path).latest
    with (manager.list_paths()[0] / "manifest.json").open():
        save_checkpoint(manager, 1)
        save_checkpoint(manager, 2)
    save_checkpoint(manager, 3)
    assert len(manager.list_paths()) == 2


def test_macos_flushes_every_file_with_fullfsync(tmp_path, monkeypatch, macos):
    flushed = set()

    def record_flush(descriptor, command):
        assert command == fcntl.F_FULLFSYNC
        flushed.add(os.fstat(descriptor).st_ino)

    monkeypatch.setattr(fcntl, "fcntl", record_flush)
    create_run(tmp_path)
    paths = [tmp_path, *tmp_path.rglob("[!.]*")]
    assert [path for path in paths if path.stat().st_ino not in flushed] == []


def test_macos_uses_fsync_only_where_fullfsync_is_unsupported(tmp_path, monkeypatch, macos):
    descriptors = []
    monkeypatch.setattr(os, "fsync", descriptors.append)
    monkeypatch.setattr(fcntl, "fcntl", make_failing_call(errno.ENOTSUP))
    manager = create_run(tmp_path).latest
    assert descriptors
    monkeypatch.setattr(fcntl, "fcntl", make_failing_call(errno.EIO))
    with pytest.raises(TfdqnError, match=os.strerror(errno.EIO)):
        save_checkpoint(manager, 1)


def test_lock_without_flock_allows_create_and_resume(tmp_path, no_flock):
    run = create_run(tmp_path / "run")
    assert (run.path / ".lock").read_bytes() == b""  # As in a run copied from another disk.
    with run.lock():
        assert load_step(run.latest) == 0


def test_lock_without_flock_refuses_a_second_trainer(tmp_path, monkeypatch, no_flock):
    with RunDirectory(tmp_path).lock():
        # The second trainer gives up long before the holder's lease can expire.
        acquire = locking.filelock.SoftFileLease.acquire
        monkeypatch.setattr(
            locking.filelock.SoftFileLease, "acquire", lambda self, timeout: acquire(self, 0.1)
        )
        with pytest.raises(RunBusyError, match="Another trainer"):
            create_run(tmp_path)


def test_lock_without_flock_expires_after_a_kill_on_another_host(tmp_path, monkeypatch, no_flock):
    monkeypatch.setattr(locking, "_LEASE_SECONDS", 1.0)
    run = create_run(tmp_path / "run")
    with run.lock():
        lease = (run.path / ".lock.lease").read_text()
    assert socket.gethostname() in lease
    killed = RunDirectory(shutil.copytree(run.path, tmp_path / "killed"))
    (killed.path / ".lock.lease").write_text(lease.replace(socket.gethostname(), "other-host"))
    with killed.lock():
        assert load_step(killed.latest) == 0


def test_check_lock_raises_after_the_lease_is_taken_over(tmp_path, monkeypatch, no_flock):
    monkeypatch.setattr(locking, "_LEASE_SECONDS", 0.3)
    run = RunDirectory(tmp_path)
    with run.lock():
        run.check_lock()
        (tmp_path / ".lock.lease").unlink()
        with RunDirectory(tmp_path).lock(), pytest.raises(RunBusyError, match="expired"):
            for _ in range(6000):
                run.check_lock()
                time.sleep(0.01)
