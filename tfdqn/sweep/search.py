"""A resumable hyperparameter search, stored as an Optuna study in SQLite."""

import collections
import json
from pathlib import Path
from typing import Any

import optuna
import sqlalchemy
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.trial import FrozenTrial, TrialState

from tfdqn.common.errors import CorruptFileError, TfdqnError
from tfdqn.common.files import write_atomically
from tfdqn.config.command_options import Sweep
from tfdqn.config.redaction import redact_settings
from tfdqn.config.schema import SETTINGS
from tfdqn.config.settings import format_value
from tfdqn.sweep.redaction import redact_message
from tfdqn.sweep.space import Range, SweepSpace, Variant

type Point = dict[str, Any]  # Sampled values by setting: a number, or a choice as text.

_STUDY_NAME = "tfdqn"
_RESULT_KEYS = ("score", "is_final", "error")


class Search:
    """The points that a search has tried and their results.

    search.db in `directory` is the study. search.json is an export of it without secrets.
    """

    def __init__(self, space: SweepSpace, options: Sweep, directory: Path) -> None:
        self._space, self._point_count = space, options.trials
        self._json_path, database_path = directory / "search.json", directory / "search.db"
        self._distributions = {
            name: _make_distribution(name, r) for name, r in space.ranges.items()
        }
        settings = {name: v for name, v in space.base_settings.items() if name != "ckpt_dir"}
        definition = [_format_values(settings), space.env_ids, space.seeds, options.search]
        public_settings = _format_values(redact_settings(settings))
        public_ranges = " ".join(_describe_range(name, r) for name, r in space.ranges.items())
        self._public_definition = [public_settings, space.env_ids, space.seeds, public_ranges]

        optuna.logging.set_verbosity(optuna.logging.ERROR)
        try:
            self._open_study(database_path)
            if "definition" not in self._study.user_attrs:
                self._import_json(definition)
                self._study.set_user_attr("definition", definition)
        except (sqlalchemy.exc.DatabaseError, optuna.exceptions.StorageInternalError) as error:
            raise CorruptFileError(
                f"Cannot read {database_path}: {getattr(error, 'orig', error)}. Restore it from a "
                "backup, or start another search with --tag."
            ) from None
        self._check_definition(self._study.user_attrs["definition"], definition, database_path)

        trials = self._get_trials()
        # With the original seed, a resumed search would sample its first points again.
        self._study.sampler = optuna.samplers.TPESampler(seed=space.seeds[0] + len(trials))
        self._queue = collections.deque(t for t in trials if not t.state.is_finished())
        self._running_trials: dict[str, FrozenTrial] = {}

    def count_remaining_points(self) -> int:
        """Returns how many more points must finish to reach --trials."""
        return max(0, self._point_count - sum(t.state.is_finished() for t in self._get_trials()))

    def start_point(self, job_id: str) -> Point | None:
        """Assigns an interrupted point, or else a new one, to the job `job_id`.

        Returns None while another job trains the same variant, because both have the same runs.
        """
        if not self._queue:
            number = self._study.ask(self._distributions).number
            self._queue.append(self._study.get_trials(deepcopy=False)[number])
            self._export_json()
        running_variants = [parse_point(trial.params) for trial in self._running_trials.values()]
        if parse_point(self._queue[0].params) in running_variants:
            return None
        trial = self._running_trials[job_id] = self._queue.popleft()
        return dict(trial.params)

    def finish_point(self, job_id: str, report: dict[str, Any]) -> None:
        """Stores the last `report` of a job. A retryable failure runs again in the next sweep."""
        self._store_result(self._running_trials.pop(job_id).number, report)
        self._export_json()

    def get_best_variant(self) -> Variant:
        """Returns the variant with the best score among those trained to the end."""
        trials = [trial for trial in self._get_trials() if trial.state == TrialState.COMPLETE]
        if not trials:
            first_failure = " ".join(self.get_failures()[:1])
            raise TfdqnError(f"No trial of the search finished. {first_failure}".strip())
        return parse_point(max(trials, key=lambda trial: trial.values[0]).params)

    def get_failures(self) -> list[str]:
        """Returns one line for each failed point."""
        return [
            f"{format_value(_redact_point(trial.params))}: {error}"
            for trial in self._get_trials()
            if (error := trial.user_attrs.get("result", {}).get("error"))
        ]

    def _open_study(self, path: Path) -> None:
        url = sqlalchemy.URL.create("sqlite", database=str(path)).render_as_string()
        # Without a connection pool, the file is open only during an operation.
        self._storage = optuna.storages.RDBStorage(url, {"poolclass": sqlalchemy.NullPool})
        self._study = optuna.create_study(
            storage=self._storage, study_name=_STUDY_NAME, direction="maximize", load_if_exists=True
        )

    def _get_trials(self) -> list[FrozenTrial]:
        # A process killed during sampling leaves a trial with only some of its parameters.
        trials = self._study.get_trials(deepcopy=False)
        return [trial for trial in trials if trial.params.keys() == self._distributions.keys()]

    def _store_result(self, number: int, report: dict[str, Any]) -> None:
        study_id = self._storage.get_study_id_from_name(_STUDY_NAME)
        trial_id = self._storage.get_trial_id_from_study_id_trial_number(study_id, number)
        result = {key: report[key] for key in _RESULT_KEYS if key in report}
        self._storage.set_trial_user_attr(trial_id, "result", result)
        if report.get("is_retryable"):
            return
        if "score" not in result:
            self._study.tell(number, state=TrialState.FAIL)
        elif result.get("is_final"):
            self._study.tell(number, result["score"])
        else:
            self._storage.set_trial_intermediate_value(trial_id, 0, result["score"])
            self._study.tell(number, state=TrialState.PRUNED)

    def _check_definition(self, stored: Any, requested: list[Any], path: Path) -> None:
        if stored != requested:
            raise TfdqnError(
                f"{path} belongs to a search with other flags. Start this one with another --tag."
            )

    def _import_json(self, definition: list[Any]) -> None:
        """Adds the points of a search that an earlier release stored only in search.json."""
        if not self._json_path.exists():
            return
        try:
            record = json.loads(self._json_path.read_bytes())
            if record["question"] != self._public_definition:
                self._check_definition(record["question"], definition, self._json_path)
            for number, entry in enumerate(record["tried"]):
                if number >= len(self._study.get_trials(deepcopy=False)):  # Else imported already.
                    trial = optuna.create_trial(
                        state=TrialState.RUNNING,
                        params=entry["point"],
                        distributions=self._distributions,
                    )
                    self._study.add_trial(trial)
                is_finished = self._study.get_trials(deepcopy=False)[number].state.is_finished()
                if "result" in entry and not is_finished:
                    self._store_result(number, self._redact_result(entry["point"], entry["result"]))
        except (ValueError, LookupError, TypeError) as error:
            raise CorruptFileError(
                f"Cannot parse {self._json_path}: {error}. Restore it from a backup, or delete it."
            ) from None

    def _redact_result(self, point: Point, result: dict[str, Any]) -> dict[str, Any]:
        if "error" not in result:
            return result
        settings = self._space.base_settings | parse_point(point)
        return result | {"error": redact_message(result["error"], settings)}

    def _export_json(self) -> None:
        entries = [
            {"point": _redact_point(trial.params), **trial.user_attrs}
            for trial in self._get_trials()
        ]
        record = {"question": self._public_definition, "tried": entries}
        write_atomically(self._json_path, [json.dumps(record, indent=1).encode()])


