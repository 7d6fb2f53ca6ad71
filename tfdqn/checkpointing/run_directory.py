"""The run directory: its location, creation, replacement and top-level files."""

import contextlib
import json
import logging
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tfdqn.checkpointing import checkpoints, locking
from tfdqn.checkpointing.checkpoints import MANIFEST, Checkpoint
from tfdqn.checkpointing.manager import CheckpointManager
from tfdqn.common import files, log_files
from tfdqn.common.errors import CorruptFileError, TfdqnError, format_suggestion
from tfdqn.config import flag_files
from tfdqn.config.formats import FORMAT_VERSION, check_version, migrate_config
from tfdqn.config.schema import SETTINGS, Config, ResolvedConfig

_INFO_FILE = "run.json"
# Marks a run that is being created. Renaming it to run.json commits the run atomically.
_PENDING_INFO_FILE = ".run.json.pending"
_MAX_NAME_BYTES = 200  # File systems allow 255.

_log = logging.getLogger(__name__)


def get_run_directory(config: Config) -> Path:
    """Returns <ckpt_dir>/<game>[-<tag>]. `config.game` must be the canonical environment id."""
    env_name = re.sub(r"[^\w.-]|^\.", "_", config.game.rpartition(":")[2])
    name = f"{env_name}-{config.tag}" if config.tag else env_name
    if not name.isprintable() or re.search(r"[/\\]", name) or not env_name:
        raise TfdqnError(
            f"--tag={config.tag!r} must be a plain name, without slashes or control characters, "
            "so that the run stays inside --ckpt_dir."
        )
    if len(name.encode()) > _MAX_NAME_BYTES:
        raise TfdqnError(f"--game and --tag together must be at most {_MAX_NAME_BYTES} bytes long.")
    return Path(config.ckpt_dir).expanduser() / name


