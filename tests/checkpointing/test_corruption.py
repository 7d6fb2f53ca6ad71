"""Training with corrupt files, a full disk or non-finite values: a correct result or an error."""

import errno
import os
import resource
import shutil

import numpy as np
import pytest

import tfdqn
from tests import tiny_envs
from tests.checkpointing.helpers import CORRUPTIONS
from tests.conftest import CARTPOLE, format_flags, run_python, train_agent
from tfdqn.checkpointing.manager import CheckpointManager


def test_train_recovers_from_a_corrupt_latest_checkpoint(tmp_path, caplog, cartpole_run):
    source = cartpole_run.run_dir
    run_dir = shutil.copytree(source, tmp_path / source.name)
    (CheckpointManager(run_dir / "latest").list_paths()[0] / "tensors.index").unlink()
    assert train_agent(tmp_path).weights_sha256 == cartpole_run.weights_sha256
    assert (run_dir / "episodes.csv").read_text() == (source / "episodes.csv").read_text()
    assert "tensors.index is missing. Using the previous checkpoint" in caplog.text


@pytest.mark.thorough
@pytest.mark.parametrize("offset", range(len(CORRUPTIONS)))
def test_train_recovers_from_or_names_each_corrupt_file(tmp_path, caplog, cartpole_run, offset):
    """The offsets together apply every corruption to every file."""
    source = cartpole_run.run_dir
    paths = [path for path in source.rglob("*") if path.is_file() and path.stat().st_size]
    assert len(paths) > 20
    for index, name in enumerate(sorted(path.relative_to(source) for path in paths)):
        run_dir = shutil.copytree(source, tmp_path / str(index) / source.name)
        CORRUPTIONS[(index + offset) % len(CORRUPTIONS)](run_dir / name)
        caplog.clear()
        try:
            result = train_agent(run_dir.parent)
        except tfdqn.TfdqnError as error:
            assert str(name) in str(error)
            assert name.parts[0] == "run.json" or "blobs" in name.parts
            continue
        assert result.weights_sha256 == cartpole_run.weights_sha256, name
        assert (run_dir / "episodes.csv").read_text() == (source / "episodes.csv").read_text()
        if (source / name).parent == CheckpointManager(source / "latest").list_paths()[0]:
            assert str(name) in caplog.text and "Using the previous checkpoint" in caplog.text
        caplog.clear()
        checkpoint = CheckpointManager(run_dir / "latest").load_latest(verify_state=True)
        assert checkpoint.metadata.step == 600 and not caplog.text


def test_train_refuses_a_run_without_checkpoints(tmp_path, cartpole_run):
    run_dir = shutil.copytree(cartpole_run.run_dir, tmp_path / "CartPole-v1")
    shutil.rmtree(run_dir / "latest")
    with pytest.raises(tfdqn.TfdqnError, match="has no checkpoint"):
        train_agent(tmp_path)


def test_load_does_not_need_the_training_state(tmp_path, cartpole_run):
    run_dir = shutil.copytree(cartpole_run.run_dir, tmp_path / "run")
    shutil.rmtree(run_dir / "latest" / "blobs")
    for path in run_dir.glob("latest/*/state.json"):
        path.unlink()
    assert tfdqn.load(run_dir, "latest").network.compute_sha256() == cartpole_run.weights_sha256


@pytest.mark.thorough
@pytest.mark.parametrize("changes", [{"log_steps": 4}, {"hidden_units": (256, 256)}], ids=str)
def test_train_resumes_exactly_after_a_full_disk(tmp_path, changes):
    """A log exceeds the file size limit in one case, and the tensor file in the other."""
    settings = CARTPOLE | changes
    train_agent(tmp_path, settings, train_steps=100)
    stopped = run_python(
        *("-m", "tfdqn.main", *format_flags(settings), f"--ckpt_dir={tmp_path}"),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (60_000, 60_000)),
    )
    assert stopped.exit_code == 1 and os.strerror(errno.EFBIG) in stopped.stderr
    assert "Traceback" not in stopped.stderr and "SaveV2" not in stopped.stderr
    expected = train_agent(tmp_path, settings, tag="uninterrupted")
    assert train_agent(tmp_path, settings).weights_sha256 == expected.weights_sha256


@pytest.mark.parametrize(
    ("fault", "error", "message"),
    [
        pytest.param("reward", tfdqn.TfdqnError, "as reward, got nan", marks=pytest.mark.thorough),
        pytest.param(
            "observation", tfdqn.TfdqnError, "NaN or infinity", marks=pytest.mark.thorough
        ),
        ("loss", tfdqn.TfdqnError, "loss or its gradient"),
        ("crash", RuntimeError, "simulator failure"),
    ],
)
def test_train_keeps_the_last_valid_checkpoint_after_a_fault(tmp_path, fault, error, message):
    parts = tfdqn.Parts(env=lambda: tiny_envs.FaultInjectionEnv(fault))
    with pytest.raises(error, match=message):
        train_agent(tmp_path, parts=parts, train_steps=5000, checkpoint_steps=500, eval_steps=0)
    policy = tfdqn.load(tmp_path / "CartPole-v1", "latest")
    assert policy.step == 1000
    assert np.isfinite(policy.q_values(np.zeros((1, 4)))).all()
