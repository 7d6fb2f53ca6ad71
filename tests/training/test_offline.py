"""Complete runs that learn from --dataset."""

import shutil

import gymnasium
import numpy as np
import pytest
from numpy.testing import assert_allclose

import tfdqn
from tests.conftest import CARTPOLE, read_csv_rows, train_agent
from tests.tiny_envs import GAMMA, get_fork_q_values
from tests.training.dataset_helpers import record_dataset
from tfdqn import TfdqnError

SHORT = CARTPOLE | {"train_steps": 160, "eval_steps": 0, "priority_exponent": 0.6}
FORK = {
    "game": "Fork-v0",
    "offline": True,
    "train_steps": 1600,
    "batch_size": 32,
    "hidden_units": (32, 32),
    "layer_norm": False,
    "discount": GAMMA,
    "lr": 3e-3,
    "lr_anneal": 10,
    "lr_floor": 0,
    "target_update_steps": 32,
    "eval_steps": 0,
}


class StopAt(tfdqn.Callback):
    def __init__(self, step):
        self.step = step

    def on_step(self, step, q, render):
        if step == self.step:
            raise tfdqn.StopTraining


class NoStepEnv(gymnasium.Wrapper):
    def __init__(self):
        super().__init__(gymnasium.make("Fork-v0"))

    def step(self, action):
        raise AssertionError("An offline run stepped its environment.")


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    path = tmp_path_factory.mktemp("dataset") / "steps.npz"
    record_dataset(path, 20, game="CartPole-v1")
    return path


@pytest.mark.thorough
def test_offline_q_learning_finds_true_q(tmp_path):
    record_dataset(tmp_path / "steps.npz", 40, game="Fork-v0")
    parts = tfdqn.Parts(env=NoStepEnv)
    result = train_agent(tmp_path, FORK, parts, dataset=tmp_path / "steps.npz", cql_weight=0)
    q = tfdqn.load(result.run_dir, parts=parts).q_values(np.eye(4, dtype=np.float32))
    assert_allclose(q, get_fork_q_values(), atol=0.05)


def test_offline_run_suppresses_unrecorded_actions_without_stepping(tmp_path):
    # The recorded action costs 1, so an action whose Q stays near its initial 0 would be greedy.
    state, flags = np.eye(4, dtype=np.float32)[[3]], [True]
    arrays = {"observations": state, "final_observations": state, "actions": [0], "rewards": [-1]}
    np.savez(tmp_path / "steps.npz", **arrays, terminated=flags, truncated=flags)
    parts = tfdqn.Parts(env=NoStepEnv)
    result = train_agent(tmp_path, FORK, parts, dataset=tmp_path / "steps.npz", train_steps=400)
    assert (result.steps, result.updates, result.episodes) == (400, 192, 0)
    q = tfdqn.load(result.run_dir, parts=parts).q_values(state)[0]
    assert q[1] < -3 and q[0] == pytest.approx(-1, abs=0.1)


@pytest.mark.parametrize("offline", [True, pytest.param(False, marks=pytest.mark.thorough)])
def test_resume_is_exact_and_needs_the_same_data(tmp_path, dataset, monkeypatch, offline):
    settings = SHORT | {"offline": offline}
    expected = train_agent(tmp_path / "whole", settings, dataset=dataset)
    monkeypatch.chdir(dataset.parent)
    train_agent(tmp_path, settings, callbacks=[StopAt(128)], dataset=dataset.name)
    monkeypatch.chdir(tmp_path)
    record_dataset(tmp_path / "other.npz", 20, seed=1, game="CartPole-v1")
    with pytest.raises(TfdqnError, match=r"other\.npz differs"):
        train_agent(tmp_path, settings, dataset="other.npz")
    with pytest.raises(TfdqnError, match="created with --dataset"):
        train_agent(tmp_path, settings, dataset="")
    moved = {} if offline else {"dataset": shutil.copy(dataset, "moved.npz")}
    assert train_agent(tmp_path, settings, **moved).weights_sha256 == expected.weights_sha256


@pytest.mark.parametrize("offline", [pytest.param(True, marks=pytest.mark.thorough), False])
def test_normalization_covers_the_dataset(tmp_path, dataset, offline):
    with np.load(dataset) as arrays:
        shifted = {name: arrays[name] + 100 for name in ("observations", "final_observations")}
        np.savez(tmp_path / "shifted.npz", **{**arrays, **shifted})
    result = train_agent(tmp_path, SHORT, dataset=tmp_path / "shifted.npz", offline=offline)
    moments = tfdqn.load(result.run_dir).network.normalizer.entries["observation"].get_moments()
    frames = np.concatenate(list(shifted.values()))
    assert_allclose(moments.maximum, frames.max(axis=0))
    if offline:
        assert_allclose(moments.offset, frames.mean(axis=0), atol=0.02)
    assert result.updates and bool(read_csv_rows(result.run_dir, "episodes.csv")) != offline


@pytest.mark.thorough
@pytest.mark.parametrize("offline", [True, False])
def test_dataset_combines_with_masks_entries_branches_and_recurrence(tmp_path, offline):
    record_dataset(tmp_path / "steps-v0", game="Everything-v0")
    settings = {"game": "Everything-v0", "conv_layers": ("4x3s2p",), "values": "quantile"}
    settings |= {"recurrent_units": 4, "sequence_length": 3, "burn_in_steps": 1, "batch_size": 2}
    result = train_agent(tmp_path, SHORT | settings, dataset=tmp_path / "steps-v0", offline=offline)
    assert result.updates > 10


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"dataset": ""}, "--offline needs --dataset"),
        ({"dataset": "missing.npz"}, "does not exist"),
        ({"train_episodes": 5}, "--train_episodes=5 needs training episodes"),
        ({"judge": "mean_100"}, "Pass --judge=evaluation"),
        ({"offline": False, "batch_size": 1}, "--batch_size of at least 2"),
        ({"parts": tfdqn.Parts(replay=lambda config, spec: None)}, "no custom replay"),
    ],
)
def test_invalid_settings_are_rejected_before_the_run_is_created(
    tmp_path, dataset, settings, message
):
    with pytest.raises(TfdqnError, match=message):
        train_agent(tmp_path, **{"dataset": dataset, "offline": True} | settings)
    assert not list(tmp_path.iterdir())
