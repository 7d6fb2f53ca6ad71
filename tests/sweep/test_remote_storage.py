import re
import shutil

import pytest

from tests.conftest import ROOT
from tests.sweep.conftest import ACCESS_KEY, SECRET_KEY
from tfdqn.checkpointing.run_directory import RunDirectory
from tfdqn.common.errors import RunBusyError, TfdqnError
from tfdqn.sweep.remote_storage import RemoteRunStorage, StorageError, check_storage

STORED_RUN = ROOT / "tests" / "stored_runs" / "format-3" / "CartPole-v1"


def read_files(directory):
    paths = [path for path in directory.rglob("*") if path.is_file() and path.name != ".lock"]
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}


def write_run(directory, step):
    """Writes a minimal run whose only checkpoint is at `step`, and returns its directory."""
    shutil.rmtree(directory, ignore_errors=True)
    checkpoint = f"latest/{step:08d}-step-{step}"
    names = [f"{checkpoint}/manifest.json", f"{checkpoint}/state.json", f"latest/blobs/{step:032d}"]
    for name in [*names, "progress.csv", f"events.out.tfevents.{step}.0.tfdqn"]:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(f"{name} at step {step}")
    shutil.copy(STORED_RUN / "run.json", directory)
    return directory


def download_files(uri, directory):
    RemoteRunStorage(uri, "run").download(directory)
    return read_files(directory)


@pytest.fixture
def file_uri(tmp_path):
    return (tmp_path / "store").as_uri()


def test_s3_round_trip_restores_every_file_of_a_run(tmp_path, bucket, cartpole_run):
    storage = RemoteRunStorage(bucket.uri, "run")
    storage.upload(cartpole_run.run_dir)
    assert download_files(bucket.uri, tmp_path / "copy") == read_files(cartpole_run.run_dir)

    bucket.requests.clear()
    storage.upload(cartpole_run.run_dir)
    assert not [path for _, path in bucket.requests if re.search(r"/objects/.", path)]


def test_s3_upload_retries_a_failed_request(tmp_path, bucket):
    failures = iter([True, True])
    bucket.should_fail = lambda method, path: "/snapshots/0" in path and next(failures, False)
    RemoteRunStorage(bucket.uri, "run").upload(write_run(tmp_path / "run", 1))
    assert next(failures, None) is None
    assert download_files(bucket.uri, tmp_path / "copy") == read_files(tmp_path / "run")


def test_s3_failed_upload_keeps_the_previous_run_until_the_next_upload(tmp_path, bucket):
    storage = RemoteRunStorage(bucket.uri, "run")
    storage.upload(write_run(tmp_path / "run", 1))
    previous_files = read_files(tmp_path / "run")
    bucket.should_fail = lambda method, path: method != "GET" and "/snapshots/0" in path
    with pytest.raises(StorageError, match="Cannot write to --storage_path=s3://bucket-"):
        storage.upload(write_run(tmp_path / "run", 2), attempts=1)
    bucket.should_fail = lambda method, path: False
    assert download_files(bucket.uri, tmp_path / "copy") == previous_files

    storage.upload(write_run(tmp_path / "run", 3))
    assert download_files(bucket.uri, tmp_path / "copy") == read_files(tmp_path / "run")


def test_storage_errors_omit_credentials(bucket):
    check_storage(bucket.uri)
    bucket.should_fail = lambda method, path: True
    for uri in (bucket.uri, bucket.uri.replace("s3://", "unknown://"), f"{bucket.uri}&typo=1"):
        with pytest.raises(StorageError, match=bucket.name) as raised:
            check_storage(uri)
        assert ACCESS_KEY not in str(raised.value) and SECRET_KEY not in str(raised.value)


def test_truncated_uploads_are_ignored_and_replaced(tmp_path, file_uri):
    stored_run = tmp_path / "store" / "runs" / "run"
    RemoteRunStorage(file_uri, "run").upload(write_run(tmp_path / "old", 1))
    old_store = read_files(stored_run)
    RemoteRunStorage(file_uri, "run").upload(write_run(tmp_path / "new", 2))
    new_store = read_files(stored_run)
    assert len(new_store) == len(old_store)
    for name, content in ({n: c[:-1] for n, c in new_store.items()} | old_store).items():
        (stored_run / name).write_bytes(content)
    assert download_files(file_uri, tmp_path / "copy") == read_files(tmp_path / "old")

    RemoteRunStorage(file_uri, "run").upload(tmp_path / "new")
    assert download_files(file_uri, tmp_path / "copy") == read_files(tmp_path / "new")


@pytest.fixture
def outdated_run(tmp_path, file_uri):
    """A local run at step 1, whose stored copy has advanced to step 3."""
    for step in (1, 2, 3):
        RemoteRunStorage(file_uri, "run").upload(write_run(tmp_path / "worker", step))
    return write_run(tmp_path / "local", 1)


def test_download_keeps_users_files(tmp_path, file_uri, outdated_run):
    user_files = dict.fromkeys(["notes.txt", "latest/00000001-step-1/notes.txt"], b"notes")
    for name, content in user_files.items():
        (outdated_run / name).write_bytes(content)
    assert download_files(file_uri, outdated_run) == read_files(tmp_path / "worker") | user_files

    RemoteRunStorage(file_uri, "run").upload(outdated_run)
    assert b"notes" not in read_files(tmp_path / "store").values()


def test_download_of_a_corrupt_object_changes_nothing(tmp_path, file_uri, outdated_run):
    original_files = read_files(outdated_run)
    for path in tmp_path.glob("store/runs/run/objects/*"):
        path.write_bytes(path.read_bytes().replace(b"progress", b"PROGRESS"))
    with pytest.raises(StorageError, match="Checksum mismatch"):
        download_files(file_uri, outdated_run)
    assert read_files(outdated_run) == original_files


def test_download_refuses_a_run_in_use(file_uri, outdated_run):
    original_files = read_files(outdated_run)
    with RunDirectory(outdated_run).lock(), pytest.raises(RunBusyError):
        download_files(file_uri, outdated_run)
    assert read_files(outdated_run) == original_files


@pytest.mark.parametrize("operation", ["download", "adopt_local_run"])
@pytest.mark.parametrize("is_run", [True, False])
def test_diverged_local_directory_is_left_unchanged(file_uri, outdated_run, operation, is_run):
    write_run(outdated_run, 9)
    if not is_run:
        shutil.rmtree(outdated_run / "latest")
    original_files = read_files(outdated_run)
    with pytest.raises(TfdqnError, match="Both were left unchanged"):
        getattr(RemoteRunStorage(file_uri, "run"), operation)(outdated_run)
    assert read_files(outdated_run) == original_files


def test_local_run_is_uploaded_if_the_store_lacks_it(tmp_path, file_uri):
    RemoteRunStorage(file_uri, "run").adopt_local_run(write_run(tmp_path / "local", 1))
    assert download_files(file_uri, tmp_path / "copy") == read_files(tmp_path / "local")


def test_run_stored_file_by_file_is_migrated(tmp_path, file_uri):
    shutil.copytree(STORED_RUN, tmp_path / "store" / "runs" / "run")
    (tmp_path / "store" / "runs" / "run" / "evals.csv.sending").write_text("partial")
    assert download_files(file_uri, tmp_path / "copy") == read_files(STORED_RUN)
