"""Termination signals save the run, and it resumes exactly."""

import json
import signal
import subprocess
import sys

import pytest

import tfdqn
from tests.conftest import CARTPOLE, ROOT, format_flags, train_agent
from tests.training.helpers import SignalAtStep, assert_same_run, read_latest_step
from tfdqn.training.interrupts import defer_interrupts


@pytest.fixture(autouse=True)
def undeferred_signals():
    """Records the signals that reach the previous handlers, which would otherwise end pytest."""
    received = []
    handlers = {
        number: signal.signal(number, lambda number, frame: received.append(number))
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    }
    yield received
    for number, handler in handlers.items():
        signal.signal(number, handler)


def test_run_interrupted_by_signals_equals_uninterrupted_run(tmp_path, cartpole_run):
    # In the warm-up, and with an evaluation due.
    for step, number in [(20, signal.SIGINT), (40, signal.SIGTERM), (300, signal.SIGHUP)]:
        result = train_agent(tmp_path, callbacks=[SignalAtStep(step, number)])
        assert (result.stop_reason, result.steps) == ("interrupted", step)
        assert read_latest_step(result.run_dir) == step
    assert_same_run(train_agent(tmp_path, {"game": "CartPole-v1"}), cartpole_run)


def test_ignored_sighup_stays_ignored():
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # As nohup does.
    with defer_interrupts() as is_interrupted:
        signal.raise_signal(signal.SIGHUP)
        assert not is_interrupted()
    assert signal.getsignal(signal.SIGHUP) == signal.SIG_IGN


def test_third_signal_is_not_deferred_and_sighup_is_not_counted(undeferred_signals):
    with defer_interrupts() as is_interrupted:
        assert not is_interrupted()
        for number in [signal.SIGHUP] * 3 + [signal.SIGINT] * 2:
            signal.raise_signal(number)
        assert is_interrupted() and not undeferred_signals
        signal.raise_signal(signal.SIGINT)
        assert undeferred_signals == [signal.SIGINT]


def test_handlers_are_restored_on_exit(undeferred_signals):
    with defer_interrupts():
        pass
    signal.raise_signal(signal.SIGTERM)
    assert undeferred_signals == [signal.SIGTERM]


def test_ctrl_c_saves_and_prints_how_to_resume(tmp_path):
    flags = format_flags(CARTPOLE | {"train_steps": 10**9, "ckpt_dir": tmp_path, "json": True})
    command, run_dir = [sys.executable, "-m", "tfdqn.main", *flags], tmp_path / "CartPole-v1"
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=ROOT, **pipes) as process:
        try:
            lines = [process.stderr.readline() for _ in range(3)]
            assert "evaluation" in lines[2], lines  # So TensorFlow printed nothing before it.
            with pytest.raises(tfdqn.TfdqnError, match="Another trainer"):
                train_agent(tmp_path)
            assert tfdqn.load(run_dir)([0, 0, 0, 0]) in (0, 1)
            process.send_signal(signal.SIGINT)
            stdout, stderr = process.communicate(timeout=120)
        finally:
            process.kill()
    assert (process.returncode, json.loads(stdout)["stop_reason"]) == (130, "interrupted")
    assert "same command to resume" in stderr
    assert read_latest_step(run_dir) == json.loads(stdout)["steps"]
