"""One checkpoint: a directory that is written atomically and verified before it is used."""

import dataclasses
import json
import re
import shutil
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

from tfdqn.checkpointing.blob_store import read_required_file, read_verified_file
from tfdqn.checkpointing.migrations import migrate_spec
from tfdqn.common import files
from tfdqn.common.errors import CorruptFileError
from tfdqn.common.specs import EnvSpec
from tfdqn.config.formats import FORMAT_VERSION, check_version, migrate_config
from tfdqn.config.schema import ResolvedConfig

MANIFEST = "manifest.json"
_STATE_FILE = "state.json"
_CHECKPOINT_FILE_NAME = re.compile(r"manifest\.json|state\.json|tensors\.(index|data-\d+-of-\d+)")
_STAGING_DIRECTORY = ".partial"

type TensorWriter = Callable[[Path], None]  # Writes the tensor files into the given directory.


@dataclasses.dataclass(frozen=True)
class CheckpointMetadata:
    """Everything needed to rebuild a checkpoint's agent without any other file of the run."""

    config: ResolvedConfig
    spec: EnvSpec
    parts: tuple[str, ...]  # The names of the custom parts that the agent was built with.
    step: int = 0
    score: float | None = None  # Of these weights; in a latest checkpoint, the best so far.


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    """A loaded checkpoint whose manifest and tensor files passed their checksums."""

    path: Path
    format_version: int  # The version that it was written in; metadata.config is migrated.
    metadata: CheckpointMetadata
    tensor_files: dict[str, bytes]  # In memory, because a trainer may remove the files at any time.
    state_checksum: str  # Empty if the checkpoint holds only the policy.
    blob_names: set[str]

    @classmethod
    def load(cls, path: Path) -> Checkpoint:
        """Loads the checkpoint directory `path`, or raises `CorruptFileError`."""
        content = _read_manifest(path / MANIFEST)
        check_version(content["format"], path)
        checksums = dict(content["files"])
        state_checksum = checksums.pop(_STATE_FILE, "")
        tensor_files = {
            name: read_verified_file(path / name, checksum) for name, checksum in checksums.items()
        }
        metadata = CheckpointMetadata(
            config=ResolvedConfig(**migrate_config(content["settings"], content["format"])),
            spec=EnvSpec.from_json(migrate_spec(content["spec"], content["format"])),
            parts=tuple(content["parts"]),
            step=content["step"],
            score=content["score"],
        )
        blob_names = set(content["blobs"])
        return cls(path, content["format"], metadata, tensor_files, state_checksum, blob_names)

    def read_packed_state(self) -> Any:
        """Returns the verified content of state.json, for `BlobStore.unpack`."""
        return json.loads(read_verified_file(self.path / _STATE_FILE, self.state_checksum))


def write_checkpoint(
    path: Path,
    metadata: CheckpointMetadata,
    write_tensors: TensorWriter,
    packed_state: Any = None,
    blob_names: Collection[str] = (),
) -> None:
    """Writes the checkpoint directory `path`, replacing any checkpoint that is there.

    `packed_state` and `blob_names` are the result of `BlobStore.pack`.
    """
    staging = path.with_name(_STAGING_DIRECTORY)
    remove_staging_directory(path.parent)
    staging.mkdir(parents=True)
    try:
        write_tensors(staging)
        if packed_state is not None:
            (staging / _STATE_FILE).write_bytes(json.dumps(packed_state).encode())
        _write_manifest(staging, metadata, blob_names)
        for file in staging.iterdir():
            files.sync_file(file)
        files.sync_directory(staging)
        remove_checkpoint(path)
        if path.exists():  # It holds a user's files, so it cannot be replaced by a rename.
            for file in sorted(staging.iterdir(), key=lambda file: file.name == MANIFEST):
                file.replace(path / file.name)
            files.sync_directory(path)
        else:
            staging.rename(path)
        files.sync_directory(path.parent)
        files.sync_directory(path.parent.parent)
    finally:
        remove_staging_directory(path.parent)


def list_checkpoint_files(path: Path) -> list[Path]:
    """Returns the files that tfdqn wrote in the checkpoint directory `path`, the manifest first."""
    entries = files.list_directory(path)
    return [entry for entry in entries if _CHECKPOINT_FILE_NAME.fullmatch(entry.name)]


def remove_checkpoint(path: Path) -> None:
    """Removes the files that tfdqn wrote in `path`, and `path` itself if it is then empty."""
    if not path.is_symlink():  # A link was made by the user, and its target is outside the run.
        for file in list_checkpoint_files(path):
            file.unlink()
        files.remove_directory_if_empty(path)


def remove_staging_directory(parent: Path) -> None:
    """Removes the hidden directory that an interrupted `write_checkpoint` left in `parent`."""
    shutil.rmtree(parent / _STAGING_DIRECTORY, ignore_errors=True)


def _write_manifest(
    directory: Path, metadata: CheckpointMetadata, blob_names: Collection[str]
) -> None:
    paths = sorted(directory.iterdir())
    content = {
        "format": FORMAT_VERSION,
        "step": metadata.step,
        "score": metadata.score,
        "settings": metadata.config.get_stored_settings(),
        "spec": metadata.spec.to_json(),
        "parts": metadata.parts,
        "files": {path.name: files.compute_checksum(path.read_bytes()) for path in paths},
        "blobs": sorted(blob_names),
    }
    manifest = {"checksum": _compute_manifest_checksum(content), "content": content}
    (directory / MANIFEST).write_bytes(json.dumps(manifest, indent=1).encode())


def _read_manifest(path: Path) -> dict[str, Any]:
    data = read_required_file(path)
    try:
        manifest = json.loads(data)
        content: dict[str, Any] = manifest["content"]
        expected = manifest["checksum"]
    except ValueError, KeyError, TypeError:
        raise CorruptFileError(f"{path} is not a valid manifest.") from None
    if (actual := _compute_manifest_checksum(content)) != expected:
        raise CorruptFileError(f"Checksum mismatch in {path}: expected {expected}, got {actual}.")
    return content


def _compute_manifest_checksum(content: dict[str, Any]) -> str:
    return files.compute_checksum(json.dumps(content).encode())