class RunDirectory:
    """The directory that holds one run. Constructing it performs no I/O.

    Reading needs no lock. Call the methods that write only inside `lock()`.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.latest = CheckpointManager(path / "latest")
        self.best = CheckpointManager(path / "best")
        self.evaluated_directory = path / "evaluated"
        self.flags_path = path / "flags.cfg"
        self._lock = locking.DirectoryLock(path)

    @property
    def is_vacant(self) -> bool:
        """Whether the directory is missing, is empty, or holds an interrupted `create`."""
        if self.path.is_file():
            return False
        names = {entry.name for entry in files.list_directory(self.path)}
        if _PENDING_INFO_FILE in names:
            return _INFO_FILE not in names
        return all(name == "lost+found" or locking.is_lock_file(name) for name in names)

    def lock(self) -> contextlib.AbstractContextManager[None]:
        """Creates the directory if needed and excludes other trainers, or raises `RunBusyError`.

        On exit, a directory that this call created is removed if nothing was written to it.
        """
        return self._lock.hold()

    def check_lock(self) -> None:
        """Raises `RunBusyError` if another trainer may have taken over the lock."""
        self._lock.check_not_lost()

    def check_can_overwrite(self) -> None:
        """Raises `TfdqnError` unless the directory is vacant or holds a run, even a corrupt one."""
        if not (self.is_vacant or self.latest.list_paths() or self.best.list_paths()):
            self.read_info()
        with files.convert_os_errors("read", self.path):
            log_files.check_scalars_file(self.path)

    @contextlib.contextmanager
    def create(
        self, config: ResolvedConfig, made_by: list[dict[str, Any]], *, overwrite: bool = False
    ) -> Iterator[None]:
        """Creates a run in place. The `with` block writes the logs and the first checkpoint.

        With `overwrite`, the files of an existing run are removed on entry; files that tfdqn did
        not write are kept. After a crash at any point, the directory holds the whole old run,
        holds the whole new run, or is vacant. See `write_info` for the other arguments.
        """
        if not (overwrite or self.is_vacant):
            raise TfdqnError(f"{self.path} is not empty. Use another --tag, or --overwrite.")
        self.check_can_overwrite()
        info_path, pending_path = self.path / _INFO_FILE, self.path / _PENDING_INFO_FILE
        with files.convert_os_errors("create a run in", self.path):
            if info_path.exists():
                info_path.replace(pending_path)
            pending_path.touch()
            files.sync_directory(self.path)
            self._remove_run_files()
        yield
        with files.convert_os_errors("create a run in", self.path):
            self._write_info_files(pending_path, config, made_by)
            pending_path.replace(info_path)
            files.sync_directory(self.path)
            with contextlib.suppress(PermissionError):  # The parent need not be readable.
                files.sync_directory(self.path.parent)

    def write_info(self, config: ResolvedConfig, made_by: list[dict[str, Any]]) -> None:
        """Writes flags.cfg and run.json. `made_by` has the provenance of each training machine."""
        with files.convert_os_errors("write to", self.path, files.CHECKPOINTS_INTACT):
            self._write_info_files(self.path / _INFO_FILE, config, made_by)

    def read_info(self) -> dict[str, Any]:
        """Returns the content of run.json. Raises `TfdqnError` unless this is a readable run."""
        path = self.path / _INFO_FILE
        if self.is_vacant:
            run_names = [other.parent.name for other in self.path.parent.glob(f"*/{_INFO_FILE}")]
            hint = format_suggestion(self.path.name, run_names)
            raise TfdqnError(
                f"There is no run at {self.path}."
                + (hint or " Train one, or check --tag and --ckpt_dir.")
            )
        with files.convert_os_errors("read", path):
            try:
                info: dict[str, Any] = json.loads(path.read_bytes())
                check_version(info["format"], self.path)
                if info["format"] < 1 or any(entry["cpu"] is None for entry in info["made_by"]):
                    raise ValueError
            except FileNotFoundError, NotADirectoryError:
                raise CorruptFileError(
                    f"{path} is missing, so {self.path} is corrupt or is not a run directory. "
                    "It was not modified."
                ) from None
            except ValueError, LookupError, TypeError:
                raise CorruptFileError(f"{path} is corrupt. Restore it from a backup.") from None
        return info

    def read_flags(self) -> dict[str, Any]:
        """Returns the settings in flags.cfg, migrated to the current format."""
        format_version = self.read_info()["format"]
        return migrate_config(flag_files.read(self.flags_path, SETTINGS), format_version)

    def load_checkpoint(self, selector: str = "best") -> Checkpoint:
        """Returns the "best" or "latest" checkpoint, without verifying its training state."""
        self.read_info()
        if selector == "best" and self.best.list_paths():
            return self.best.load_latest()
        checkpoint = self.latest.load_latest()
        if selector == "best":
            _log.warning("%s has no best checkpoint. Using the latest.", self.path)
        return checkpoint

    def _write_info_files(
        self, info_path: Path, config: ResolvedConfig, made_by: list[dict[str, Any]]
    ) -> None:
        info = {"format": FORMAT_VERSION, "made_by": made_by}
        files.write_atomically(
            self.flags_path, [flag_files.render_run_flags(config.get_stored_settings()).encode()]
        )
        files.write_atomically(info_path, [json.dumps(info, indent=1).encode()])

    def _remove_run_files(self) -> None:
        self.latest.remove_all()
        self.best.remove_all()
        for path in files.list_directory(self.evaluated_directory):
            if re.fullmatch(r"step-\d+", path.name):
                checkpoints.remove_checkpoint(path)
        checkpoints.remove_staging_directory(self.evaluated_directory)
        files.remove_directory_if_empty(self.evaluated_directory)
        result_paths = [self.path / name for name in log_files.CSV_COLUMNS]
        for path in [self.flags_path, *result_paths, *log_files.list_event_files(self.path)]:
            path.unlink(missing_ok=True)
        if _is_sweep_result(self.path / "final.json"):
            (self.path / "final.json").unlink()


def _is_sweep_result(path: Path) -> bool:
    """Outside a sweep, a file with the name of a sweep's result is the user's."""
    try:
        return {"asked", "weights_sha256"} <= json.loads(path.read_bytes()).keys()
    except OSError, ValueError, AttributeError:
        return False


def find_checkpoint(path: Path, selector: str = "best") -> Checkpoint:
    """Loads a checkpoint.

    Args:
        path: A run directory, its `best` or `latest` directory, or a checkpoint directory.
        selector: "best", "latest", or a directory, which may be relative to `path`.
    """
    if selector.lower() not in ("best", "latest"):
        candidates = [Path(selector).expanduser(), path / selector]
        if not (directories := [candidate for candidate in candidates if candidate.is_dir()]):
            raise TfdqnError(f"--checkpoint must be best, latest or a directory, not {selector!r}.")
        path, selector = directories[0], "best"
    if (path / MANIFEST).exists():
        return Checkpoint.load(path)
    if (manager := CheckpointManager(path)).list_paths():
        return manager.load_latest()
    return RunDirectory(path).load_checkpoint(selector.lower())
