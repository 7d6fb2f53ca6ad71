"""Callbacks that log and read the policy. test_custom_loss.py has one that stops a run."""

import dataclasses

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tfdqn
from tests.conftest import train_agent
from tfdqn.training.callbacks import check_callback

STATES = np.float32([[0, 0, 0.1, 0.5], [0.2, -1, 0, 0]])


@dataclasses.dataclass(frozen=True)
class PolicyRecorder(tfdqn.Callback):
    copies: list = dataclasses.field(default_factory=list)
    q_values: list = dataclasses.field(default_factory=list)
    scores: list = dataclasses.field(default_factory=list)

    def on_evaluation(self, record, clip):
        policy = self.get_policy()
        self.copies.append(tfdqn.load(policy))
        self.q_values.append(policy.q_values(STATES))
        self.scores.append(tfdqn.evaluate(policy, episodes=2).mean)
        self.log_scalar("test/score", self.scores[-1])


@pytest.fixture(scope="module")
def recorded_run(tmp_path_factory):
    recorder, parts = PolicyRecorder(), tfdqn.Parts(loss=tfdqn.DQNLoss)
    directory = tmp_path_factory.mktemp("recorded")
    return train_agent(directory, parts=parts, callbacks=[recorder]), recorder


def test_built_in_loss_as_part_and_policy_access_change_no_weight(recorded_run, cartpole_run):
    assert recorded_run[0].weights_sha256 == cartpole_run.weights_sha256


def test_log_scalar_writes_at_current_step(recorded_run):
    result, recorder = recorded_run
    scalars = result.curves["scalars"]
    assert scalars["name"].tolist() == ["test/score"] * 2
    assert scalars["step"].tolist() == [300, 600]
    assert scalars["value"].tolist() == recorder.scores


def test_get_policy_has_current_weights_and_load_copies_them(recorded_run):
    result, recorder = recorded_run
    assert [policy.step for policy in recorder.copies] == [300, 600]
    assert not np.allclose(*recorder.q_values)
    assert_array_equal(recorder.copies[0].q_values(STATES), recorder.q_values[0])
    assert recorder.copies[1].network.compute_sha256() == result.weights_sha256


def test_callback_is_detached_after_training(recorded_run):
    with pytest.raises(tfdqn.TfdqnError, match="not attached"):
        recorded_run[1].log_scalar("late", 1)


@pytest.mark.parametrize(
    ("methods", "message"),
    [
        ({"on_episode_end": lambda self, record: None}, "never called. Did you mean on_episode"),
        ({"on_evaluation": lambda self, record: None}, r"on_evaluation\(self, record, clip\)"),
    ],
)
def test_check_callback_rejects_method_that_cannot_be_called(methods, message):
    with pytest.raises(tfdqn.TfdqnError, match=message):
        check_callback(type("Custom", (tfdqn.Callback,), methods)())


def test_check_callback_accepts_helper_method_beside_handler():
    methods = {"on_new_best": lambda self: None, "on_step": lambda *args: None}
    check_callback(type("Custom", (tfdqn.Callback,), methods)())
