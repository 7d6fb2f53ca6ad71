import itertools
import json
import shutil

import pytest

from tests.checkpointing import helpers
from tests.checkpointing.helpers import create_run, load_step, read_files
from tfdqn.checkpointing.checkpoints import write_checkpoint
from tfdqn.checkpointing.run_directory import RunDirectory, find_checkpoint
from tfdqn.common.errors import TfdqnError

USER_FILES = [
    "notes.txt",
    "final.json",
    "events.out.tfevents.123.laptop",
    "latest/notes.txt",
    "latest/blobs/notes.txt",
    "latest/00000002-step-120/notes.txt",
    "best/00000000-step-120/policy.onnx",
    "evaluated/step-5/notes.txt",
]


@pytest.fixture
def old_run(tmp_path):
    """A run of step 120 that also holds `USER_FILES`."""
    path = shutil.copytree(helpers.STORED_RUN, tmp_path / "old")
    write_checkpoint(path / "evaluated/step-5", helpers.get_metadata(), lambda directory: None)
    for name in USER_FILES:
        (path / name).write_text("user data")
    return path


def test_create_keeps_the_directory_of_a_mount_point(tmp_path):
    (tmp_path / "lost+found").mkdir()
    inode = tmp_path.stat().st_ino
    assert RunDirectory(tmp_path).is_vacant
    run = create_run(tmp_path)
    assert tmp_path.stat().st_ino == inode and (tmp_path / "lost+found").is_dir()
    assert not run.is_vacant and run.read_info()["made_by"] == helpers.MADE_BY


@pytest.mark.parametrize("target_exists", [True, False])
def test_create_follows_a_symbolic_link(tmp_path, target_exists):
    if target_exists:
        (tmp_path / "target").mkdir()
    (tmp_path / "link").symlink_to(tmp_path / "target")
    create_run(tmp_path / "link")
    assert (tmp_path / "link").is_symlink() and (tmp_path / "target/run.json").is_file()


@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize("name", ["notes.txt", "flags.cfg", "episodes.csv", "run.json"])
def test_create_refuses_a_directory_of_user_files(tmp_path, name, overwrite):
    (tmp_path / name).write_text("{}")
    with pytest.raises(TfdqnError):
        create_run(tmp_path, overwrite=overwrite)
    assert read_files(tmp_path) == {name: b"{}"}


def test_create_without_overwrite_refuses_an_existing_run(old_run):
    expected = read_files(old_run)
    with pytest.raises(TfdqnError, match="--overwrite"):
        create_run(old_run)
    assert read_files(old_run) == expected


def test_overwrite_removes_exactly_the_files_that_tfdqn_wrote(tmp_path, caplog, old_run):
    run = create_run(old_run, step=7, overwrite=True)
    remaining = read_files(old_run)
    assert [remaining.pop(name) for name in USER_FILES] == [b"user data"] * len(USER_FILES)
    assert len(remaining) == len(read_files(create_run(tmp_path / "new", step=7).path))
    assert load_step(run.latest) == 7 and not caplog.text
    assert find_checkpoint(old_run, "best").metadata.step == 7


def test_overwrite_removes_the_result_of_a_sweep(old_run):
    (old_run / "final.json").write_text(json.dumps({"asked": {}, "weights_sha256": ""}))
    create_run(old_run, overwrite=True)
    assert not (old_run / "final.json").exists()


def test_overwrite_replaces_a_run_without_run_json(old_run):
    (old_run / "run.json").unlink()
    assert not RunDirectory(old_run).is_vacant
    assert load_step(create_run(old_run, step=7, overwrite=True).latest) == 7


def test_overwrite_refuses_to_replace_a_users_scalars_file(old_run):
    (old_run / "scalars.csv").write_text("user data")
    expected = read_files(old_run)
    with pytest.raises(TfdqnError, match=r"scalars\.csv is not tfdqn's"):
        create_run(old_run, overwrite=True)
    assert read_files(old_run) == expected


def test_overwrite_killed_at_any_call_leaves_one_whole_run_or_none(tmp_path, monkeypatch, old_run):
    outcomes, config = set(), helpers.get_metadata().config
    for call_index in itertools.count():
        run = RunDirectory(shutil.copytree(old_run, tmp_path / str(call_index)))
        try:
            with (
                helpers.kill_at_call(monkeypatch, call_index),
                run.create(config, helpers.MADE_BY, overwrite=True),
            ):
                helpers.save_checkpoint(run.latest, 7)
            break
        except helpers.Killed:
            pass
        if run.is_vacant:
            outcomes.add("vacant")
            assert load_step(create_run(run.path, step=8).latest) == 8
        elif run.read_info()["made_by"] == helpers.MADE_BY:
            outcomes.add("new")
            assert load_step(run.latest) == 7
        else:
            outcomes.add("old")
            assert read_files(run.path) == read_files(old_run)
        assert all((run.path / name).exists() for name in USER_FILES)
    assert outcomes == {"old", "vacant", "new"}


def test_write_checkpoint_replaces_a_checkpoint_that_holds_user_files(old_run):
    path = old_run / "evaluated/step-5"
    write_checkpoint(path, helpers.get_metadata(), lambda new: (new / "tensors.index").touch())
    assert find_checkpoint(path).tensor_files == {"tensors.index": b""}
    assert (path / "notes.txt").exists()


def test_checkpoint_reports_the_format_that_it_was_written_in():
    path = helpers.STORED_RUN.parents[1] / "format-1/CartPole-v1"
    assert find_checkpoint(path).format_version == 1


def test_lock_removes_a_directory_that_stayed_empty(tmp_path):
    with RunDirectory(tmp_path / "run").lock():
        assert (tmp_path / "run").is_dir()
    assert list(tmp_path.iterdir()) == []


def test_lock_below_a_file_raises_one_line(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(TfdqnError, match=r"^Cannot lock .*file/run: Not a directory\.$"):
        create_run(tmp_path / "file/run")
