"""Training, evaluation and play with environment workers."""

import json
import logging
import os
import signal
import subprocess
import sys

import psutil
import pytest

import tfdqn
from tests.conftest import CARTPOLE, ROOT, format_flags, read_csv_rows, train_agent
from tests.envs.worker_envs import FaultyWalk, UnseededWalk, kill_workers, list_workers
from tests.sweep.test_ray import CLUSTER_SCRIPT, TIMEOUT_SECONDS, start_python, wait_until
from tfdqn.common.errors import WorkerError
from tfdqn.rendering.play import play

RAY_TRAINING_SCRIPT = """
import json, signal, sys, tfdqn
class Pause(tfdqn.Callback):
    def on_step(self, step, q, render):
        if step == 200:
            print("paused", flush=True)
            sys.stdin.readline()
result = tfdqn.train(tfdqn.Config(**json.loads(sys.argv[1])), callbacks=[Pause()])
assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
print(result.weights_sha256)
"""


class AtStep(tfdqn.Callback):
    def __init__(self, step, function):
        self.step, self.function = step, function

    def on_step(self, step, q, render):
        if step == self.step:
            self.function()


def read_scores(run_dir):
    return [(row["mean"], row["predicted_q"]) for row in read_csv_rows(run_dir, "evals.csv")]


def test_training_survives_a_killed_worker_with_in_process_results(tmp_path, cartpole_run):
    result = train_agent(tmp_path, callbacks=[AtStep(200, lambda: kill_workers(1))], env_workers=3)
    assert result.weights_sha256 == cartpole_run.weights_sha256
    assert read_scores(result.run_dir) == read_scores(cartpole_run.run_dir)
    assert not list_workers()


def test_play_scores_do_not_depend_on_workers(cartpole_run, caplog):
    caplog.set_level(logging.INFO, "tfdqn")
    path = str(cartpole_run.run_dir)
    results = [play(tfdqn.Config(episodes=20, env_workers=count), path) for count in (0, 3)]
    assert results[0] == results[1]
    assert "3 worker processes" in caplog.text


def test_play_records_trajectories_in_process(cartpole_run, tmp_path, caplog):
    caplog.set_level(logging.INFO, "tfdqn")
    config = tfdqn.Config(episodes=1, env_workers=1, trajectories=tmp_path / "steps.npz")
    play(config, str(cartpole_run.run_dir))
    assert "Playing" in caplog.text and "worker processes" not in caplog.text


def test_failing_worker_saves_a_run_that_resumes_exactly(tmp_path):
    parts, fault = tfdqn.Parts(env=lambda: FaultyWalk(tmp_path)), tmp_path / "exit-reset"
    settings = {"game": "walk", "train_steps": 300, "eval_steps": 0, "threads": 2}
    settings |= {"conv_layers": ("2x3s2",), "priority_exponent": 0.6}
    expected = train_agent(tmp_path, parts=parts, tag="expected", **settings)
    with pytest.raises(WorkerError, match=r"exit status 7.*saved at step 2\d\d"):
        callbacks = [AtStep(200, fault.touch)]
        train_agent(tmp_path, parts=parts, callbacks=callbacks, env_workers=2, **settings)
    fault.unlink()
    result = train_agent(tmp_path, parts=parts, env_workers=0, **settings)
    assert result.weights_sha256 == expected.weights_sha256


@pytest.mark.thorough
def test_training_starts_new_episodes_if_a_restart_cannot_replay(tmp_path, caplog):
    settings = {"game": "walk", "train_steps": 80, "eval_steps": 0, "env_workers": 2}
    callbacks = [AtStep(40, lambda: kill_workers(1))]
    result = train_agent(tmp_path, CARTPOLE, tfdqn.Parts(env=UnseededWalk), callbacks, **settings)
    assert result.steps == 80
    assert "start new episodes" in caplog.text


@pytest.mark.thorough
def test_sigint_to_the_process_group_saves_without_a_restart(tmp_path):
    flags = format_flags(CARTPOLE | {"ckpt_dir": tmp_path, "train_steps": 10**9, "env_workers": 2})
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "cwd": ROOT}
    command = [sys.executable, "-m", "tfdqn.main", "--json", *flags]
    with psutil.Popen(command, start_new_session=True, **options) as trainer:
        wait_until(lambda: trainer.poll() or any(tmp_path.glob("*/best/*")))
        workers = list_workers(trainer)
        os.killpg(trainer.pid, signal.SIGINT)
        stdout, stderr = trainer.communicate(timeout=TIMEOUT_SECONDS)
    assert any(tmp_path.glob(f"*/latest/*-step-{json.loads(stdout)['steps']}"))
    assert "died" not in stderr and "Traceback" not in stderr
    assert len(workers) == 2 and not any(worker.is_running() for worker in workers)


@pytest.mark.thorough
def test_ray_training_survives_a_killed_node_with_in_process_weights(tmp_path, cartpole_run, capfd):
    with start_python(tmp_path, "-c", CLUSTER_SCRIPT) as cluster:
        address = cluster.stdout.readline().strip()
        settings = CARTPOLE | {"ckpt_dir": str(tmp_path), "ray_address": address, "env_workers": 2}
        args = ("-c", RAY_TRAINING_SCRIPT, json.dumps(settings))
        with start_python(tmp_path, *args, RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0") as trainer:
            assert trainer.stdout.readline() == "paused\n"
            print(file=cluster.stdin, flush=True)
            assert cluster.stdout.readline() == "removed\n"
            stdout = trainer.communicate("\n", timeout=TIMEOUT_SECONDS)[0]
    assert stdout.split()[-1] == cartpole_run.weights_sha256
    assert "Restarting it" in capfd.readouterr().err
