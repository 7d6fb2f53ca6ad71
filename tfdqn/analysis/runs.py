"""Reads runs from their directories, and groups those that differ only in seed."""

import dataclasses
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from tfdqn.checkpointing.run_directory import RunDirectory
from tfdqn.common.errors import CorruptFileError
from tfdqn.config.redaction import redact_settings
from tfdqn.config.schema import SETTINGS, Config
from tfdqn.config.settings import Scope, format_value
from tfdqn.loggers.csv_reader import Columns, read_columns

type RunPaths = Iterable[str | os.PathLike[str]]

# Runs that agree in these settings are replicates of one experiment.
_EXPERIMENT_SETTINGS = [
    *("game", "preset", "train_steps", "train_episodes", "eval_eps", "dataset"),
    *(name for name, s in SETTINGS.items() if s.scope is Scope.FIXED and name != "seed"),
]
_PLOTTED_COLUMNS = {
    "episodes": ("step", "score"),
    "evals": ("step", "seconds", "mean", "stderr", "predicted_q", "real_return"),
    "progress": ("step", "seconds", "loss", "q_mean", "q_std", "exploration", "steps_per_second"),
}


@dataclasses.dataclass(frozen=True)
class Run:
    """The settings and logs of one training run.

    Attributes:
        name: The name of the run directory.
        config: The stored settings, not redacted.
        tables: The columns of `episodes`, `evals` and `progress`, each shaped (rows,).
        best_score: The score of the best checkpoint, or None if there is no readable one.
    """

    name: str
    config: Config
    tables: dict[str, Columns]
    best_score: float | None


@dataclasses.dataclass(frozen=True)
class RunGroup:
    """Runs that differ only in seed. `index` is the group's position, which selects its color."""

    index: int
    label: str
    runs: list[Run]

    @property
    def config(self) -> Config:
        """The settings of the first run."""
        return self.runs[0].config

    @property
    def env_id(self) -> str:
        """The redacted `game` setting."""
        return _format_redacted(self.config, "game")


def read_runs(paths: RunPaths) -> list[Run]:
    """Reads each distinct run in `paths`, which are run directories or directories of runs."""
    run_dirs: dict[Path, Path] = {}
    for path in paths:
        run_dirs |= {
            run_dir.resolve(): run_dir for run_dir in _list_run_dirs(Path(path).expanduser())
        }
    return [read_run(run_dir) for run_dir in run_dirs.values()]


def read_run(run_dir: Path) -> Run:
    """Reads the plotted columns of a run, which may be in progress."""
    directory = RunDirectory(run_dir)
    config = Config(**directory.read_flags())
    tables = {
        name: read_columns(run_dir / f"{name}.csv", dict.fromkeys(columns, "float64"))
        for name, columns in _PLOTTED_COLUMNS.items()
    }
    return Run(run_dir.resolve().name, config, tables, _read_best_score(directory))


def group_runs(runs: Sequence[Run]) -> list[RunGroup]:
    """Partitions `runs` into groups that differ only in seed, in order of first appearance."""
    runs_by_settings: dict[tuple[str, ...], list[Run]] = {}
    for run in runs:
        key = tuple(format_value(getattr(run.config, name)) for name in _EXPERIMENT_SETTINGS)
        runs_by_settings.setdefault(key, []).append(run)
    groups = []
    for index, replicates in enumerate(runs_by_settings.values()):
        label = replicates[0].name
        if len(replicates) > 1:
            stems = {re.sub(r"[-_]?(seed|s)?[-_=]?\d+$", "", run.name) for run in replicates}
            stem = (
                stems.pop() if len(stems) == 1 else _format_redacted(replicates[0].config, "game")
            )
            label = f"{stem} ({len(replicates)} runs)"
        if len(runs_by_settings) > 1:
            label = f"{index + 1}. {label}"
        groups.append(RunGroup(index, label, replicates))
    return groups


def partition_by_env(groups: Sequence[RunGroup]) -> list[list[RunGroup]]:
    """Returns one list of groups per environment, in order of first appearance."""
    groups_by_env: dict[str, list[RunGroup]] = {}
    for group in groups:
        groups_by_env.setdefault(group.config.game, []).append(group)
    return list(groups_by_env.values())


def get_differing_settings(groups: Sequence[RunGroup]) -> dict[str, list[str]]:
    """Returns each group's redacted value of every setting that differs before redaction."""
    return {
        name: [_format_redacted(group.config, name) for group in groups]
        for name in _EXPERIMENT_SETTINGS
        if len({format_value(getattr(group.config, name)) for group in groups}) > 1
    }


def _format_redacted(config: Config, name: str) -> str:
    return format_value(redact_settings({name: getattr(config, name)})[name])


def _list_run_dirs(path: Path) -> list[Path]:
    children = [info.parent for info in sorted(path.glob("[!.]*/run.json"))]
    return children if children and not (path / "run.json").exists() else [path]


def _read_best_score(directory: RunDirectory) -> float | None:
    try:
        return directory.best.load_latest().metadata.score
    except CorruptFileError:  # Also raised before the first evaluation.
        return None
