"""`Parts(loss=...)`. test_callbacks.py compares the built-in loss with the default."""

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_array_equal

import tfdqn
from tests.api.custom_parts import SETTINGS, make_parts
from tests.conftest import train_agent


class StopAtStep(tfdqn.Callback):
    def on_step(self, step, q, render):
        if step >= 300:
            raise tfdqn.StopTraining


def test_auxiliary_head_is_trained_and_logged(custom_run):
    result, loss = custom_run
    scalars = result.curves["scalars"]
    assert np.count_nonzero(scalars["value"][scalars["name"] == "train/auxiliary"]) == 5
    assert loss.head.bias.numpy().all()  # It is initialized to zeros.


def test_stopped_run_with_auxiliary_head_resumes_exactly(tmp_path, custom_run):
    expected, expected_loss = custom_run
    parts, created_losses = make_parts()
    stopped = train_agent(tmp_path, SETTINGS, parts, StopAtStep())
    assert (stopped.stop_reason, stopped.steps) == ("callback", 300)

    resumed = tfdqn.train("pole", parts, ckpt_dir=tmp_path)  # The run provides loss_kwargs.
    assert resumed.weights_sha256 == expected.weights_sha256
    assert_array_equal(created_losses[1].head.kernel, expected_loss.head.kernel)
    for name, column in expected.curves["scalars"].items():
        assert_array_equal(resumed.curves["scalars"][name], column)


def test_resume_rejects_changed_loss_kwargs_or_missing_loss(custom_run):
    result, _ = custom_run
    with pytest.raises(tfdqn.TfdqnError, match=r"created with --loss_kwargs=.*0\.5"):
        train_agent(result.run_dir.parent, SETTINGS, result.parts, loss_kwargs={"weight": 2})
    parts = tfdqn.Parts(env=result.parts.env, network=result.parts.network)
    with pytest.raises(tfdqn.TfdqnError, match=r"Parts\(loss=\.\.\.\)"):
        train_agent(result.run_dir.parent, SETTINGS, parts)


@pytest.mark.parametrize(
    ("make_output", "message"),
    [
        (lambda error: tf.reduce_mean(error), r"must return \(loss, priorities, metrics\)"),
        (lambda error: (error, error, {}), r"loss must have shape \(\), not \(16,\)"),
        (lambda error: (error[0], error[0], {}), r"priorities must have shape \(16,\)"),
        (lambda error: (error[0], None, {}), r"priorities must .* not None"),
        (lambda error: (error[0], error, {"x": error[:, None]}), r"metric 'x' must have shape"),
        (lambda error: (error[0], error, {"x": "text"}), r"metric 'x' must .* not 'text'"),
        (lambda error: (error[0], error, {1: error}), r"metric names must be .* not 1"),
        (lambda error: (tf.stop_gradient(error[0]), error, {}), r"must depend on online.tm1"),
    ],
)
def test_invalid_loss_output_raises_before_run_is_created(tmp_path, make_output, message):
    parts = tfdqn.Parts(loss=lambda config: lambda online, *_: make_output(online.tm1.q[:, 0]))
    with pytest.raises(tfdqn.TfdqnError, match=message):
        train_agent(tmp_path, parts=parts)
    assert list(tmp_path.iterdir()) == []
