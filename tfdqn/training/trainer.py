"""The training loop: act, store, learn, log, evaluate and save."""

import concurrent.futures
import dataclasses
import logging
import math
from collections.abc import Callable

import numpy as np

from tfdqn.agent.calibration import NormalizerCalibrator
from tfdqn.agent.learner import Learner, PreparedBatch
from tfdqn.checkpointing.checkpointer import Checkpointer
from tfdqn.common.errors import EpisodeLostError, WorkerError
from tfdqn.common.records import ProgressRecord
from tfdqn.common.schedules import Counts, Interval, count_intervals_crossed
from tfdqn.common.timer import RunTimer
from tfdqn.common.transitions import Stateful, Step, to_frames
from tfdqn.evaluation.evaluator import Evaluator
from tfdqn.evaluation.model_selection import BestScoreTracker
from tfdqn.loggers.run_logger import RunLogger
from tfdqn.replay.buffer import Replay
from tfdqn.training.callbacks import CallbackList
from tfdqn.training.collector import Collector
from tfdqn.training.metrics import SCORE_WINDOW, TrainingMetrics
from tfdqn.training.update_runner import UpdateRunner

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class LoopSchedule:
    """When the loop updates, syncs, logs and stops."""

    limit: Interval
    max_seconds: float  # Since the command started; 0 is off.
    first_update_step: int
    steps_per_update: float
    target_sync: Interval
    log_steps: int
    judge: str
    keeps_evaluated: bool
    overlaps_learning: bool  # Learn on a second thread. It affects only the speed.
    has_lagged_acting: bool

    def count_updates_due(self, step: int) -> int:
        """Returns the total number of updates that `step` steps have earned."""
        return max(0, math.floor((step - self.first_update_step) / self.steps_per_update + 1e-9))


