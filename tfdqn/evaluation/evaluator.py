"""Periodic evaluation during training."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from tfdqn.common.records import EvaluationRecord
from tfdqn.common.schedules import Counts, count_intervals_crossed
from tfdqn.common.timer import RunTimer
from tfdqn.config.sections import EvaluationConfig
from tfdqn.envs.backend import Action, StepResult
from tfdqn.envs.env import Env
from tfdqn.evaluation.model_selection import BestScoreTracker, can_rank, decide_success
from tfdqn.evaluation.rollout import Evaluation, Selector, StepObserver, evaluate_policy
from tfdqn.evaluation.schedule import EvaluationSchedule

_CLIP_STEPS = 150


class EvaluationOutcome(NamedTuple):
    """The result of one periodic evaluation."""

    record: EvaluationRecord
    clip: list[np.ndarray]  # RGB frames, every `video_steps`; otherwise empty.
    is_best: bool


class _EvaluationStopped(Exception):
    """Abandons an evaluation that was interrupted."""


class _ClipRecorder:
    """A `StepObserver` that keeps the first RGB frames."""

    def __init__(self) -> None:
        self.frames: list[np.ndarray] = []

    def before_step(self, env: Env, q: np.ndarray, action: Action) -> None:
        if len(self.frames) < _CLIP_STEPS:
            self.frames.append(env.render())

    def after_step(self, env: Env, result: StepResult) -> None:
        pass


class Evaluator:
    """Evaluates the policy on separate environments, and confirms a promising score."""

    def __init__(
        self,
        config: EvaluationConfig,
        envs: Sequence[Env],
        selector: Selector,
        tracker: BestScoreTracker,
        timer: RunTimer,
    ) -> None:
        self._config, self._envs, self._selector = config, envs, selector
        self._tracker, self._timer = tracker, timer
        self.schedule = EvaluationSchedule(config, tracker)

    def evaluate(self, counts: Counts, should_stop: Callable[[], bool]) -> EvaluationOutcome | None:
        """Returns the outcome, or None if `should_stop` interrupts it; it then remains due."""
        config, tracker, step, clip = self._config, self._tracker, counts.steps, _ClipRecorder()
        previous_step = self.schedule.evaluated_at.steps
        is_clip_due = count_intervals_crossed(config.video_steps, previous_step, step)
        observers = [clip] if is_clip_due and self._envs[0].spec.is_atari else []
        confirmation, is_best = None, False
        try:
            result = self._run_batch((step, 0), 0, should_stop, observers)
            is_candidate = tracker.is_improvement(result.mean) or tracker.meets_threshold(
                result.mean
            )
            if config.judge == "evaluation" and is_candidate:
                # Fresh episodes decide, since the first ones were selected for being high.
                confirmation, is_success = self._confirm(step, result.mean, should_stop)
                is_best = tracker.update(confirmation, is_success)
        except _EvaluationStopped:
            return None
        self.schedule.record_evaluation(counts, result.step_count, result.scores)
        record = EvaluationRecord(
            step=step,
            seconds=round(self._timer.seconds, 2),
            mean=result.mean,
            stderr=result.stderr,
            episodes=len(result.episodes),
            cut=result.truncated_count,
            predicted_q=result.q_sum / result.step_count,
            real_return=result.return_sum / result.step_count,
            confirmation=confirmation,
        )
        return EvaluationOutcome(record, clip.frames, is_best)

    def _confirm(
        self, step: int, first_mean: float, should_stop: Callable[[], bool]
    ) -> tuple[float, bool]:
        """Returns the mean of as many fresh episodes as needed, and whether it is a success."""
        threshold, tracker, result = self._config.success_threshold, self._tracker, Evaluation()
        while True:
            result += self._run_batch((step, 1), len(result.episodes), should_stop)
            is_success: bool | None = False
            if threshold is not None and max(first_mean, result.mean) >= threshold:
                cost = result.step_count / self.schedule.get_success_steps(step)
                is_success = decide_success(result.scores, threshold, cost)
            cost = result.step_count / self.schedule.get_ranking_steps(step)
            is_rejected = is_success is False and can_rank(result.scores, tracker.best_score, cost)
            if is_success or is_rejected:
                return result.mean, bool(is_success)

    def _run_batch(
        self,
        stream: tuple[int, ...],
        first_index: int,
        should_stop: Callable[[], bool],
        observers: Sequence[StepObserver] = (),
    ) -> Evaluation:
        """Runs `eval_episodes` episodes, or fewer in an environment that may never end.

        Without a declared limit, it runs one episode and then one per environment, and stops
        after any that reaches the fallback limit.
        """
        envs, result = self._envs, Evaluation()
        indices = range(first_index, first_index + self._config.eval_episodes)
        count = 1 if envs[0].fallback_limit else len(indices)
        while indices:
            wave = evaluate_policy(
                envs, self._selector, self._config, indices[:count], stream, observers, should_stop
            )
            if should_stop():
                raise _EvaluationStopped
            result, indices, count = result + wave, indices[count:], len(envs)
            if any(e.truncated and e.length == envs[0].fallback_limit for e in wave.episodes):
                break
        return result