def parse_point(point: Point) -> Variant:
    """Returns the settings of `point`, rounded to three digits for readable run names."""
    texts = {name: f"{v:.3g}" if isinstance(v, float) else str(v) for name, v in point.items()}
    return {name: SETTINGS[name].parse(text) for name, text in sorted(texts.items())}


def _format_values(settings: dict[str, Any]) -> dict[str, str]:
    return {name: format_value(value) for name, value in settings.items()}


def _redact_point(point: Point) -> Point:
    redacted = _format_values(redact_settings(parse_point(point)))
    return {name: redacted[name] if isinstance(v, str) else v for name, v in point.items()}


def _describe_range(name: str, values: Range | list[Any]) -> str:
    if isinstance(values, Range):
        return f"{name}={values.low}:{values.high}{':log' if values.is_log else ''}"
    choices = (format_value(redact_settings({name: value})[name]) for value in values)
    return f"{name}={'/'.join(choices)}"


def _make_distribution(name: str, values: Range | list[Any]) -> BaseDistribution:
    if not isinstance(values, Range):
        return CategoricalDistribution([format_value(value) for value in values])
    if SETTINGS[name].type is int:
        return IntDistribution(int(values.low), int(values.high), log=values.is_log)
    return FloatDistribution(values.low, values.high, log=values.is_log)
