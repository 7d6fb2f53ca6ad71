"""Aggregate statistics for a few runs on each of many environments (Agarwal et al. 2021).

`scores` always holds one array per environment, shaped (..., runs).
"""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

import numpy as np
from scipy import stats

_RESAMPLE_COUNT = 2000
_MIN_RESAMPLED_GAMES = 5  # With fewer, the interval is little more than the range of the scores.
type Statistic = Callable[[Sequence[np.ndarray]], np.ndarray]


class Estimate(NamedTuple):
    """A point estimate and its 95% interval, whose fields are None if there are too few runs."""

    value: float
    low: float | None = None
    high: float | None = None
    resampled: Literal["runs", "games"] | None = None

    def __str__(self) -> str:
        interval = "" if self.low is None else f" [{self.low:.3f}, {self.high:.3f}]"
        suffix = " over games" if self.resampled == "games" else ""
        return f"{self.value:.3f}{interval}{suffix}"


def compute_mean(scores: Sequence[np.ndarray]) -> np.ndarray:
    """Returns the mean over environments of the mean over runs."""
    return np.asarray(np.mean([runs.mean(axis=-1) for runs in scores], axis=0))


def compute_median(scores: Sequence[np.ndarray]) -> np.ndarray:
    """Returns the median over environments of the mean over runs."""
    return np.asarray(np.median([runs.mean(axis=-1) for runs in scores], axis=0))


def compute_interquartile_mean(scores: Sequence[np.ndarray]) -> np.ndarray:
    """Returns the 25% trimmed mean over all runs of all environments."""
    return np.asarray(stats.trim_mean(np.concatenate(scores, axis=-1), 0.25, axis=-1))


def estimate_statistic(statistic: Statistic, scores: Sequence[np.ndarray]) -> Estimate:
    """Returns `statistic` with a bootstrap interval that resamples runs within each environment."""
    value = float(statistic(scores))
    if min(map(len, scores)) < 2:
        return Estimate(value)
    return Estimate(value, *_compute_bootstrap_interval(statistic, scores), "runs")


def estimate_aggregate(statistic: Statistic, scores: Sequence[np.ndarray]) -> Estimate:
    """Returns `estimate_statistic`, but resamples the games if each has exactly one run."""
    if len(scores) < _MIN_RESAMPLED_GAMES or max(map(len, scores)) > 1:
        return estimate_statistic(statistic, scores)

    def compute_over_games(samples: Sequence[np.ndarray]) -> np.ndarray:
        return statistic(np.split(samples[0], len(scores), axis=-1))

    interval = _compute_bootstrap_interval(compute_over_games, [np.concatenate(scores)])
    return Estimate(float(statistic(scores)), *interval, "games")


def estimate_improvement_probability(
    scores_a: Sequence[np.ndarray], scores_b: Sequence[np.ndarray]
) -> Estimate:
    """Returns P(a run of A outscores a run of B) on a random environment. Ties count as 0.5."""

    def compute_probability(scores: Sequence[np.ndarray]) -> np.ndarray:
        pairs = zip(scores[: len(scores_a)], scores[len(scores_a) :], strict=True)
        signs = [np.sign(a[..., :, None] - b[..., None, :]).mean(axis=(-2, -1)) for a, b in pairs]
        return np.asarray((np.mean(signs, axis=0) + 1) / 2)

    return estimate_statistic(compute_probability, [*scores_a, *scores_b])


def compute_performance_profile(scores: Sequence[np.ndarray], thresholds: np.ndarray) -> np.ndarray:
    """Returns the fraction of runs above each threshold, with environments weighted equally."""
    return compute_mean([runs > thresholds[:, None] for runs in scores])


def _compute_bootstrap_interval(
    statistic: Statistic, samples: Sequence[np.ndarray]
) -> tuple[float, float]:
    low, high = stats.bootstrap(
        samples,
        lambda *resamples, axis: statistic(resamples),
        n_resamples=_RESAMPLE_COUNT,
        method="percentile",
        rng=np.random.default_rng(0),
    ).confidence_interval
    return float(low), float(high)
