"""The counters and running means of a run."""

import numpy as np
import pytest

from tfdqn.common.transitions import Episode
from tfdqn.training.metrics import TrainingMetrics


def test_episode_records_hold_running_means():
    metrics, scores = TrainingMetrics(1), np.random.default_rng(0).normal(size=130)
    running_score = scores[0]
    for step, score in enumerate(scores):
        record = metrics.add_episode(0, Episode(score=score), step)
        running_score = 0.9 * running_score + 0.1 * score
    assert record.episode == 130
    assert record.running_score == pytest.approx(running_score)
    assert record.mean_100 == pytest.approx(scores[-100:].mean())


def test_update_means_cover_updates_since_previous_record():
    metrics = TrainingMetrics(2)
    assert metrics.pop_update_means() == {}
    assert metrics.add_episode(0, Episode(), 1).loss is None
    metrics.add_updates({"q": np.array([[1.0, 3.0]]), "loss": np.full((1, 2), 6.0)})
    assert metrics.pop_update_means() == {"q_mean": 2, "q_std": 1, "loss": 6}
    assert metrics.add_episode(0, Episode(), 2).loss == 6
    metrics.add_updates({"q": np.zeros((2, 2)), "loss": np.full((2, 2), 3.0)})
    assert metrics.pop_update_means() == {"q_mean": 0, "q_std": 0, "loss": 3}
    assert [metrics.add_episode(index, Episode(), 3).loss for index in (0, 1)] == [3, 4]


def test_info_means_include_only_finite_numbers():
    metrics = TrainingMetrics(1)
    ignored = {"name": "text", "mask": np.ones(3), "nan": np.nan, "line\nbreak": 1}
    for info in ({"is_success": np.True_, "cost": {"fuel": 2}}, {"is_success": False, **ignored}):
        metrics.add_episode(0, Episode(info=info), 1)
    assert metrics.pop_info_means() == {"info/is_success": 0.5, "info/cost/fuel": 2}
    assert metrics.pop_info_means() == {}
