"""The `sweep` command. Ray is imported only if the flags are valid and a trial has to run."""

from __future__ import annotations

import contextlib
import functools
import logging
import signal
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from tfdqn.checkpointing.run_directory import RunDirectory, get_run_directory
from tfdqn.common.errors import TfdqnError, require_extra
from tfdqn.config.command_options import Sweep
from tfdqn.config.resolution import estimate_replay_capacity
from tfdqn.config.schema import Config
from tfdqn.runtime import cluster
from tfdqn.sweep import outputs
from tfdqn.sweep.final_result import FinalResult, check_reusable, read_final_result
from tfdqn.sweep.redaction import describe_error
from tfdqn.sweep.space import SweepSpace, Trial, Variant, parse_space
from tfdqn.sweep.summary import Summary, TrialResult
from tfdqn.training.interrupts import handle_interrupts

if TYPE_CHECKING:
    from tfdqn.sweep.remote_storage import RemoteRunStorage
    from tfdqn.sweep.tuning import JobRunner
    from tfdqn.sweep.worker import Report

_log = logging.getLogger(__name__)
_BASE_MEMORY_BYTES = 1.5e9  # TensorFlow, the networks, and memory retained from earlier runs.
_REPLAY_BYTES_PER_STEP = 1000  # Compressed, for most Atari games.
_MISSING_RESULT_ERROR = (
    "The worker's final.json is not in --ckpt_dir. Use a shared file system or --storage_path."
)


def run_sweep(config: Config, options: Sweep) -> Summary:
    """Runs the unfinished trials, and writes the results to <ckpt_dir>/sweep[-<tag>]."""
    require_extra("sweep", "ray", "optuna", "tenacity")
    space = parse_space(config, options)
    directory = get_run_directory(config.replace(game="sweep"))
    directory = directory.parent.resolve() / directory.name
    outputs.check_outputs(directory, bool(space.ranges), config.overwrite)
    directory.mkdir(parents=True, exist_ok=True)
    with RunDirectory(directory).lock():
        with contextlib.ExitStack() as exit_stack:
            driver = _Driver(space, options, config.ray_address, exit_stack)
            best_flags_path, search_failures = None, list[str]()
            if space.ranges:
                best, search_failures = driver.run_search(directory)
                best_flags_path = outputs.write_best_flags(space, best, directory, config.overwrite)
                first_seed = max(space.seeds) + 1
                new_seeds = range(first_seed, first_seed + options.confirm_seeds)
                results = driver.run_trials(space.make_trials(best, new_seeds))
            else:
                results = driver.run_trials(space.make_grid_trials())
        summary = Summary(results, directory, best_flags_path, search_failures)
        outputs.write_csv(summary, config.overwrite)
        outputs.write_html_report(summary, config.overwrite)
    return summary


class _Driver:
    """Selects the trials that have to run, submits them to Ray and collects their results."""

    def __init__(
        self, space: SweepSpace, options: Sweep, ray_address: str, exit_stack: contextlib.ExitStack
    ) -> None:
        self._ray_address = ray_address
        self._space, self._options, self._exit_stack = space, options, exit_stack
        self._errors: dict[Path, str] = {}  # By run directory.

    def run_trials(self, trials: list[Trial]) -> list[TrialResult]:
        """Runs those of `trials` that have no final result, and returns the results of all."""
        pending_trials = []
        for trial in trials:
            if self._read_result(trial) is None:
                pending_trials.append(trial)
            else:
                with self._record_error(trial):
                    check_reusable(trial.run_directory, trial)
        _log.info("%d of %d trials are left to run", len(pending_trials), len(trials))
        if pending_trials and self._options.storage_path:
            self._check_storage()
            self._upload_local_runs(pending_trials)
        if runnable_trials := [t for t in pending_trials if t.run_directory not in self._errors]:
            self._job_runner.run_grid(runnable_trials)
        return [self._collect_result(trial) for trial in trials]

    def run_search(self, directory: Path) -> tuple[Variant, list[str]]:
        """Completes the search in `directory`, and returns its best variant and its failures."""
        from tfdqn.sweep.search import Search

        search = Search(self._space, self._options, directory)
        if search.count_remaining_points():
            if self._options.storage_path:
                self._check_storage()
            self._job_runner.run_search(self._space, search)
        return search.get_best_variant(), search.get_failures()

    @functools.cached_property
    def _job_runner(self) -> JobRunner:
        """Connects to Ray on first use."""
        # Like Ctrl-C, SIGTERM and SIGHUP raise KeyboardInterrupt, so that Ray is shut down.
        self._exit_stack.enter_context(handle_interrupts(signal.default_int_handler))
        self._exit_stack.enter_context(cluster.connect(self._ray_address))
        from tfdqn.sweep.tuning import JobRunner

        resources = _estimate_resources(self._space, self._options)
        if not self._ray_address:  # An existing cluster may autoscale.
            cluster.check_resources(resources)
        return JobRunner(self._options, resources, self._upload_local_runs, self._handle_job_end)

    def _upload_local_runs(self, trials: Sequence[Trial]) -> None:
        for trial in trials if self._options.storage_path else ():
            with self._record_error(trial):
                self._open_storage(trial).adopt_local_run(trial.run_directory)

    def _handle_job_end(self, trials: Sequence[Trial], report: Report) -> None:
        for trial in trials:
            if "error" in report:
                self._errors[trial.run_directory] = report["error"]
            if self._options.storage_path:  # The other commands read runs from --ckpt_dir.
                with self._record_error(trial):
                    self._open_storage(trial).download(trial.run_directory)

    def _check_storage(self) -> None:
        from tfdqn.sweep.remote_storage import check_storage

        check_storage(self._options.storage_path)

    def _open_storage(self, trial: Trial) -> RemoteRunStorage:
        from tfdqn.sweep.remote_storage import RemoteRunStorage

        return RemoteRunStorage(self._options.storage_path, trial.run_directory.name)

    @contextlib.contextmanager
    def _record_error(self, trial: Trial) -> Iterator[None]:
        """Makes a TfdqnError fail `trial` instead of the sweep."""
        try:
            yield
        except TfdqnError as error:
            message = describe_error(error, trial.settings)
            _log.warning("%s: %s", trial.run_directory.name, message)
            self._errors.setdefault(trial.run_directory, message)

    def _read_result(self, trial: Trial) -> FinalResult | None:
        return read_final_result(trial.run_directory, trial, self._options.final_episodes)

    def _collect_result(self, trial: Trial) -> TrialResult:
        result = TrialResult(trial.label, trial.config.game, trial.config.seed, trial.run_directory)
        error, final = self._errors.get(trial.run_directory), self._read_result(trial)
        if error or final is None:
            return result._replace(error=error or _MISSING_RESULT_ERROR)
        return result._replace(**{name: final[name] for name in result._fields if name in final})


def _estimate_resources(space: SweepSpace, options: Sweep) -> cluster.Resources:
    """Returns the resources to reserve for one job."""
    replay_capacity = max(
        estimate_replay_capacity(Config(**space.base_settings | variant))
        for variant in space.variants
    )
    estimated_memory = _BASE_MEMORY_BYTES + _REPLAY_BYTES_PER_STEP * replay_capacity
    return {
        "CPU": space.base_settings["threads"],
        "GPU": options.gpus,
        "memory": options.memory_gb * 1e9 or estimated_memory,
    }
