"""Copies runs to and from an object store, for nodes without a shared file system.

A run is stored under <storage_path>/runs/<run name>/ as:

    objects/<checksum>                 the content of each file
    snapshots/<number>-<checksum>      JSON that maps the run's paths to objects

A snapshot is written after its objects, and every name contains the checksum of its content. A
reader therefore detects a partial upload, and the store needs neither rename nor atomic writes.
"""

import contextlib
import json
import re
import tempfile
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import pyarrow.fs
import tenacity

from tfdqn.checkpointing.checkpoints import MANIFEST
from tfdqn.checkpointing.run_directory import RunDirectory
from tfdqn.common import log_files
from tfdqn.common.errors import TfdqnError
from tfdqn.common.files import compute_checksum, remove_directory_if_empty, write_atomically
from tfdqn.sweep.redaction import redact_uri

RETRY_WAIT = tenacity.wait_exponential(multiplier=0.5, max=60)  # 0.5 s, 1 s, 2 s, ...
_DEFAULT_ATTEMPTS = 6

# The files that tfdqn writes in a run. No other file is uploaded, replaced or deleted.
_RUN_FILE = re.compile(
    "|".join(map(re.escape, ["run.json", "flags.cfg", "final.json", *log_files.CSV_COLUMNS]))
    + r"|events\.out\.tfevents\.[\d.]+\.tfdqn"
    r"|(latest|best)/blobs/[0-9a-f]{32}"
    r"|((latest|best)/\d{8}-|evaluated/)step-\d+"
    r"/(manifest\.json|state\.json|tensors\.(index|data-\d+-of-\d+))"
)
_SNAPSHOT_NAME = re.compile(r"\d{8}-[0-9a-f]{32}")


class StorageError(TfdqnError):
    """An operation on --storage_path failed. The same operation may succeed later."""


class _Snapshot(NamedTuple):
    number: int
    files: dict[str, str]  # Checksums by POSIX path, relative to the run directory.
    history: list[str]  # The manifest checksums of every latest checkpoint uploaded so far.


def check_storage(uri: str) -> None:
    """Raises StorageError unless a file can be written to and deleted from the store at `uri`."""

    def write_probe() -> None:
        file_system, root = pyarrow.fs.FileSystem.from_uri(uri)
        probe_path = PurePosixPath(root, "runs", f".probe-{uuid.uuid4().hex}")
        file_system.create_dir(str(probe_path.parent))
        file_system.open_output_stream(str(probe_path)).close()
        file_system.delete_file(str(probe_path))

    _retry(write_probe, uri, "write to", attempts=2)


