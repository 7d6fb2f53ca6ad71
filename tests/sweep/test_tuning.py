"""The progress line of a sweep."""

import types

from tfdqn.sweep.tuning import _ProgressMonitor


def test_job_that_awaits_a_retry_is_not_counted_as_running(capsys):
    monitor = _ProgressMonitor(2, on_job_end=lambda job, report: None)
    first, second = (types.SimpleNamespace(trial_id=name) for name in "ab")
    monitor.on_trial_result(0, [], first, {"steps": 10})
    monitor.on_trial_recover(0, [], first)
    monitor.on_trial_result(0, [], second, {"steps": 5})
    monitor.close()
    assert "0/2 trials, 1 running, 0 failed, 15 steps" in capsys.readouterr().err
