"""Runs jobs on Ray Tune, which schedules, retries and stops them.

A job is a list of trials that one worker runs in sequence: one trial of a grid, or all trials of
one point of a search.
"""

import collections
import dataclasses
import logging
import math
import sys
import tempfile
from collections.abc import Callable, Sequence
from typing import Any

from ray import tune
from ray.tune.experiment import Trial as Job
from tqdm import tqdm

from tfdqn.config.command_options import Sweep
from tfdqn.runtime import cluster
from tfdqn.sweep.scheduler import EarlyStoppingScheduler
from tfdqn.sweep.search import Point, Search, parse_point
from tfdqn.sweep.space import SweepSpace, Trial
from tfdqn.sweep.worker import MAX_RUNS_PER_WORKER, Report, run_trials

_log = logging.getLogger(__name__)
_MAX_RETRIES = 3

# Receives a job's trials and its last report, which has an "error" if the job failed.
type JobEndHandler = Callable[[Sequence[Trial], Report], None]


@dataclasses.dataclass(frozen=True)
class JobRunner:
    """Runs jobs that each reserve `resources` on the connected cluster."""

    options: Sweep
    resources: cluster.Resources
    on_point_start: Callable[[Sequence[Trial]], None]  # Receives the trials of a search's job.
    on_job_end: JobEndHandler

    def run_grid(self, trials: Sequence[Trial]) -> None:
        """Runs each trial as a job."""
        monitor = _ProgressMonitor(
            len(trials), lambda job, report: self.on_job_end([trials[job.config["index"]]], report)
        )
        parameters = {"index": tune.grid_search(list(range(len(trials))))}
        self._run_jobs(lambda point: [trials[point["index"]]], parameters, monitor)

    def run_search(self, space: SweepSpace, search: Search) -> None:
        """Runs a job for each remaining point of `search`."""

        def make_trials(point: Point) -> list[Trial]:
            return space.make_trials(parse_point(point))

        def start_point(job_id: str) -> Point | None:
            if point := search.start_point(job_id):
                self.on_point_start(make_trials(point))
            return point

        def finish_point(job: Job, report: Report) -> None:
            search.finish_point(job.trial_id, report)
            self.on_job_end(make_trials(job.config), report)

        point_count = search.count_remaining_points()
        trials_per_job = len(space.env_ids) * len(space.seeds)
        total_steps = space.count_steps_per_variant()
        self._run_jobs(
            make_trials,
            {},
            _ProgressMonitor(point_count, finish_point),
            trials_per_job,
            search_alg=_SearchAdapter(start_point),
            num_samples=point_count,
            scheduler=EarlyStoppingScheduler(total_steps) if self.options.early_stopping else None,
            # A point sampled before it can run would not benefit from the results in between.
            max_concurrent_trials=cluster.count_concurrent_jobs(self.resources),
        )

    def _run_jobs(
        self,
        make_trials: Callable[[Point], Sequence[Trial]],
        parameters: dict[str, Any],
        monitor: _ProgressMonitor,
        trials_per_job: int = 1,
        **tune_options: Any,
    ) -> None:
        options = self.options  # Ray serializes `run_job`, which must not refer to `self`.

        def run_job(point: Point) -> None:
            run_trials(make_trials(point), options, tune.report)

        restart_count = math.ceil(trials_per_job / MAX_RUNS_PER_WORKER)
        logging.getLogger("ray").setLevel(logging.CRITICAL)  # The summary lists every failure.
        # Tune's own state is never restored, and its pickled jobs contain secrets. Only the driver
        # writes it, so it stays out of --ckpt_dir and --storage_path.
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as tune_directory:
            tuner = tune.Tuner(
                tune.with_resources(run_job, tune.PlacementGroupFactory([self.resources])),
                param_space=parameters,
                tune_config=tune.TuneConfig(
                    reuse_actors=True,  # A reused worker imports TensorFlow only once.
                    trial_dirname_creator=lambda job: job.trial_id,  # The default has the point.
                    **tune_options,
                ),
                run_config=tune.RunConfig(
                    storage_path=tune_directory,
                    failure_config=tune.FailureConfig(max_failures=_MAX_RETRIES + restart_count),
                    callbacks=[monitor],
                    verbose=0,
                ),
            )
            try:
                tuner.fit()
            finally:
                monitor.close()


class _SearchAdapter(tune.search.Searcher):
    """Supplies Tune with the points of a `Search`. `_ProgressMonitor` returns the results."""

    def __init__(self, start_point: Callable[[str], Point | None]) -> None:
        super().__init__(metric="score", mode="max")
        self._start_point = start_point

    def suggest(self, trial_id: str) -> Point | None:
        return self._start_point(trial_id)

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """Does nothing: Tune passes no report here when a job fails."""

    def __getstate__(self) -> dict[str, Any]:
        return {}  # Tune pickles its configuration, which is never restored.


class _ProgressMonitor(tune.Callback):
    """Shows the progress line, and passes each ended job and its last report to `on_job_end`."""

    def __init__(self, job_count: int, on_job_end: Callable[[Job, Report], None]) -> None:
        self._on_job_end = on_job_end
        self._steps_by_job: collections.Counter[str] = collections.Counter()
        self._running_job_ids: set[str] = set()
        self._failure_count = 0
        is_terminal = sys.stderr.isatty()
        self._progress_bar = tqdm(
            total=job_count,
            bar_format="{n}/{total} trials{postfix}, {elapsed}" + ("" if is_terminal else "\n"),
            mininterval=1 if is_terminal else 10,
            miniters=0,
        )

    def on_trial_result(
        self, iteration: int, trials: list[Job], trial: Job, result: Any, **info: Any
    ) -> None:
        self._steps_by_job[trial.trial_id] = result["steps"]
        self._running_job_ids.add(trial.trial_id)
        self._update_progress(0)

    def on_trial_complete(self, iteration: int, trials: list[Job], trial: Job, **info: Any) -> None:
        self._end_job(trial, trial.last_result)

    def on_trial_recover(self, iteration: int, trials: list[Job], trial: Job, **info: Any) -> None:
        self._running_job_ids.discard(trial.trial_id)  # Its retry may wait behind other jobs.

    def on_trial_error(self, iteration: int, trials: list[Job], trial: Job, **info: Any) -> None:
        if traceback := trial.last_result.get("traceback"):
            _log.error("A trial failed on every attempt:\n%s", traceback)
        error = trial.last_result.get("error", "The worker process died on every attempt.")
        self._end_job(trial, {"error": error, "is_retryable": True})

    def __getstate__(self) -> dict[str, Any]:
        return {}  # Tune pickles its configuration, which is never restored.

    def close(self) -> None:
        self._progress_bar.close()

    def _end_job(self, job: Job, report: Report) -> None:
        self._failure_count += "error" in report
        self._on_job_end(job, report)
        self._running_job_ids.discard(job.trial_id)
        self._update_progress(1)

    def _update_progress(self, ended_job_count: int) -> None:
        self._progress_bar.set_postfix_str(
            f"{len(self._running_job_ids)} running, {self._failure_count} failed, "
            f"{self._steps_by_job.total():,} steps",
            refresh=False,
        )
        self._progress_bar.update(ended_job_count)
