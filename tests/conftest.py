"""Settings, helper functions and fixtures that the test packages share."""

import csv
import gc
import json
import os
import random
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import hypothesis
import pytest

import tfdqn
from tests import tiny_envs  # noqa: F401
from tfdqn import main
from tfdqn.runtime import system

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
# Test runs spend longer compiling than training.
os.environ.setdefault(
    "XLA_FLAGS",
    "--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes=true "
    "--xla_backend_extra_options=xla_cpu_disable_new_fusion_emitters",
)
if system.has_avx2():  # Tests import TensorFlow directly, and need the same kernels as the CLI.
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
gc.set_threshold(100_000)  # As main.main does.
hypothesis.settings.register_profile("quick", derandomize=True, deadline=None, max_examples=60)
hypothesis.settings.load_profile("quick")

ROOT = Path(__file__).parents[1]
# These layers nearly double the time to compile, so the CartPole runs omit them.
OPTIONAL_LAYERS = {"dueling": True, "layer_norm": True}
# Settings of training runs that take a few seconds.
CARTPOLE = {
    "game": "CartPole-v1",
    "num_envs": 4,
    "train_steps": 600,
    "replay_start_size": 100,
    "replay_size": 400,
    "batch_size": 16,
    "update_freq": 4,
    "n_step": 3,
    "hidden_units": (16,),
    "eval_steps": 300,
    "eval_episodes": 2,
    "log_steps": 100,
    **dict.fromkeys(OPTIONAL_LAYERS, False),
}
ATARI = CARTPOLE | {
    **OPTIONAL_LAYERS,
    "game": "breakout",
    "num_envs": 2,
    "batch_size": 4,
    "update_freq": 8,
    "downsample": 2,
    "conv_layers": ("4x4s2", "4x4s4"),
    "shift_delay_steps": 100,
    "max_episode_steps": 120,
    "target_update_steps": 64,
}
# Overrides for tests that need no gradient step, which saves compiling the learner.
NO_UPDATES = {"update_freq": 10**9}


class CommandResult(NamedTuple):
    """The exit code and captured output of a command."""

    exit_code: int
    stdout: str
    stderr: str

    @property
    def json(self):
        """The parsed standard output of a command that must have succeeded."""
        assert self.exit_code == 0, self.stderr
        return json.loads(self.stdout)


def train_agent(directory, base=CARTPOLE, parts=None, callbacks=(), **overrides):
    """Calls `tfdqn.train` with `base | overrides` and `ckpt_dir=directory`."""
    config = tfdqn.Config(**{**base, "ckpt_dir": directory, **overrides})
    return tfdqn.train(config, parts, callbacks)


def format_flags(settings):
    """Returns a dictionary of settings as a list of command-line arguments."""
    return tfdqn.config.flag_files.render(settings).splitlines()


def read_csv_rows(run_dir, name):
    """Returns the rows of the CSV file `run_dir / name` as dictionaries."""
    with (run_dir / name).open() as file:
        return list(csv.DictReader(file))


def run_python(*args, **options):
    """Runs `python args` in a subprocess, with the repository root on its import path."""
    env = os.environ | {"PYTHONPATH": str(ROOT)} | options.pop("env", {})
    command = [sys.executable, *map(str, args)]
    process = subprocess.run(
        command, capture_output=True, text=True, env=env, timeout=300, **options
    )
    return CommandResult(process.returncode, process.stdout, process.stderr)


@pytest.fixture(autouse=True)
def seeded_layers():
    """Seeds `random`, from which Keras draws the seed of every unseeded initializer."""
    random.seed(0)


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """A function that runs a tfdqn command in this process, in an empty working directory."""
    monkeypatch.chdir(tmp_path)

    def run_command(*args):
        capsys.readouterr()
        exit_code = main.run([str(arg) for arg in args])
        return CommandResult(exit_code, *capsys.readouterr())

    return run_command


@pytest.fixture(scope="session")
def cartpole_run(tmp_path_factory):
    """The `Result` of a completed CartPole run. Copy its directory before modifying it."""
    return train_agent(tmp_path_factory.mktemp("cartpole"), checkpoint_steps=300)


@pytest.fixture(scope="session")
def atari_run(tmp_path_factory):
    """The `Result` of a completed Breakout run. Copy its directory before modifying it."""
    return train_agent(tmp_path_factory.mktemp("atari"), ATARI, video_steps=300)
