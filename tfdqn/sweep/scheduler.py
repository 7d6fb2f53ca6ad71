"""Early stopping for a search."""

from typing import Any

from ray.tune.experiment import Trial as Job
from ray.tune.schedulers import ASHAScheduler


class EarlyStoppingScheduler(ASHAScheduler):
    """ASHA with two rungs, at a quarter and at a half of a job's `total_steps`.

    At each rung, a job whose score is below the median of the earlier jobs is stopped. A job that
    has finished training is never stopped.
    """

    def __init__(self, total_steps: int) -> None:
        first_rung = max(1, total_steps // 4)
        super().__init__(
            time_attr="steps",
            metric="score",
            mode="max",
            grace_period=first_rung,
            reduction_factor=2,
            max_t=3 * first_rung,  # Rungs double up to max_t, so this excludes a third one.
            stop_last_trials=False,  # Jobs continue beyond max_t.
        )
        self._total_steps = total_steps

    def on_trial_result(self, tune_controller: Any, trial: Job, result: dict[str, Any]) -> str:
        """Returns Tune's decision, CONTINUE or STOP, for a job's report."""
        # ASHA assigns a late first score to the last rung passed, even when no training remains.
        if result.get("is_final") or result["steps"] >= self._total_steps:
            return self.CONTINUE
        return super().on_trial_result(tune_controller, trial, result)
