import errno
import itertools
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.checkpointing import helpers
from tests.checkpointing.helpers import load_step, save_checkpoint
from tfdqn.checkpointing.manager import CheckpointManager
from tfdqn.common.errors import CorruptFileError, TfdqnError


@pytest.fixture
def manager(tmp_path):
    """A manager with checkpoints of steps 1 and 2."""
    manager = CheckpointManager(tmp_path / "latest")
    save_checkpoint(manager, 1)
    save_checkpoint(manager, 2)
    return manager


@pytest.mark.parametrize("corrupt", helpers.CORRUPTIONS)
def test_load_latest_falls_back_or_names_each_corrupt_file(tmp_path, caplog, manager, corrupt):
    outcomes = []
    for index, name in enumerate(helpers.read_files(manager.directory)):
        directory = shutil.copytree(manager.directory, tmp_path / str(index))
        corrupt(directory / name)
        caplog.clear()
        try:
            outcomes.append(load_step(CheckpointManager(directory)))
        except CorruptFileError as error:
            assert name in str(error)
            outcomes.append(0)
        assert (name in caplog.text) == (outcomes[-1] == 1)
    # One blob is shared. Each checkpoint has three files and one blob of its own.
    assert sorted(outcomes) == [0, 1, 1, 1, 1, 2, 2, 2, 2]


def test_save_after_fallback_retains_the_valid_checkpoint(manager):
    (manager.list_paths()[0] / "state.json").unlink()
    manager = CheckpointManager(manager.directory)
    assert load_step(manager) == 1
    save_checkpoint(manager, 3)
    assert [path.name for path in manager.list_paths()] == ["00000002-step-3", "00000000-step-1"]


def test_save_killed_at_any_call_leaves_a_valid_checkpoint(tmp_path, monkeypatch, caplog, manager):
    for call_index in itertools.count():
        directory = shutil.copytree(manager.directory, tmp_path / str(call_index))
        killed = CheckpointManager(directory)
        load_step(killed)
        try:
            with helpers.kill_at_call(monkeypatch, call_index):
                save_checkpoint(killed, 3)
            break
        except helpers.Killed:
            pass
        resumed = CheckpointManager(directory)
        assert load_step(resumed) in (2, 3)
        save_checkpoint(resumed, 4)
        assert len(helpers.read_files(directory)) == 9
    assert call_index > 10 and not caplog.text


def test_save_writes_only_changed_blobs(tmp_path):
    manager, replay = CheckpointManager(tmp_path), np.random.default_rng(0).random(5 * 2**19)
    blobs = []
    for replay[-1] in (1, 2):
        manager.save(helpers.get_metadata(), lambda directory: None, {"replay": replay})
        blobs.append({(path.name, path.stat().st_ino) for path in (tmp_path / "blobs").iterdir()})
    assert (len(blobs[0]), len(blobs[1] - blobs[0])) == (5, 1)


def test_save_keeps_user_files_and_copies_of_checkpoints(caplog, manager):
    oldest = manager.list_paths()[-1]
    backup = shutil.copytree(oldest, oldest.with_name(f"{oldest.name}.backup"))
    user_files = [oldest / "notes.txt", manager.directory / "blobs/notes.txt"]
    for path in user_files:
        path.write_text("notes")
    save_checkpoint(manager, 3)
    assert all(path.exists() for path in user_files) and len(helpers.read_files(backup)) == 3
    assert list(helpers.read_files(oldest)) == ["notes.txt"]
    assert len(manager.list_paths()) == 2 and load_step(manager) == 3 and not caplog.text


def test_save_on_a_full_disk_raises_one_line_and_keeps_the_checkpoints(manager):
    expected = helpers.read_files(manager.directory)
    message = f"^Cannot write to .*latest: {os.strerror(errno.EFBIG)}. Any checkpoint .* intact"
    with pytest.raises(TfdqnError, match=message), helpers.limit_file_size(1000):
        save_checkpoint(manager, 3)
    assert helpers.read_files(manager.directory) == expected


def test_load_latest_does_not_treat_an_unreadable_file_as_corrupt(monkeypatch, manager):
    def deny_access(path):
        raise PermissionError(errno.EACCES, "Permission denied", str(path))

    monkeypatch.setattr(Path, "read_bytes", deny_access)
    with pytest.raises(TfdqnError, match=r"^Cannot read .*step-2/manifest.json: Permission denied"):
        manager.load_latest()
