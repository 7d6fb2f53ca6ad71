"""Decides when periodic evaluations run, and how many steps their confirmations may take."""

import collections
import statistics
from collections.abc import Sequence

from tfdqn.common.schedules import Counts, Interval, count_intervals_crossed
from tfdqn.common.transitions import State
from tfdqn.config.sections import EvaluationConfig
from tfdqn.evaluation.model_selection import BestScoreTracker

# A weak policy reaches the threshold in single episodes, so the median of several decides.
_RECENT_SCORE_COUNT = 5


class EvaluationSchedule:
    """A regular interval that costly evaluations stretch, and a shorter one near the threshold.

    Attributes:
        evaluated_at: The position of the last evaluation.
    """

    def __init__(self, config: EvaluationConfig, tracker: BestScoreTracker) -> None:
        self.evaluated_at = Counts()
        self._config, self._tracker = config, tracker
        self._interval = Interval(config.eval_steps, config.eval_every_episodes)
        self._recent_scores: collections.deque[float] = collections.deque(
            maxlen=_RECENT_SCORE_COUNT
        )
        self._step_count = 0  # Of the last evaluation, without its confirmation.

    @property
    def _is_near_threshold(self) -> bool:
        config, scores = self._config, self._recent_scores
        is_enabled = config.near_threshold_eval_steps > 0 and config.judge == "evaluation"
        is_full = len(scores) == _RECENT_SCORE_COUNT
        return is_enabled and is_full and self._tracker.meets_threshold(statistics.median(scores))

    def is_due(self, counts: Counts, is_final: bool) -> bool:
        """Returns whether to evaluate. A run's final weights always are, if evaluation is on."""
        config, previous = self._config, self.evaluated_at
        if not config.has_evaluation:
            return False
        if is_final:
            return counts.steps > previous.steps
        # Scores fluctuate, so weights between two regular evaluations may pass the success test.
        extra_interval = config.near_threshold_eval_steps * self._is_near_threshold
        if count_intervals_crossed(extra_interval, previous.steps, counts.steps):
            return True
        interval_count = self._interval.count_crossed(previous, counts)
        if config.max_eval_ratio and not config.eval_every_episodes:
            budget = config.max_eval_ratio * config.eval_steps * interval_count
            return interval_count > 0 and self._step_count <= budget
        return interval_count > 0

    def observe_score(self, score: float) -> None:
        """Takes the score of a training or evaluation episode."""
        self._recent_scores.append(float(score))

    def record_evaluation(self, counts: Counts, step_count: int, scores: Sequence[float]) -> None:
        self.evaluated_at, self._step_count = counts, step_count
        for score in scores:
            self.observe_score(score)

    def get_ranking_steps(self, step: int) -> float:
        """Returns the unit of `can_rank`'s cost, for an evaluation at `step`."""
        return (self._config.max_eval_ratio or 1) * (step - self.evaluated_at.steps)

    def get_success_steps(self, step: int) -> int:
        """Returns the unit of `decide_success`'s cost. Extra evaluations get a regular one's."""
        regular_steps = self._config.eval_steps * self._is_near_threshold
        return max(step - self.evaluated_at.steps, regular_steps)

    def state(self) -> State:
        return {
            "evaluated": list(self.evaluated_at),
            "recent_scores": list(self._recent_scores),
            "step_count": self._step_count,
        }

    def restore(self, state: State) -> None:
        self.evaluated_at, self._step_count = Counts(*state["evaluated"]), state["step_count"]
        self._recent_scores = collections.deque(state["recent_scores"], _RECENT_SCORE_COUNT)
