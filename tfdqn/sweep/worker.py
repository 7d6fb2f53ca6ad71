"""The code that runs on a Ray worker: trains trials and scores their last weights."""

import contextlib
import gc
import logging
import os
import statistics
import tempfile
import time
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tfdqn.analysis import published
from tfdqn.checkpointing.run_directory import get_run_directory
from tfdqn.common.errors import RunBusyError, TfdqnError
from tfdqn.common.records import EvaluationRecord, ProgressRecord
from tfdqn.config.command_options import Sweep
from tfdqn.config.schema import Config
from tfdqn.rendering.play import play
from tfdqn.sweep.final_result import (
    FinalResult,
    check_reusable,
    read_final_result,
    write_final_result,
)
from tfdqn.sweep.redaction import describe_error, redact_secrets
from tfdqn.sweep.remote_storage import RemoteRunStorage, StorageError
from tfdqn.sweep.space import Trial
from tfdqn.training.callbacks import Callback
from tfdqn.training.train import train

# Always has "steps". May have "score", "is_final", "error" and "traceback".
type Report = dict[str, Any]

# TensorFlow's compiler retains about 40 MB per run, so a worker is replaced after this many.
MAX_RUNS_PER_WORKER = 10
_REPORT_INTERVAL_SECONDS = 2
_CHECKPOINT_UPLOAD_ATTEMPTS = 3
_FINAL_UPLOAD_ATTEMPTS = 12  # About five minutes.

_log = logging.getLogger(__name__)
_trained_runs: list[Path] = []  # The runs that this process has trained.


class WorkerRestartRequest(Exception):
    """Makes Ray replace this worker. The retried job skips its finished trials."""


def run_trials(
    trials: Sequence[Trial], options: Sweep, send_report: Callable[[Report], None]
) -> None:
    """Runs `trials` in sequence. The last report has their mean "score" or an "error".

    Raises, after reporting the error, if a retry of the job could succeed.
    """
    if not options.gpus:
        # Ray restricts the visible GPUs only for workers that reserve one.
        os.environ["CUDA_VISIBLE_DEVICES"] = "-1"
    reporter, scores = _ProgressReporter(send_report), []
    for trial in trials:
        reporter.env_id = trial.config.game
        try:
            result = _run_trial(trial, options, reporter)
        except Exception as error:
            is_user_error = isinstance(error, TfdqnError)
            stack_trace = redact_secrets(traceback.format_exc(), trial.settings)
            details = {} if is_user_error else {"traceback": stack_trace}
            reporter.send(0, error=describe_error(error, trial.settings), **details)
            if is_user_error and not isinstance(error, StorageError):
                return
            raise
        reporter.completed_steps += result["steps"]
        scores.append(_normalize_score(reporter.env_id, result["mean"]))
        if len(_trained_runs) >= MAX_RUNS_PER_WORKER:
            raise WorkerRestartRequest
    reporter.send(0, score=statistics.fmean(scores), is_final=True)


def _run_trial(trial: Trial, options: Sweep, reporter: _ProgressReporter) -> FinalResult:
    config, storage = trial.config, None
    callbacks: list[Callback] = [reporter]
    with contextlib.ExitStack() as exit_stack:
        if options.storage_path:
            config = config.replace(
                ckpt_dir=exit_stack.enter_context(tempfile.TemporaryDirectory())
            )
            storage = RemoteRunStorage(options.storage_path, trial.run_directory.name)
            storage.download(get_run_directory(config))
            callbacks.append(_CheckpointUploader(storage))
        run_directory, episode_count = get_run_directory(config), options.final_episodes
        if read_final_result(run_directory, trial, episode_count):
            check_reusable(run_directory, trial)
        while (result := read_final_result(run_directory, trial, episode_count)) is None:
            try:
                result = _train_and_score(config, callbacks, episode_count)
            except RunBusyError:  # The worker of a failed node may not have exited yet.
                time.sleep(1)
                continue
            write_final_result(run_directory, trial, episode_count, result)
            _trained_runs.append(run_directory)
            if storage:
                storage.upload(run_directory, _FINAL_UPLOAD_ATTEMPTS)
            gc.collect()  # TensorFlow's graphs have reference cycles, and the worker is reused.
        return result


def _train_and_score(
    config: Config, callbacks: Sequence[Callback], episode_count: int
) -> FinalResult:
    training = train(config, callbacks=callbacks)
    if training.stop_reason == "interrupted":
        raise RuntimeError(f"Training was interrupted at step {training.steps}.")
    # The best evaluation is biased upward, so the last weights are scored on new episodes.
    evaluation = play(config.replace(checkpoint="latest", episodes=episode_count))
    return {
        **{name: getattr(training, name) for name in ("steps", "seconds", "weights_sha256")},
        **{name: getattr(evaluation, name) for name in ("mean", "stderr", "scores")},
    }


def _normalize_score(env_id: str, score: float) -> float:
    """Returns the human-normalized score for an Atari-57 game, and `score` for any other."""
    reference = published.load_reference_scores().get(env_id)
    return reference.normalize(score) if reference else score


class _ProgressReporter(Callback):
    """Reports a job's step count and evaluation scores to Tune."""

    def __init__(self, send_report: Callable[[Report], None]) -> None:
        self.env_id = ""
        self.completed_steps = 0  # Of the job's finished trials.
        self._send_report = send_report
        self._last_report_time = 0.0
        self._pending_evaluation: Report | None = None

    def send(self, step: int, **fields: Any) -> None:
        self._send_report({"steps": self.completed_steps + step, **fields})
        self._last_report_time = time.monotonic()

    def on_progress(self, record: ProgressRecord, q: np.ndarray) -> None:
        if time.monotonic() - self._last_report_time > _REPORT_INTERVAL_SECONDS:
            self.send(record.step)

    def on_evaluation(self, record: EvaluationRecord, clip: list[np.ndarray]) -> None:
        # A score can stop the job, so it is reported only if training continues afterward.
        score = _normalize_score(self.env_id, record.mean)
        self._pending_evaluation = {"steps": self.completed_steps + record.step, "score": score}

    def on_step(self, step: int, q: np.ndarray, render: Callable[[], np.ndarray]) -> None:
        report, self._pending_evaluation = self._pending_evaluation, None
        if report:
            self._send_report(report)


class _CheckpointUploader(Callback):
    """Uploads the run after each save. The next upload includes whatever a failed one omitted."""

    def __init__(self, storage: RemoteRunStorage) -> None:
        self._storage = storage

    def on_save(self, step: int, run_dir: Path) -> None:
        try:
            self._storage.upload(run_dir, _CHECKPOINT_UPLOAD_ATTEMPTS)
        except StorageError as error:
            _log.warning("The checkpoint of step %d was not uploaded. %s", step, error)
