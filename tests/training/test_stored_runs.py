"""Runs of every format version load and resume. scripts/store_runs.py writes the newest."""

import itertools
import json
import shutil

import pytest

import tfdqn
from tests.conftest import ROOT, read_csv_rows, train_agent
from tfdqn.config.formats import FORMAT_VERSION
from tfdqn.config.schema import SETTINGS
from tfdqn.config.settings import Scope

RUNS = list(itertools.product(range(1, FORMAT_VERSION + 1), ["CartPole-v1", "breakout"]))
# One game per format resumes by default.
THOROUGH_RESUMES = [(1, "CartPole-v1"), (2, "breakout"), (3, "CartPole-v1"), (4, "CartPole-v1")]


def find_stored_run(version, game):
    """Returns the directory of a stored run, and the fields of its `Result`."""
    directory = ROOT / "tests" / "stored_runs" / f"format-{version}"
    return directory / game, json.loads((directory / f"{game}.json").read_text())


@pytest.mark.parametrize(("version", "game"), RUNS)
def test_stored_run_loads_with_every_setting(version, game):
    run_dir, expected = find_stored_run(version, game)
    policy = tfdqn.load(run_dir, "latest")
    assert policy.network.compute_sha256() == expected["weights_sha256"]
    # A missing setting would take the current default, and change the meaning of the run.
    fixed_names = {name for name, setting in SETTINGS.items() if setting.scope is Scope.FIXED}
    assert fixed_names - policy.config.given.keys() == set()


@pytest.mark.parametrize(
    ("version", "game"),
    [pytest.param(*run, marks=[pytest.mark.thorough] * (run in THOROUGH_RESUMES)) for run in RUNS],
)
def test_stored_run_resumes(tmp_path, caplog, version, game):
    stored_dir, expected = find_stored_run(version, game)
    run_dir = shutil.copytree(stored_dir, tmp_path / game)
    episodes = read_csv_rows(run_dir, "episodes.csv")

    result = train_agent(tmp_path, {"game": game}, train_steps=expected["steps"] + 100)

    assert result.updates > expected["updates"]
    assert result.best_score >= expected["best_score"]
    assert read_csv_rows(run_dir, "episodes.csv")[: len(episodes)] == episodes != []
    assert "flags.cfg differs" not in caplog.text
    # CartPole's floating-point results may differ between machines.
    assert "not deterministic" not in caplog.text or game != "breakout"
