"""Small runs that need neither TensorFlow nor training."""

import contextlib
import dataclasses
import functools
import itertools
import os
import resource

import numpy as np

from tests.conftest import ROOT
from tfdqn.checkpointing.run_directory import RunDirectory, find_checkpoint

STORED_RUN = ROOT / "tests/stored_runs/format-3/CartPole-v1"
MADE_BY = [{"cpu": "test"}]


class Killed(BaseException):
    """Simulates SIGKILL."""


@functools.cache
def get_metadata():
    return find_checkpoint(STORED_RUN).metadata


def save_checkpoint(manager, step):
    """Saves a checkpoint whose tensor file and state both encode `step`."""
    manager.save(
        dataclasses.replace(get_metadata(), step=step),
        lambda directory: (directory / "tensors.index").write_text(f"step {step}"),
        {"constant": np.zeros(9999), "changing": np.full(9999, step)},
    )


def load_step(manager):
    """Returns the step of the newest valid checkpoint, after checking its content."""
    checkpoint = manager.load_latest(verify_state=True)
    step = checkpoint.metadata.step
    assert checkpoint.tensor_files == {"tensors.index": f"step {step}".encode()}
    assert (manager.load_state(checkpoint)["changing"] == step).all()
    return step


def create_run(path, step=0, overwrite=False):
    run = RunDirectory(path)
    with run.lock(), run.create(get_metadata().config, MADE_BY, overwrite=overwrite):
        save_checkpoint(run.latest, step)
    return run


def read_files(directory):
    paths = (path for path in directory.rglob("*") if path.is_file() and path.name != ".lock")
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}


@contextlib.contextmanager
def kill_at_call(monkeypatch, call_index):
    """Makes the file system call with this index, and every later one, raise `Killed`."""
    counter = itertools.count()

    def wrap(function):
        def call(*args, **kwargs):
            if next(counter) >= call_index:
                raise Killed
            return function(*args, **kwargs)

        return call

    with monkeypatch.context() as patch:
        for name in ("fsync", "rename", "replace", "unlink", "mkdir", "rmdir"):
            patch.setattr(os, name, wrap(getattr(os, name)))
        yield


@contextlib.contextmanager
def limit_file_size(max_bytes):
    """Simulates a full disk, for TensorFlow's writes too."""
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, hard_limit))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, (soft_limit, hard_limit))


def truncate_file(path):
    os.truncate(path, path.stat().st_size // 2)


def flip_bit(path):
    data = bytearray(path.read_bytes())
    data[next(i for i in range(len(data) // 2, len(data)) if data[i] not in b" \n")] ^= 1
    path.write_bytes(data)


CORRUPTIONS = [truncate_file, flip_bit, os.unlink]
