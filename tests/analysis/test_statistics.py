"""Aggregate statistics, against analytically derived values."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tfdqn.analysis import published, statistics

SCORES = [np.array(runs) for runs in ([0.0, 1, 2, 9], [1.0, 1, 1, 1], [4.0, 6, 8, 10])]


def test_aggregates_match_analytic_values():
    assert statistics.compute_mean(SCORES) == pytest.approx((3 + 1 + 7) / 3)
    assert statistics.compute_median(SCORES) == 3
    assert statistics.compute_interquartile_mean(SCORES) == pytest.approx(
        (1 + 1 + 1 + 2 + 4 + 6) / 6
    )
    assert_allclose(
        statistics.compute_performance_profile(SCORES, np.array([0, 1, 8])),
        [11 / 12, 6 / 12, 2 / 12],
    )


def test_bootstrap_resamples_runs_within_each_env():
    # The first mean is 0, 1 or 2 with probability 1/4, 1/2 and 1/4; the second is always 10.
    scores = [np.array([0, 2]), np.array([10, 10])]
    assert statistics.estimate_statistic(statistics.compute_mean, scores) == (5.5, 5, 6, "runs")


def test_bootstrap_interval_of_many_runs_matches_normal_interval():
    estimate = statistics.estimate_aggregate(statistics.compute_mean, [np.tile([0.0, 2.0], 200)])
    assert_allclose([estimate.low, estimate.high], [1 - 1.96 / 20, 1 + 1.96 / 20], atol=0.012)


@pytest.mark.parametrize(
    ("statistic", "expected"),
    [
        (statistics.compute_mean, (1, 0, 3)),
        (statistics.compute_median, (0, 0, 5)),
        (statistics.compute_interquartile_mean, (0, 0, 10 / 3)),
    ],
)
def test_aggregate_of_single_runs_resamples_games(statistic, expected):
    # The 5 is drawn at least three times with probability 0.058, and four times with 0.007.
    estimate = statistics.estimate_aggregate(statistic, np.array([[0.0], [0], [5], [0], [0]]))
    assert estimate[:3] == pytest.approx(expected)
    assert str(estimate).endswith("] over games")


@pytest.mark.parametrize("run_counts", [[1], [1, 1, 1, 1], [2, 2, 2, 2, 1]])
def test_aggregate_of_too_few_runs_has_no_interval(run_counts):
    scores = [np.full(run_count, 3.0) for run_count in run_counts]
    assert statistics.estimate_aggregate(statistics.compute_mean, scores) == (3, None, None, None)


def test_improvement_probability_counts_ties_as_half():
    scores_a = [np.array([1, 3]), np.array([5, 6, 7])]
    scores_b = [np.array([1, 2]), np.array([0, 9])]
    assert statistics.estimate_improvement_probability(scores_a, scores_b).value == pytest.approx(
        (2.5 / 4 + 3 / 6) / 2
    )


def test_suites_have_published_sizes():
    assert [
        len(published.get_suite_games(name)) for name in ("atari5", "atari100k", "atari57")
    ] == [
        5,
        26,
        57,
    ]
