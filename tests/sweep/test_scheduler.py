import types

import pytest

from tfdqn.sweep.scheduler import EarlyStoppingScheduler


def get_stop_step(scheduler, name, scores_by_step):
    """Reports a job's scores in order, and returns the step at which it is stopped, or None."""
    job = types.SimpleNamespace(trial_id=name)
    scheduler.on_trial_add(None, job)
    for step, score in scores_by_step.items():
        if scheduler.on_trial_result(None, job, {"steps": step, "score": score}) == "STOP":
            return step
    return None


@pytest.mark.parametrize(
    ("total_steps", "scores_by_step", "expected_stop_step"),
    [
        (400, {100: 0}, 100),
        (400, {100: 9, 200: 0}, 200),
        (400, {100: 9, 200: 9, 300: 0, 400: 0}, None),
        (403, {100: 9, 200: 9, 400: 0, 403: 0}, None),
        (400, {400: 0}, None),
        (400, {50: 0, 99: 0}, None),
    ],
)
def test_scheduler_stops_jobs_only_at_a_quarter_and_a_half(
    total_steps, scores_by_step, expected_stop_step
):
    scheduler = EarlyStoppingScheduler(total_steps)
    assert get_stop_step(scheduler, "first", dict.fromkeys([100, 200, 300, 400], 5)) is None
    assert get_stop_step(scheduler, "second", scores_by_step) == expected_stop_step