class RemoteRunStorage:
    """The copy of one run in an object store. Failed operations are retried with backoff."""

    def __init__(self, uri: str, run_name: str) -> None:
        self._uri, self._run_name = uri, run_name
        self._file_system, root = _retry(lambda: pyarrow.fs.FileSystem.from_uri(uri), uri, "open")
        self._root = PurePosixPath(root, "runs", run_name)
        # An interrupted upload can leave a truncated object, so existence alone proves nothing.
        self._verified_objects: set[str] = set()
        self._checksum_cache: dict[tuple[Path, int, int, int], str] = {}

    def upload(self, run_directory: Path, attempts: int = _DEFAULT_ATTEMPTS) -> None:
        """Makes `run_directory` the stored run. Transfers only the content that the store lacks.

        Raises StorageError after `attempts` failures; the previous snapshot is then still valid.
        """
        _retry(lambda: self._upload(run_directory), self._uri, "write to", attempts)

    def download(self, run_directory: Path) -> None:
        """Updates `run_directory` to the stored run, if there is one.

        Nothing changes until every file is downloaded and verified. Raises TfdqnError if the local
        run is in use, or has a checkpoint that the stored run does not descend from.
        """
        _retry(lambda: self._download(run_directory), self._uri, "download from")

    def adopt_local_run(self, run_directory: Path) -> None:
        """Uploads a run that exists only in `run_directory`, so that a worker continues it.

        If the store has the run, raises TfdqnError unless `download` could update the local one.
        """
        if RunDirectory(run_directory).is_vacant:
            return
        if snapshot := _retry(self._load_snapshot, self._uri, "download from"):
            self._check_is_ancestor(run_directory, snapshot)
            return
        RunDirectory(run_directory).read_info()
        log_files.check_scalars_file(run_directory)
        with RunDirectory(run_directory).lock():
            self.upload(run_directory)

    def _upload(self, run_directory: Path) -> None:
        files = self._compute_checksums(run_directory)
        for directory in ("objects", "snapshots"):
            self._file_system.create_dir(str(self._root / directory))
        stored_objects = set(self._list_files("objects"))
        self._verified_objects &= stored_objects
        for name, object_name in files.items():
            if object_name not in self._verified_objects:
                self._write_file(f"objects/{object_name}", (run_directory / name).read_bytes())
                self._verified_objects.add(object_name)

        old_snapshot_names = self._list_files("snapshots")
        previous = self._read_newest_snapshot(old_snapshot_names) or _Snapshot(0, {}, [])
        history = list(dict.fromkeys([*previous.history, *_get_checkpoint_ids(files)]))
        content = json.dumps({"files": files, "history": history}).encode()
        snapshot_name = f"{previous.number + 1:08d}-{compute_checksum(content)}"
        self._write_file(f"snapshots/{snapshot_name}", content)

        for directory, obsolete_names in [
            ("snapshots", set(old_snapshot_names) - {snapshot_name}),
            ("objects", stored_objects - set(files.values())),
        ]:
            for name in obsolete_names:
                with contextlib.suppress(OSError):  # The next upload deletes it.
                    self._file_system.delete_file(str(self._root / directory / name))

    def _download(self, run_directory: Path) -> None:
        snapshot = self._load_snapshot()
        if snapshot is None:
            return
        self._check_is_ancestor(run_directory, snapshot)
        with _make_staging_directory(run_directory) as staging_directory:
            local_files = self._compute_checksums(run_directory)
            changed_names = [
                n for n, value in snapshot.files.items() if local_files.get(n) != value
            ]
            for name in changed_names:
                content = self._read_object(snapshot.files[name])
                (staging_directory / name).parent.mkdir(parents=True, exist_ok=True)
                write_atomically(staging_directory / name, [content])
            with RunDirectory(run_directory).lock():
                self._check_is_ancestor(run_directory, snapshot)  # It may have trained meanwhile.
                for name in sorted(changed_names, key=_get_commit_rank):
                    (run_directory / name).parent.mkdir(parents=True, exist_ok=True)
                    (staging_directory / name).replace(run_directory / name)
                for name in local_files.keys() - snapshot.files.keys():
                    if "/" in name or name.startswith("events."):  # Superseded by newer files.
                        (run_directory / name).unlink(missing_ok=True)
                        remove_directory_if_empty((run_directory / name).parent)

    def _check_is_ancestor(self, run_directory: Path, snapshot: _Snapshot) -> None:
        """Raises TfdqnError if replacing the local files with `snapshot` would lose any work."""
        log_files.check_scalars_file(run_directory)
        local_files = self._compute_checksums(run_directory)
        if checkpoint_ids := _get_checkpoint_ids(local_files):
            is_ancestor = checkpoint_ids[-1] in snapshot.history
        else:  # An interrupted download, or a directory that is not a run.
            top_level_names = [name for name in local_files if "/" not in name]
            is_ancestor = all(snapshot.files.get(n) == local_files[n] for n in top_level_names)
        if not is_ancestor:
            raise TfdqnError(
                f"{run_directory} has changes that runs/{self._run_name} in --storage_path lacks. "
                "Both were left unchanged. Move the one that should not be continued."
            )

    def _load_snapshot(self) -> _Snapshot | None:
        snapshot = self._read_newest_snapshot(self._list_files("snapshots"))
        if snapshot is None and "run.json" in self._list_files(""):
            self._migrate_plain_copy()
            snapshot = self._read_newest_snapshot(self._list_files("snapshots"))
        return snapshot

    def _migrate_plain_copy(self) -> None:
        """Creates a snapshot of a run that an earlier release stored file by file."""
        with tempfile.TemporaryDirectory() as directory:
            for name in filter(_RUN_FILE.fullmatch, self._list_files("", recursive=True)):
                Path(directory, name).parent.mkdir(parents=True, exist_ok=True)
                Path(directory, name).write_bytes(self._read_file(name))
            self._upload(Path(directory))

    def _read_newest_snapshot(self, names: list[str]) -> _Snapshot | None:
        for name in sorted(filter(_SNAPSHOT_NAME.fullmatch, names), reverse=True):
            number, expected_checksum = name.split("-")
            content = self._read_file(f"snapshots/{name}")
            if compute_checksum(content) == expected_checksum:
                fields = json.loads(content)
                files = {n: value for n, value in fields["files"].items() if _RUN_FILE.fullmatch(n)}
                return _Snapshot(int(number), files, fields["history"])
        return None

    def _read_object(self, name: str) -> bytes:
        content = self._read_file(f"objects/{name}")
        if (actual := compute_checksum(content)) != name:
            raise OSError(f"Checksum mismatch in {self._root}/objects/{name}: got {actual}")
        self._verified_objects.add(name)
        return content

    def _compute_checksums(self, run_directory: Path) -> dict[str, str]:
        """Returns the checksums of the run's own files, by relative POSIX path."""
        checksums, cache = {}, {}
        for path in sorted(run_directory.rglob("*")):
            name = path.relative_to(run_directory).as_posix()
            if _RUN_FILE.fullmatch(name):
                status = path.stat()
                key = (path, status.st_ino, status.st_size, status.st_mtime_ns)
                # Blobs are immutable, and rereading the whole replay at every save would be slow.
                cached = self._checksum_cache.get(key) if "/blobs/" in name else None
                checksums[name] = cache[key] = cached or compute_checksum(path.read_bytes())
        self._checksum_cache = cache
        return checksums

    def _list_files(self, directory: str, recursive: bool = False) -> list[str]:
        base = self._root / directory
        selector = pyarrow.fs.FileSelector(str(base), allow_not_found=True, recursive=recursive)
        infos = self._file_system.get_file_info(selector)
        return [str(PurePosixPath(info.path).relative_to(base)) for info in infos if info.is_file]

    def _read_file(self, name: str) -> bytes:
        with self._file_system.open_input_stream(str(self._root / name)) as stream:
            return bytes(stream.read())

    def _write_file(self, name: str, content: bytes) -> None:
        with self._file_system.open_output_stream(str(self._root / name)) as stream:
            stream.write(content)


