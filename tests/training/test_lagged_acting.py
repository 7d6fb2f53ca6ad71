"""--lagged_acting: which weights act, and that timing and interruptions cannot change them."""

import pytest

from tests.conftest import CARTPOLE, read_csv_rows, train_agent
from tests.training.helpers import SignalAtStep, assert_same_run
from tfdqn.agent.actor import Actor
from tfdqn.training import builder

# An update spans three steps of the four environments.
LAGGED = CARTPOLE | {"lagged_acting": True, "update_freq": 12, "lr_anneal": 1, "log_steps": 28}


@pytest.mark.parametrize(
    "overrides",
    [
        {"optimizer": "preconditioned_rmsprop"},
        pytest.param({"average_steps": 0}, marks=pytest.mark.thorough),
    ],
)
def test_threads_and_interruptions_do_not_affect_the_run(tmp_path, overrides):
    settings = LAGGED | overrides
    expected = train_agent(tmp_path, settings, tag="serial", threads=1)
    train_agent(tmp_path, settings, threads=2, callbacks=[SignalAtStep(320)])  # In mid-update.
    resumed = train_agent(tmp_path, settings, threads=2)
    assert_same_run(resumed, expected)
    resumed_rates, expected_rates = (
        [row["learning_rate"] for row in read_csv_rows(result.run_dir, "progress.csv")]
        for result in (resumed, expected)
    )
    assert resumed_rates == expected_rates


def test_acting_weights_are_those_before_the_update_in_progress(tmp_path, monkeypatch):
    def record_learner(*arguments):
        learners.append(build_learner(*arguments))
        return learners[0]

    def record_weights(actor, states, step):
        digests[step] = learners[0].acting.compute_sha256(), learners[0].online.compute_sha256()
        return select_actions(actor, states, step)

    learners, digests = [], {}
    build_learner, select_actions = builder.build_learner, Actor.select_actions
    monkeypatch.setattr(builder, "build_learner", record_learner)
    monkeypatch.setattr(Actor, "select_actions", record_weights)
    # Logging at every step completes each update as soon as it has been sampled.
    train_agent(tmp_path, LAGGED, threads=1, log_steps=4, train_steps=180, eval_steps=0)
    for step in (124, 136, 148):  # Batches are sampled at steps 112, 124 and so on.
        assert digests[step][1] != digests[step][0] == digests[step - 4][1]
        assert digests[step + 8] == digests[step]
