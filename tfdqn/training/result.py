"""The result of `tfdqn.train`."""

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tfdqn.common.records import EpisodeRecord, EvaluationRecord, ProgressRecord
from tfdqn.training.parts import Parts

if TYPE_CHECKING:
    from tfdqn.loggers.csv_reader import Columns

_STOP_MESSAGES = {
    "success": "Reached the success threshold",
    "steps": "Reached the training limit",
    "time": "Reached --max_minutes",
    "interrupted": "Interrupted",
    "callback": "Stopped by a callback",
}
_RECORD_TYPES = {"episodes": EpisodeRecord, "evals": EvaluationRecord, "progress": ProgressRecord}
_COLUMN_TYPES = {
    name: {k: "int64" if kind is int else "float64" for k, kind in record.__annotations__.items()}
    for name, record in _RECORD_TYPES.items()
} | {"scalars": {"step": "int64", "name": "string", "value": "float64"}}


@dataclasses.dataclass(frozen=True)
class Result:
    """How a call of `train` ended. Counts and seconds are summed over resumes.

    The fields are those of `--json`.
    """

    steps: int
    updates: int
    seconds: float
    steps_per_second: float
    best_score: float | None  # Of the best checkpoint; None before the first evaluation.
    weights_sha256: str  # Of the final policy network.
    stop_reason: str  # success, steps, time, interrupted or callback.
    episodes: int
    run_dir: Path
    profile: dict[str, float]  # The seconds of this call, by activity.
    custom_parts: dataclasses.InitVar[Parts | None] = None

    def __post_init__(self, custom_parts: Parts | None) -> None:
        vars(self)["_parts"] = custom_parts

    def __getstate__(self) -> dict[str, Any]:
        # Factories are often lambdas, which would stop a worker process from returning the result.
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    @property
    def parts(self) -> Parts | None:
        """The parts that were passed to `train`; None after unpickling."""
        return vars(self).get("_parts")

    @property
    def curves(self) -> dict[str, Columns]:
        """The tables "episodes", "evals", "progress" and "scalars", read from the run's CSV files.

        Each is a dict of columns shaped (rows,), which `pandas.DataFrame` accepts.
        """
        from tfdqn.loggers.csv_reader import read_columns

        return {
            name: read_columns(self.run_dir / f"{name}.csv", column_types)
            for name, column_types in _COLUMN_TYPES.items()
        }


def format_result(result: Result) -> str:
    """Returns one line with the stop reason, the counts, the speed and the best score."""
    best = "" if result.best_score is None else f" Best score: {result.best_score:.2f}."
    return (
        f"{_STOP_MESSAGES[result.stop_reason]} after {result.steps:,} steps and {result.updates:,} "
        f"updates, in {result.seconds:,.0f} s ({result.steps_per_second:,.0f} steps/s).{best}"
    )
