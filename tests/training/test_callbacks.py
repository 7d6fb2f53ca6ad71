"""Callbacks that stop or fail a run."""

import pytest

import tfdqn
from tests.conftest import train_agent
from tests.training.helpers import assert_same_run, read_latest_step

# In the order of their first call, with checkpoint_steps=200.
METHODS = ["on_start", "on_step", "on_episode", "on_episode_info", "on_progress", "on_save"]
METHODS += ["on_evaluation", "on_stop"]


class CallbackError(Exception):
    pass


class RaisingCallback(tfdqn.Callback):
    def __init__(self, method, error):
        def raise_error(*args):
            raise error

        setattr(self, method, raise_error)


class StepRecorder(tfdqn.Callback):
    step, has_stopped = 0, False

    def on_step(self, step, q, render):
        self.step = step

    def on_stop(self):
        self.has_stopped = True


def test_exception_in_each_method_saves_run_that_resumes_exactly(tmp_path, cartpole_run):
    assert set(METHODS) == {name for name in vars(tfdqn.Callback) if name.startswith("on_")}
    saved_steps = {}
    for method in METHODS:
        callbacks = [recorder := StepRecorder(), RaisingCallback(method, CallbackError(method))]
        with pytest.raises(CallbackError, match=method):
            train_agent(tmp_path, callbacks=callbacks, checkpoint_steps=200, checkpoint_seconds=0)
        saved_steps[method] = read_latest_step(tmp_path / "CartPole-v1")
        assert recorder.has_stopped and recorder.step == saved_steps[method]
    assert 4 == saved_steps["on_step"] < saved_steps["on_episode"] < saved_steps["on_episode_info"]
    assert list(saved_steps.values())[4:] == [100, 204, 300, 600]
    assert_same_run(train_agent(tmp_path), cartpole_run)


@pytest.mark.parametrize(("method", "step"), [("on_start", 0), ("on_progress", 100)])
def test_stop_training_saves_and_returns(tmp_path, method, step):
    result = train_agent(tmp_path, callbacks=[RaisingCallback(method, tfdqn.StopTraining())])
    assert (result.stop_reason, result.steps) == ("callback", step)
    assert read_latest_step(result.run_dir) == step
    # The final weights are evaluated, so that they can be the best checkpoint.
    assert (result.best_score is not None) == (step > 0)
