"""A numbered sequence of checkpoints, with retention and fallback to the previous one."""

import contextlib
import logging
import re
from pathlib import Path

from tfdqn.checkpointing import checkpoints
from tfdqn.checkpointing.blob_store import BlobStore
from tfdqn.checkpointing.checkpoints import Checkpoint, CheckpointMetadata, TensorWriter
from tfdqn.common import files
from tfdqn.common.errors import CorruptFileError
from tfdqn.common.transitions import State

_DIRECTORY_NAME = re.compile(r"\d{8}-step-\d+")

_log = logging.getLogger(__name__)


class CheckpointManager:
    """A run's `latest` or `best` directory: the newest checkpoint and the valid one before it."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._blob_store = BlobStore(directory / "blobs")
        # The checkpoint last saved or loaded, which the next save retains, and its blobs.
        self._verified_path: Path | None = None
        self._verified_blob_names: set[str] = set()

    def list_paths(self) -> list[Path]:
        """Returns the checkpoint directories, newest first, without verifying them."""
        return list(filter(checkpoints.list_checkpoint_files, self._list_numbered_paths()))

    def save(
        self, metadata: CheckpointMetadata, write_tensors: TensorWriter, state: State | None = None
    ) -> None:
        """Writes a checkpoint, then removes all others except the last verified one."""
        with files.convert_os_errors("write to", self.directory, files.CHECKPOINTS_INTACT):
            older_paths = self._list_numbered_paths()
            index = int(older_paths[0].name[:8]) + 1 if older_paths else 0
            path = self.directory / f"{index:08d}-step-{metadata.step}"
            packed, blob_names = (None, set()) if state is None else self._blob_store.pack(state)
            checkpoints.write_checkpoint(path, metadata, write_tensors, packed, blob_names)
            for older_path in older_paths:
                if older_path != self._verified_path:
                    # Windows cannot remove a file that a reader has open; the next save retries.
                    with contextlib.suppress(PermissionError):
                        checkpoints.remove_checkpoint(older_path)
            self._blob_store.remove_unreferenced(blob_names | self._verified_blob_names)
        self._verified_path, self._verified_blob_names = path, blob_names

    def load_latest(self, verify_state: bool = False) -> Checkpoint:
        """Returns the newest valid checkpoint, with a warning if a newer one is corrupt.

        With `verify_state`, state.json and the blobs, which include replay, must be valid too.
        """
        errors: dict[Path, str] = {}
        # Listed again in each iteration, because a trainer may be saving concurrently.
        while path := next((path for path in self.list_paths() if path not in errors), None):
            try:
                checkpoint = Checkpoint.load(path)
                if verify_state:
                    checkpoint.read_packed_state()
                    for name in checkpoint.blob_names:
                        self._blob_store.read_blob(name)
            except CorruptFileError as error:
                errors[path] = str(error)
                continue
            if errors and max(errors) > path:
                message, step = errors[max(errors)], checkpoint.metadata.step
                _log.warning("%s Using the previous checkpoint, of step %d.", message, step)
            self._verified_path, self._verified_blob_names = path, checkpoint.blob_names
            return checkpoint
        cause = " ".join(dict.fromkeys(errors.values())) or f"{self.directory} has no checkpoint."
        raise CorruptFileError(
            f"{cause} Restore it from a backup, or start a new run with --tag or --overwrite."
        )

    def load_state(self, checkpoint: Checkpoint) -> State:
        """Returns the `state` that `checkpoint` was saved with."""
        state: State = self._blob_store.unpack(checkpoint.read_packed_state())
        return state

    def remove_all(self) -> None:
        """Removes every checkpoint and blob. Files that tfdqn did not write are kept."""
        for path in self._list_numbered_paths():
            checkpoints.remove_checkpoint(path)
        checkpoints.remove_staging_directory(self.directory)
        self._blob_store.remove_unreferenced(set())
        files.remove_directory_if_empty(self.directory)
        self._verified_path, self._verified_blob_names = None, set()

    def _list_numbered_paths(self) -> list[Path]:
        """Includes directories in which only a user's files remain."""
        paths = reversed(files.list_directory(self.directory))
        return [path for path in paths if _DIRECTORY_NAME.fullmatch(path.name)]
