"""Decides which weights are the best, and whether a run has reached its success threshold.

Both are sequential tests: episodes are added until a confidence interval of their mean decides.
"""

import math
import statistics
from collections.abc import Sequence

from scipy import special

from tfdqn.common.transitions import State

_CONFIDENCE = 0.975  # One-sided. Higher than usual, because the interval is checked repeatedly.
# Enough to cover Atari's 30 start conditions, and to make an interval trustworthy.
_MIN_EPISODES = 30
_MAX_EPISODES = 1000
# A lower bound this fraction below the threshold suffices, or a policy at it would never pass.
_SUCCESS_TOLERANCE = 0.025
# Step budgets, as multiples of the units that `EvaluationSchedule` gives.
_MIN_EPISODES_BUDGET, _BEST_BUDGET, _SUCCESS_BUDGET = 0.2, 0.5, 10.0


def compute_interval(scores: Sequence[float]) -> tuple[float, float]:
    """Returns Student's t confidence bounds on the mean; infinite for a single score."""
    if len(scores) < 2:
        return -math.inf, math.inf
    stderr = statistics.stdev(scores) / math.sqrt(len(scores))
    margin = float(special.stdtrit(len(scores) - 1, _CONFIDENCE)) * stderr
    mean = statistics.mean(scores)
    return mean - margin, mean + margin


def decide_success(scores: Sequence[float], threshold: float, cost: float) -> bool | None:
    """Returns whether `scores` show that the policy reaches `threshold`; None if undecided.

    `cost` is their step count, divided by the training steps since the previous evaluation.
    """
    lower, upper = compute_interval(scores)
    if len(scores) < _MIN_EPISODES:
        return False if upper < threshold else None
    if statistics.mean(scores) < threshold:
        return False
    if lower >= threshold - _SUCCESS_TOLERANCE * abs(threshold):
        return True
    return None if cost < _SUCCESS_BUDGET and len(scores) < _MAX_EPISODES else False


def can_rank(scores: Sequence[float], best_score: float | None, cost: float) -> bool:
    """Returns whether `scores` suffice to compare with `best_score`, or the budget is spent."""
    if len(scores) < _MIN_EPISODES and cost < _MIN_EPISODES_BUDGET:
        return False
    lower, upper = compute_interval(scores)
    is_decided = best_score is None or not lower < best_score < upper
    return is_decided or cost >= _BEST_BUDGET or len(scores) >= _MAX_EPISODES


class BestScoreTracker:
    """The score of the best weights so far, and whether it was confirmed as a success."""

    def __init__(self, success_threshold: float | None) -> None:
        self.best_score: float | None = None
        self._threshold = success_threshold
        self._is_confirmed = False

    @property
    def has_succeeded(self) -> bool:
        return self._is_confirmed and self.meets_threshold(self.best_score)

    def meets_threshold(self, score: float | None) -> bool:
        return self._threshold is not None and score is not None and score >= self._threshold

    def is_improvement(self, score: float) -> bool:
        return self.best_score is None or score > self.best_score

    def update(self, score: float, is_confirmed: bool) -> bool:
        """Returns whether the weights that earned `score` are the new best.

        A confirmed success replaces a higher score that rests on less evidence.
        """
        is_best = self.is_improvement(score) or (is_confirmed and self.meets_threshold(score))
        if is_best:
            self.best_score, self._is_confirmed = score, is_confirmed
        return is_best

    def revert(self, score: float | None) -> None:
        """Falls back to the score of the best checkpoint that still exists."""
        self.best_score, self._is_confirmed = score, False

    def state(self) -> State:
        return {"best_score": self.best_score, "is_confirmed": self._is_confirmed}

    def restore(self, state: State) -> None:
        self.best_score, self._is_confirmed = state["best_score"], state["is_confirmed"]
