import json
import os
import shutil

import gymnasium
import pytest

from tests.conftest import CARTPOLE, ROOT, format_flags
from tests.sweep.fault_env import ENV_ID
from tfdqn.checkpointing.run_directory import RunDirectory
from tfdqn.config.command_options import Sweep
from tfdqn.config.schema import ResolvedConfig
from tfdqn.sweep import final_result, worker
from tfdqn.sweep.remote_storage import RemoteRunStorage
from tfdqn.sweep.space import Trial


@pytest.fixture(autouse=True)
def isolate_worker_state(monkeypatch):
    monkeypatch.setattr(worker, "_trained_runs", [])
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")


def make_trial(directory, **changes):
    """Returns a trial that ends before its first update."""
    settings = CARTPOLE | {"ckpt_dir": str(directory), "train_steps": 16, "eval_steps": 0}
    return Trial("", settings | changes)


def run_trials(trials, **options):
    reports = []
    worker.run_trials(trials, Sweep(final_episodes=1, **options), reports.append)
    return reports


def test_restarted_worker_skips_finished_trials(tmp_path, monkeypatch):
    trials = [make_trial(tmp_path, tag=tag) for tag in "ab"]
    monkeypatch.setattr(worker, "MAX_RUNS_PER_WORKER", 1)
    with pytest.raises(worker.WorkerRestartRequest):
        run_trials(trials)
    worker._trained_runs.clear()
    monkeypatch.setattr(worker, "MAX_RUNS_PER_WORKER", 2)
    last_report = run_trials(trials)[-1]
    assert worker._trained_runs == [tmp_path / "CartPole-v1-b"]
    assert (last_report["steps"], last_report["is_final"]) == (32, True)


def test_larger_train_steps_extends_a_finished_trial(tmp_path):
    trials = [make_trial(tmp_path, train_steps=steps) for steps in (16, 32)]
    run_trials(trials)
    assert final_result.read_final_result(trials[1].run_directory, trials[1], 1)["steps"] == 32


def test_last_evaluation_is_not_reported_for_early_stopping(tmp_path):
    reports = run_trials([make_trial(tmp_path, train_steps=96, eval_steps=48)])
    scored_reports = [(r["steps"], "is_final" in r) for r in reports if "score" in r]
    assert scored_reports == [(48, False), (96, True)]


def test_trial_finishes_although_checkpoint_uploads_fail(tmp_path, bucket):
    failures = iter([True] * 7)  # More attempts than two checkpoint uploads make.
    bucket.should_fail = lambda method, path: method != "GET" and next(failures, False)
    trial = make_trial(tmp_path, checkpoint_steps=8)
    assert run_trials([trial], storage_path=bucket.uri)[-1]["is_final"]
    assert next(failures, None) is None
    RemoteRunStorage(bucket.uri, trial.run_directory.name).download(trial.run_directory)
    assert final_result.read_final_result(trial.run_directory, trial, 1)["steps"] == 16


@pytest.mark.parametrize(("gpu_count", "expected"), [(0, "-1"), (0.5, "0")])
def test_worker_hides_gpus_unless_it_reserves_one(tmp_path, gpu_count, expected):
    [report] = run_trials([make_trial(tmp_path, batch_size=9999)], gpus=gpu_count)
    assert "batch_size" in report["error"]
    assert os.environ["CUDA_VISIBLE_DEVICES"] == expected


def test_environment_error_is_reported_without_secrets(tmp_path):
    trial = make_trial(tmp_path, game=ENV_ID, env_kwargs={"api_key": "hunter2", "error": "denied"})
    reports = []
    with pytest.raises(ValueError):
        worker.run_trials([trial], Sweep(), reports.append)
    assert "denied: <redacted> in <redacted>/keys.txt" in reports[-1]["error"]
    assert "fault_env.py" in reports[-1]["traceback"]
    assert "hunter2" not in str(reports)


@pytest.fixture
def finished_sweep_flags(tmp_path):
    """The flags of a sweep whose only trial is a finished run in format 2."""
    run_directory = tmp_path / "CartPole-v1-seed0"
    shutil.copytree(ROOT / "tests" / "stored_runs" / "format-2" / "CartPole-v1", run_directory)
    seed = RunDirectory(run_directory).read_flags()["seed"]
    run_directory = run_directory.rename(tmp_path / f"CartPole-v1-seed{seed}")
    settings = {"game": "CartPole-v1", "seed": seed}
    request = settings | {"tag": f"seed{seed}", "final_episodes": 30}
    result = {"asked": request, "mean": 12.0, "weights_sha256": ""}
    (run_directory / "final.json").write_text(json.dumps(result))
    return format_flags(settings | {"ckpt_dir": tmp_path, "json": True})


def test_result_of_an_earlier_release_is_reused_with_a_warning(cli, finished_sweep_flags):
    outcome = cli("sweep", *finished_sweep_flags)
    assert outcome.json["trials"][0]["mean"] == 12
    assert "from an earlier release" in outcome.stderr


def test_result_is_not_reused_if_training_would_refuse(cli, finished_sweep_flags, monkeypatch):
    other_entry_point = gymnasium.spec("Acrobot-v1").entry_point
    monkeypatch.setattr(gymnasium.spec("CartPole-v1"), "entry_point", other_entry_point)
    outcome = cli("sweep", *finished_sweep_flags)
    [trial] = json.loads(outcome.stdout)["trials"]
    assert (outcome.exit_code, trial["mean"]) == (1, None)
    assert "--tag" in trial["error"]


def test_overwriting_a_run_removes_its_final_result(tmp_path, finished_sweep_flags):
    [path] = tmp_path.glob("*/final.json")
    run = RunDirectory(path.parent)
    with run.lock(), run.create(ResolvedConfig(), [], overwrite=True):
        assert not path.exists()
