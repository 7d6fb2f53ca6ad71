"""The sequential tests for success and for the best weights."""

import numpy as np
import pytest
from scipy import stats

from tfdqn.evaluation import model_selection
from tfdqn.evaluation.model_selection import BestScoreTracker, can_rank, decide_success


def test_interval_matches_scipy():
    scores = [3.0, 9.0, 4.0, 8.0]
    expected = stats.t.interval(0.95, 3, np.mean(scores), stats.sem(scores))
    assert model_selection.compute_interval(scores) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("scores", "cost", "expected"),
    [
        ([21] * 29, 0, None),
        ([21] * 30, 0, True),
        ([3, 4, 5], 0, False),
        ([21] * 29 + [-21], 0, None),
        ([21] * 29 + [-21], 10, False),
        ([21] * 28 + [-21] * 2, 0, False),
    ],
)
def test_decide_success(scores, cost, expected):
    assert decide_success(scores, 19, cost) is expected


def test_policy_with_rare_failures_seldom_passes():
    """It scores 21 or, with probability 0.2, -21. Three episodes alone would pass half the time."""
    rng, pass_count = np.random.default_rng(0), 0
    for _ in range(200):
        scores, decision = [], None
        while decision is None:
            scores += rng.choice([21.0, -21.0], 3, p=[0.8, 0.2]).tolist()
            decision = decide_success(scores, 19, cost=0)
        pass_count += decision
    assert pass_count <= 2


@pytest.mark.parametrize(
    ("scores", "cost", "expected"),
    [
        ([9, 9, 9], 0.1, False),
        ([9, 9, 9], 0.2, True),
        ([0, 10] * 15, 0.1, False),
        ([0, 10] * 15, 0.5, True),
        ([8, 10] * 15, 0.1, True),
    ],
)
def test_can_rank_needs_a_deciding_interval_or_a_spent_budget(scores, cost, expected):
    assert can_rank(scores, 5, cost) == expected


def test_confirmed_success_replaces_a_higher_unconfirmed_score():
    tracker = BestScoreTracker(19)
    assert tracker.update(21, is_confirmed=False) and not tracker.has_succeeded
    assert tracker.update(19.5, is_confirmed=True) and tracker.has_succeeded
    (restored := BestScoreTracker(19)).restore(tracker.state())
    assert (restored.best_score, restored.has_succeeded) == (19.5, True)
