"""Helper functions for tests of whole training runs."""

import shutil
import signal

import tfdqn
from tests.conftest import read_csv_rows
from tfdqn.checkpointing.run_directory import find_checkpoint


class SignalAtStep(tfdqn.Callback):
    """Sends `signal_number` to this process at `step`."""

    def __init__(self, step, signal_number=signal.SIGTERM):
        self.step, self.signal_number = step, signal_number

    def on_step(self, step, q, render):
        if step == self.step:
            signal.raise_signal(self.signal_number)


def copy_run(result, directory):
    """Copies the run directory of `result` into `directory`, and returns the copy's path."""
    return shutil.copytree(result.run_dir, directory / result.run_dir.name)


def read_latest_step(run_dir):
    """Returns the step of the run's latest checkpoint."""
    return find_checkpoint(run_dir, "latest").metadata.step


def assert_same_run(actual, expected):
    """Asserts that two `Result`s have the same weights, best score and logs, except for timings."""
    assert actual.weights_sha256 == expected.weights_sha256
    assert actual.best_score == expected.best_score
    for name in ("episodes.csv", "evals.csv", "progress.csv", "scalars.csv"):
        actual_rows, expected_rows = (
            [
                {column: value for column, value in row.items() if "second" not in column}
                for row in read_csv_rows(result.run_dir, name)
            ]
            for result in (actual, expected)
        )
        assert actual_rows == expected_rows
        assert actual_rows or name == "scalars.csv"
