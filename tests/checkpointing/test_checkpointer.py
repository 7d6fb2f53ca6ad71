import errno
import os

import numpy as np
import pytest
import tensorflow as tf

from tests.checkpointing import helpers
from tfdqn.checkpointing.checkpointer import Checkpointer
from tfdqn.checkpointing.run_directory import RunDirectory
from tfdqn.common.errors import TfdqnError


class Counter:
    def __init__(self, count=0):
        self.count = count

    def state(self):
        return {"count": self.count}

    def restore(self, state):
        self.count = state["count"]


def make_checkpointer(path, weights, components=None, **groups):
    variables = {"policy": [weights], **groups}
    return Checkpointer(RunDirectory(path), helpers.get_metadata(), variables, components or {})


def restore_latest(checkpointer):
    checkpoint = checkpointer.run.latest.load_latest(verify_state=True)
    checkpointer.restore(checkpoint, checkpointer.load_state(checkpoint))


def test_restore_uses_the_migrated_state_and_accepts_empty_groups(tmp_path):
    make_checkpointer(tmp_path, tf.Variable(2.0), {"old": Counter(5)}, unused=[]).save_latest(10)
    weights, counter = tf.Variable(0.0), Counter()
    checkpointer = make_checkpointer(tmp_path, weights, {"new": counter}, unused=[], added=[])
    checkpoint = checkpointer.run.latest.load_latest()
    state = checkpointer.load_state(checkpoint)
    assert state == {"old": {"count": 5}} and weights.numpy() == 0
    checkpointer.restore(checkpoint, {"new": state["old"]})
    assert (weights.numpy(), counter.count, checkpointer.saved_step) == (2, 5, 10)


def test_restore_names_a_mismatched_shape_or_variable_count(tmp_path):
    make_checkpointer(tmp_path, tf.Variable([1.0]), slots=[tf.Variable(0.0)]).save_latest(0)
    with pytest.raises(TfdqnError, match=r"policy .* expected shape \[2\], got \[1\]"):
        restore_latest(make_checkpointer(tmp_path, tf.Variable([1.0, 2.0])))
    with pytest.raises(TfdqnError, match=r"slots .* expected 0 variables, got 1"):
        restore_latest(make_checkpointer(tmp_path, tf.Variable([1.0]), slots=[]))


def test_save_best_accepts_a_lower_score_and_save_if_best_does_not(tmp_path):
    checkpointer = make_checkpointer(tmp_path, tf.Variable(0.0))
    checkpointer.save_if_best(1, 10.0)
    checkpointer.save_best(2, 5.0)
    checkpointer.save_if_best(3, 4.0)
    metadata = checkpointer.run.best.load_latest().metadata
    assert (metadata.step, metadata.score, checkpointer.best_score) == (2, 5.0, 5.0)


def test_save_refuses_non_finite_variables(tmp_path):
    checkpointer = make_checkpointer(tmp_path, tf.Variable(np.nan))
    with pytest.raises(TfdqnError, match="policy variables became NaN"):
        checkpointer.save_latest(0)
    assert checkpointer.run.latest.list_paths() == []


@pytest.mark.parametrize("method", ["save_best", "save_evaluated"])
def test_tensorflow_write_error_becomes_one_line(tmp_path, method):
    checkpointer = make_checkpointer(tmp_path, tf.Variable(np.zeros(10**6, np.float32)))
    message = f"^Cannot write .*: {os.strerror(errno.EFBIG)}. Any checkpoint"
    with pytest.raises(TfdqnError, match=message), helpers.limit_file_size(10**6):
        getattr(checkpointer, method)(1, 1.0)


def test_os_error_of_a_component_is_not_attributed_to_the_run_directory(tmp_path):
    class Disconnected:
        def state(self, *args):
            raise ConnectionResetError

        restore = state

    make_checkpointer(tmp_path, tf.Variable(0.0), {"envs": Counter()}).save_latest(0)
    checkpointer = make_checkpointer(tmp_path, tf.Variable(0.0), {"envs": Disconnected()})
    with pytest.raises(ConnectionResetError):
        checkpointer.save_latest(1)
    with pytest.raises(ConnectionResetError):
        restore_latest(checkpointer)
