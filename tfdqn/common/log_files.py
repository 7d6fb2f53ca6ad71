"""The names of a run's log files, shared by the loggers and the run directory."""

import re
import time
from pathlib import Path

from tfdqn.common.errors import TfdqnError
from tfdqn.common.files import list_directory
from tfdqn.common.records import EpisodeRecord, EvaluationRecord, ProgressRecord

CSV_COLUMNS = {
    "episodes.csv": EpisodeRecord._fields,
    "evals.csv": EvaluationRecord._fields,
    "progress.csv": ProgressRecord._fields,
    "scalars.csv": ("step", "name", "value"),
}
_EVENT_FILE_NAME = re.compile(r"events\.out\.tfevents\.\d+\.\d+\.tfdqn")


def make_event_file_name() -> str:
    """Returns a name that sorts after earlier ones. Unlike TensorFlow's, it has no host name."""
    return f"events.out.tfevents.{time.time():.6f}.tfdqn"


def list_event_files(directory: Path) -> list[Path]:
    """Returns the TensorBoard event files that tfdqn wrote in `directory`."""
    return [path for path in list_directory(directory) if _EVENT_FILE_NAME.fullmatch(path.name)]


def check_scalars_file(directory: Path) -> None:
    """Raises if scalars.csv is a user's file, which is possible in a run of format 1 to 3."""
    path = directory / "scalars.csv"
    if path.exists():
        with path.open("rb") as file:
            if file.readline().strip() != ",".join(CSV_COLUMNS[path.name]).encode():
                raise TfdqnError(f"{path} is not tfdqn's log of that name. Rename or move it.")
