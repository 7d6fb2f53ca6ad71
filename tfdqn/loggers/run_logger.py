"""Writes a run's records to CSV files and TensorBoard."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from tfdqn.common import files
from tfdqn.common.errors import TfdqnError
from tfdqn.common.log_files import CSV_COLUMNS, check_scalars_file
from tfdqn.common.records import EpisodeRecord, EvaluationRecord, ProgressRecord
from tfdqn.common.transitions import State
from tfdqn.loggers.csv_log import CsvLog
from tfdqn.loggers.tensorboard_log import TensorBoardLog

_EVENTS_KEY = "events.out.tfevents"


def _make_tags(prefix: str, fields: Sequence[str], *omitted: str) -> dict[str, str]:
    return {field: f"{prefix}/{field}" for field in fields if field not in ("step", *omitted)}


# The TensorBoard tag of each column, by CSV file.
_TAGS = {
    "episodes.csv": _make_tags("episode", EpisodeRecord._fields, "episode"),
    "evals.csv": _make_tags("eval", EvaluationRecord._fields, "seconds", "episodes"),
    "progress.csv": _make_tags("train", ProgressRecord._fields, "seconds"),
}
_RESERVED_TAGS = {"settings", "train/q", "eval/clip"}.union(*map(dict.values, _TAGS.values()))


class RunLogger:
    """The CSV files and the TensorBoard event file of one run.

    Call `create` or `restore` before logging. Checkpoints contain the logs and `restore` rewrites
    them, so they end exactly at the checkpoint and no step is logged twice.

    Args:
        directory: The run directory.
        settings: The run's stored settings. TensorBoard shows them redacted.
        clip_fps: Frames per second of evaluation clips.
    """

    def __init__(self, directory: Path, settings: Mapping[str, Any], clip_fps: float) -> None:
        self._directory, self._settings, self._clip_fps = directory, settings, clip_fps
        self._csv_logs: dict[str, CsvLog] = {}
        self._tensorboard: TensorBoardLog
        self._exit_stack = contextlib.ExitStack()

    def create(self) -> None:
        """Starts empty logs."""
        self.restore({name: [_format_header(name)] for name in CSV_COLUMNS} | {_EVENTS_KEY: []})

    def state(self) -> State:
        """Returns the content of each log as a lazy iterator of bytes."""
        with self._convert_os_errors():
            self._flush()
        logs = self._csv_logs | {_EVENTS_KEY: self._tensorboard}
        # Reading the open descriptors is unaffected by a spreadsheet that replaces the files.
        return {key: _read_chunks(log.file) for key, log in logs.items()}

    def restore(self, state: State) -> None:
        """Rewrites the logs from `state`. Formats 1 to 3 lack scalars.csv, which starts empty."""
        self.close()  # Windows cannot replace an open file.
        with self._convert_os_errors():
            if "scalars.csv" not in state:
                check_scalars_file(self._directory)
                state = state | {"scalars.csv": [_format_header("scalars.csv")]}
            for name in CSV_COLUMNS:
                self._csv_logs[name] = CsvLog(self._directory / name, state[name])
                self._exit_stack.callback(self._csv_logs[name].close)
            self._tensorboard = TensorBoardLog(self._directory, self._settings, state[_EVENTS_KEY])
            self._exit_stack.callback(self._tensorboard.close)

    def log_episode(self, record: EpisodeRecord) -> None:
        """Logs a finished training episode."""
        with self._convert_os_errors():
            self._write_record("episodes.csv", record)

    def log_progress(self, record: ProgressRecord, q_values: np.ndarray) -> None:
        """Logs `record` and a histogram of the finite `q_values` (any shape), and flushes."""
        with self._convert_os_errors():
            self._tensorboard.write_histogram(record.step, "train/q", q_values)
            self._write_record("progress.csv", record)
            self._flush()

    def log_evaluation(self, record: EvaluationRecord, clip: Sequence[np.ndarray] = ()) -> None:
        """Logs `record` and any `clip` of uint8 [height, width, 3] frames, and flushes."""
        with self._convert_os_errors():
            if clip:
                self._tensorboard.write_clip(record.step, "eval/clip", clip, self._clip_fps)
            self._write_record("evals.csv", record)
            self._flush()

    def log_scalars(self, step: int, values: Mapping[str, float]) -> None:
        """Logs named scalars to scalars.csv and TensorBoard.

        A name is its TensorBoard tag, with the suffix "_custom" if a built-in series has that tag.
        """
        scalars = {name: _parse_scalar(name, value) for name, value in values.items()}
        if not scalars:
            return
        with self._convert_os_errors():
            values_by_tag = {}
            for name, value in scalars.items():
                self._csv_logs["scalars.csv"].write_row((step, name, value))
                values_by_tag[f"{name}_custom" if name in _RESERVED_TAGS else name] = value
            self._tensorboard.write_scalars(step, values_by_tag)

    def close(self) -> None:
        """Closes the files. Errors are ignored, because every save has flushed and checked them."""
        with contextlib.suppress(OSError):
            self._exit_stack.close()

    def _write_record(
        self, file_name: str, record: EpisodeRecord | ProgressRecord | EvaluationRecord
    ) -> None:
        self._csv_logs[file_name].write_row(record)
        values_by_tag = {tag: getattr(record, field) for field, tag in _TAGS[file_name].items()}
        self._tensorboard.write_scalars(record.step, values_by_tag)

    def _flush(self) -> None:
        for log in self._csv_logs.values():
            log.flush()
        self._tensorboard.flush()

    def _convert_os_errors(self) -> contextlib.AbstractContextManager[None]:
        return files.convert_os_errors("write logs to", self._directory, files.CHECKPOINTS_INTACT)


def _format_header(file_name: str) -> bytes:
    return f"{','.join(CSV_COLUMNS[file_name])}\n".encode()


def _parse_scalar(name: object, value: Any) -> float:
    if not isinstance(name, str) or not name or not name.isprintable():
        raise TfdqnError(f"A scalar's name must be a nonempty printable string, got {name!r}.")
    try:
        return float(value)
    except TypeError, ValueError, OverflowError:
        raise TfdqnError(
            f"The scalar {name!r} must be a real number, got a {type(value).__name__}."
        ) from None


def _read_chunks(file: BinaryIO) -> Iterator[bytes]:
    file.seek(0)
    while chunk := file.read(files.CHUNK_BYTES):
        yield chunk
