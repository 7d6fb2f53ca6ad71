"""Importing and calling tfdqn leaves the host's process-wide state unchanged."""

import contextlib
import os

import pytest

import tfdqn
from tests.conftest import ATARI, OPTIONAL_LAYERS, run_python, train_agent
from tfdqn.runtime import initialization, system

HOST_SCRIPT = """
import logging, os, random, signal, sys
from absl import flags

def get_state():
    return {
        **os.environ,
        "random": hash(random.getstate()),
        "signals": [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)],
        "root logger": (list(logging.root.handlers), logging.root.level),
    }

def check_state():
    state = get_state()
    changed = [name for name in state | initial if state.get(name) != initial.get(name)]
    assert not changed, changed

initial, flag_names = get_state(), list(flags.FLAGS)
import tfdqn
config = tfdqn.Config(**%r)
assert list(flags.FLAGS) == flag_names and "numpy" not in sys.modules
check_state()
result = tfdqn.train(config)
check_state()
policy = tfdqn.load(result.run_dir)
policy(policy.make_env().reset(seed=0)[0])
check_state()
from tensorflow.python.util import _pywrap_util_port
print(_pywrap_util_port.IsMklEnabled())
"""


def test_train_and_load_preserve_host_state(tmp_path, monkeypatch):
    for name in list(os.environ):  # Inherited values would hide a change.
        if name.startswith(("TF_", "KMP_", "PYGAME_")):
            monkeypatch.delenv(name)
    settings = ATARI | {"train_steps": 120, "eval_steps": 120, "max_episode_steps": 10}
    settings |= dict.fromkeys(OPTIONAL_LAYERS, False) | {"optimizer": "rmsprop"}
    status, stdout, stderr = run_python("-c", HOST_SCRIPT % settings, cwd=tmp_path)
    assert status == 0, stderr
    assert stdout == "True\n" or not system.has_avx2()  # oneDNN stays enabled.


@pytest.mark.thorough
def test_user_can_disable_onednn():
    script = """
from tfdqn.runtime import initialization
initialization.initialize_tensorflow(1)
from tensorflow.python.util import _pywrap_util_port
print(_pywrap_util_port.IsMklEnabled())
"""
    assert run_python("-c", script, env={"TF_ENABLE_ONEDNN_OPTS": "0"}) == (0, "False\n", "")


@pytest.mark.parametrize("has_gpu", [False, True])
@pytest.mark.parametrize("host_enabled_it", [False, True])
def test_deterministic_ops_restores_the_host_setting(monkeypatch, has_gpu, host_enabled_it):
    from tensorflow.python.framework import config

    monkeypatch.setattr(initialization, "has_gpu", lambda: has_gpu)
    with contextlib.ExitStack() as exit_stack:
        exit_stack.callback(config.disable_op_determinism)
        if host_enabled_it:
            config.enable_op_determinism()
        initialization.initialize_tensorflow(1)
        with pytest.raises(KeyError), initialization.deterministic_ops():
            assert config.is_op_determinism_enabled() == (has_gpu or host_enabled_it)
            raise KeyError
        assert config.is_op_determinism_enabled() == host_enabled_it


def test_training_on_a_gpu_is_deterministic_only_until_it_returns(tmp_path, monkeypatch):
    from tensorflow.python.framework import config

    class Recorder(tfdqn.Callback):
        def on_step(self, *args):
            self.is_deterministic = config.is_op_determinism_enabled()

    monkeypatch.setattr(initialization, "has_gpu", lambda: True)
    train_agent(tmp_path, callbacks=[recorder := Recorder()], train_steps=120, eval_steps=0)
    assert recorder.is_deterministic and not config.is_op_determinism_enabled()