@dataclasses.dataclass
class Trainer:
    """The components of a run, and the loop that connects them."""

    schedule: LoopSchedule
    collector: Collector
    replay: Replay
    learner: Learner
    calibrator: NormalizerCalibrator
    evaluator: Evaluator
    tracker: BestScoreTracker
    metrics: TrainingMetrics
    logger: RunLogger
    timer: RunTimer

    def __post_init__(self) -> None:
        self._updates = UpdateRunner(self.learner)
        self._last_q = np.empty(0)
        self._last_log = (0, 0.0)  # The step and seconds of the last progress record.
        self._checkpointer: Checkpointer
        self._callbacks: CallbackList

    def reset(self) -> None:
        """Starts the first episodes of a new run."""
        self.collector.reset()
        frames = self.collector.frames
        self.replay.begin(np.arange(len(self.collector.actor.q)), to_frames(frames))
        self.calibrator.observe(frames)

    def run(
        self,
        checkpointer: Checkpointer,
        callbacks: CallbackList,
        is_interrupted: Callable[[], bool],
    ) -> str:
        """Trains until a stop condition holds, saves, and returns the stop reason."""
        self._checkpointer, self._callbacks = checkpointer, callbacks
        self.timer.record_lap("start-up")
        self._last_log = self.metrics.steps, self.timer.seconds
        while True:
            try:
                self._run_until_stopped(is_interrupted)
                break
            except EpisodeLostError as error:
                _log.warning("%s", error)
                self.collector.restore(self.collector.state())  # As a resume does.
            except WorkerError as error:
                self._save()
                raise WorkerError(
                    f"{error} The run is saved at step {self.metrics.steps:,}."
                ) from None
        self._save()
        return self._get_stop_reason(is_interrupted)

    def _run_until_stopped(self, is_interrupted: Callable[[], bool]) -> None:
        checkpointer, callbacks = self._checkpointer, self._callbacks
        with concurrent.futures.ThreadPoolExecutor(1, "learner") as executor:
            while True:
                reason = self._get_stop_reason(is_interrupted)
                is_final = reason in ("steps", "time") or callbacks.has_requested_stop
                is_due = self.evaluator.schedule.is_due(self.metrics.counts, is_final)
                if is_due and not callbacks.has_failed:
                    self._evaluate(is_interrupted)
                if reason or self._get_stop_reason(is_interrupted) not in ("", "time"):
                    break
                if checkpointer.is_save_due(self.metrics.steps):
                    self._save()
                self._resume_episodes()
                self._step(executor)

    def _step(self, executor: concurrent.futures.Executor) -> None:
        """Steps every environment once, while the learner trains on batches sampled earlier.

        The two sides share no mutable state until they join, so timing cannot affect a result.
        """
        schedule, timer, before = self.schedule, self.timer, self.metrics.counts
        if schedule.overlaps_learning and schedule.has_lagged_acting:
            self._updates.start(executor)
        self.collector.step_async(before.steps)
        timer.record_lap("acting")
        if schedule.overlaps_learning:
            self._updates.start(executor)

        step = self.collector.step_wait()
        timer.record_lap("environments")
        after = Counts(before.steps + len(step.r_t), before.episodes + len(step.episodes))
        self.replay.add(step)
        self.calibrator.observe(self.collector.frames)
        sync_count = schedule.target_sync.count_crossed(before, after)
        is_refresh_due = self.calibrator.is_refresh_due(before.steps, after.steps)
        changes_target = bool(sync_count or is_refresh_due)
        # A learner that is faster than the environments has time for the next target pass too.
        is_deferred = self._updates.is_thread_done and not changes_target
        batches = self._sample_batches(before.steps, after.steps, is_deferred)

        # With lagged acting, updates continue across steps until something depends on them.
        if batches or changes_target or not schedule.has_lagged_acting:
            self._collect_updates()
            self._updates.pending = batches
        if sync_count:
            self.learner.sync_target(sync_count)
        if is_refresh_due:
            self.calibrator.refresh()
        self.metrics.steps = after.steps
        self._log_step(before.steps, step)
        timer.record_lap("priorities, syncs and logs")

    def _sample_batches(
        self, previous_step: int, step: int, is_deferred: bool
    ) -> PreparedBatch | None:
        completed = self.schedule.count_updates_due(previous_step)
        count = self.schedule.count_updates_due(step) - completed
        if count and not completed:
            self.calibrator.calibrate(lambda batch_count: self.replay.sample(batch_count, step))
        batches = self.replay.sample(count, step) if count else None
        self.timer.record_lap("replay")
        prepared = self.learner.prepare(batches, is_deferred) if batches else None
        self.timer.record_lap("preparing to learn")
        return prepared

    def _collect_updates(self) -> None:
        if not (result := self._updates.collect()):
            return
        is_concurrent = self.schedule.overlaps_learning
        self.timer.record_lap("waiting for the learner" if is_concurrent else "learning")
        batches, update_metrics = result
        priorities = update_metrics.pop("priorities")
        self.replay.update_priorities(batches.keys.ravel(), priorities.ravel())
        self.metrics.add_updates(update_metrics)
        self.learner.update_ema(len(priorities), self.metrics.updates)
        self.learner.sync_acting_network()
        self._last_q = update_metrics["q"]

    def _log_step(self, previous_step: int, step: Step) -> None:
        metrics, notify = self.metrics, self._callbacks.notify
        for index, episode in step.episodes.items():
            # Environments count their steps in turn, so no two episodes end on the same step.
            record = metrics.add_episode(index, episode, previous_step + index + 1)
            self.logger.log_episode(record)
            self.evaluator.schedule.observe_score(episode.score)
            notify("on_episode", record)
            notify("on_episode_info", record, episode.info)
        if step.episodes and self.schedule.judge != "evaluation":
            self._rank_by_training_score()
        notify("on_step", metrics.steps, self.collector.actor.q[0], self.collector.envs.render)
        if count_intervals_crossed(self.schedule.log_steps, previous_step, metrics.steps):
            self._log_progress()

    def _log_progress(self) -> None:
        if self.schedule.has_lagged_acting:  # The learning rate depends on the updates completed.
            self._updates.complete()
        last_step, last_seconds = self._last_log
        step, seconds = self.metrics.steps, self.timer.seconds
        self._last_log = step, seconds
        means = self.metrics.pop_update_means()
        record = ProgressRecord(
            step=step,
            seconds=round(seconds, 3),
            updates=self.metrics.updates,
            steps_per_second=round((step - last_step) / (seconds - last_seconds), 1),
            exploration=float(self.collector.actor.exploration.level(step)),
            learning_rate=self.learner.applier.learning_rate,
            **{name: means.pop(name, None) for name in ProgressRecord._field_defaults},
        )
        other_means = {f"train/{name}": mean for name, mean in means.items()}
        self.logger.log_scalars(step, other_means | self.metrics.pop_info_means())
        self.logger.log_progress(record, self._last_q)
        self._callbacks.notify("on_progress", record, self._last_q)

    def _evaluate(self, is_interrupted: Callable[[], bool]) -> None:
        if outcome := self.evaluator.evaluate(self.metrics.counts, is_interrupted):
            record = outcome.record
            if outcome.is_best:
                self._save_best()
            if self.schedule.keeps_evaluated:
                self._checkpointer.save_evaluated(record.step, record.mean)
            self.logger.log_evaluation(record, outcome.clip)
            self._callbacks.notify("on_evaluation", record, outcome.clip)
        self.timer.record_lap("evaluation")

    def _rank_by_training_score(self) -> None:
        metrics, uses_window = self.metrics, self.schedule.judge == "mean_100"
        if not uses_window or metrics.episodes >= SCORE_WINDOW:
            score = metrics.mean_100 if uses_window else metrics.running_score
            if self.tracker.update(score, is_confirmed=True):
                self._save_best()

    def _save_best(self) -> None:
        score, checkpointer = self.tracker.best_score, self._checkpointer
        if score is not None and self.tracker.has_succeeded:
            checkpointer.save_best(self.metrics.steps, score)
        else:  # After a kill, the best checkpoint may be from later than the resumed step.
            checkpointer.save_if_best(self.metrics.steps, score)

    def _save(self) -> None:
        self._checkpointer.save_latest(self.metrics.steps)
        self._callbacks.notify("on_save", self.metrics.steps, self._checkpointer.run.path)
        self.timer.record_lap("saving")

    def _resume_episodes(self) -> None:
        """Starts a new replay episode for each environment that a resume could not reproduce."""
        if restarted := self.collector.resume_episodes():
            frames = {name: array[restarted] for name, array in self.collector.frames.items()}
            self.replay.begin(np.array(restarted), to_frames(frames))

    def _get_stop_reason(self, is_interrupted: Callable[[], bool]) -> str:
        """Returns one of `Result.stop_reason`'s values, or "" to continue."""
        if self.tracker.has_succeeded:
            return "success"
        if is_interrupted():
            return "interrupted"
        if self._callbacks.has_requested_stop or self._callbacks.has_failed:
            return "callback"
        if self.schedule.limit.has_elapsed(self.metrics.counts):
            return "steps"
        return "time" if 0 < self.schedule.max_seconds <= self.timer.command_seconds else ""

    def get_components(self) -> dict[str, Stateful]:
        """Returns everything besides variables that a checkpoint saves, by checkpoint key."""
        return {
            "collector": self.collector,
            "replay": self.replay,
            "calibrator": self.calibrator,
            "evaluator": self.evaluator.schedule,
            "best_score": self.tracker,
            "metrics": self.metrics,
            "timer": self.timer,
            "trainer": self._updates,
            "logs": self.logger,
        }