def _retry[T](
    operation: Callable[[], T], uri: str, verb: str, attempts: int = _DEFAULT_ATTEMPTS
) -> T:
    """Returns `operation()`, or raises a StorageError without the credentials of `uri`."""
    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(OSError),
        stop=tenacity.stop_after_attempt(attempts),
        wait=RETRY_WAIT,
        reraise=True,
    )
    try:
        return retrying(operation)
    except (OSError, pyarrow.ArrowException) as error:
        message = f"Cannot {verb} --storage_path={uri} ({' '.join(str(error).split())})"
        raise StorageError(redact_uri(message, uri)) from None


def _get_checkpoint_ids(files: dict[str, str]) -> list[str]:
    """Returns the manifest checksums of the latest checkpoints in `files`, oldest first."""
    return [files[n] for n in sorted(files) if n.startswith("latest/") and n.endswith(MANIFEST)]


def _get_commit_rank(name: str) -> tuple[bool, bool, bool]:
    """Orders files so that a manifest follows its data, and final.json follows everything."""
    return name == "final.json", "/" not in name, name.endswith(MANIFEST)


@contextlib.contextmanager
def _make_staging_directory(run_directory: Path) -> Iterator[Path]:
    """Yields a temporary directory on the same file system as `run_directory`."""
    parent = run_directory if run_directory.is_dir() else run_directory.parent
    parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".download-", dir=parent) as directory:
        yield Path(directory)
