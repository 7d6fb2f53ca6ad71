"""Creating, resuming, extending and replacing runs."""

import json

import pytest
from gymnasium.envs.classic_control import CartPoleEnv

import tfdqn
from scripts import kill_check
from tests import tiny_envs
from tests.conftest import (
    ATARI,
    CARTPOLE,
    NO_UPDATES,
    OPTIONAL_LAYERS,
    format_flags,
    read_csv_rows,
    run_python,
    train_agent,
)
from tests.training.helpers import SignalAtStep, assert_same_run, copy_run
from tfdqn.checkpointing.run_directory import RunDirectory
from tfdqn.config import flag_files, resolution
from tfdqn.config.formats import FORMAT_VERSION
from tfdqn.config.schema import SETTINGS

# The options that have their own random generator or counter.
STATEFUL_OPTIONS = {"values": "implicit", "atoms": 4, "noisy": 0.5, "exploration": "held"}
STATEFUL_OPTIONS |= {"random_shift": 2, "sticky_actions": 0.25, "lr_anneal": 10}
ONLY_GAME = {"game": "CartPole-v1"}


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def test_resumed_atari_run_equals_uninterrupted_run(tmp_path):
    settings = ATARI | STATEFUL_OPTIONS | {"optimizer": "adam"}
    settings |= dict.fromkeys(OPTIONAL_LAYERS, False)
    expected = train_agent(tmp_path, settings, tag="uninterrupted")
    for step in (40, 300):  # In the warm-up, and with an evaluation due.
        interrupted = train_agent(tmp_path, settings, callbacks=[SignalAtStep(step)])
        assert (interrupted.stop_reason, interrupted.steps) == ("interrupted", step)
    resumed = train_agent(tmp_path, {"game": settings["game"]})
    assert_same_run(resumed, expected)
    assert resumed.seconds > interrupted.seconds


def test_killed_run_equals_uninterrupted_run(tmp_path):
    settings = CARTPOLE | {"train_steps": 8000, "checkpoint_seconds": 0.1, "eval_steps": 3000}
    assert kill_check.check_kills(tmp_path, settings, kill_count=3).total() >= 2


def test_extended_run_equals_long_run_while_replay_grows(tmp_path, monkeypatch):
    monkeypatch.setattr(resolution, "_GROWTH_INCREMENT", 20)
    settings = CARTPOLE | {"replay_size": 100, "replay_growth": 0.8, "priority_exponent": 0.6}
    expected = train_agent(tmp_path, settings, tag="long", train_steps=900)
    train_agent(tmp_path, settings, train_steps=300)
    assert_same_run(train_agent(tmp_path, ONLY_GAME, train_steps=900, threads=1), expected)
    latest = RunDirectory(expected.run_dir).latest
    assert latest.load_state(latest.load_latest())["replay"]["capacities"].min() > 400


def test_moved_run_resumes(tmp_path, cartpole_run):
    directory = tmp_path / "été [1] *"
    copy_run(cartpole_run, directory).rename(directory / "CartPole-v1-moved")
    settings = {"game": "cartpole", "tag": "moved"}
    assert_same_run(train_agent(directory, settings), cartpole_run)
    assert train_agent(directory, settings, train_steps=604).steps == 604


@pytest.mark.parametrize("train_steps", [304, 600, 700])  # The original limit is 600.
def test_succeeded_run_extends_to_any_later_step(tmp_path, train_steps):
    for _ in range(2):  # Repeating the command does not train further.
        result = train_agent(tmp_path, success_threshold=1, **NO_UPDATES)
        assert (result.stop_reason, result.steps) == ("success", 300)
    result = train_agent(tmp_path, ONLY_GAME, train_steps=train_steps)
    assert (result.stop_reason, result.steps) == ("steps", train_steps)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"batch_size": 8}, "--batch_size=16, not --batch_size=8.*--tag.*--overwrite"),
        ({"overwrite": True, "batch_size": 1000}, "must not exceed --replay_size"),
    ],
)
def test_rejected_request_leaves_run_unchanged(tmp_path, cartpole_run, overrides, message):
    files = read_files(copy_run(cartpole_run, tmp_path))
    with pytest.raises(tfdqn.TfdqnError, match=message):
        train_agent(tmp_path, **overrides)
    assert {path: path.read_bytes() for path in files} == files


def test_overwrite_replaces_run_and_keeps_other_files(tmp_path, cartpole_run):
    run_dir = copy_run(cartpole_run, tmp_path)
    (run_dir / "notes.txt").write_text("user data")
    settings = CARTPOLE | {"batch_size": 8, "train_steps": 100, "eval_steps": 0}
    result = train_agent(tmp_path, settings, overwrite=True)
    assert (result.steps, result.updates, result.best_score) == (100, 0, None)
    assert read_csv_rows(run_dir, "evals.csv") == list(run_dir.glob("best/*-step-*")) == []
    assert (run_dir / "notes.txt").read_text() == "user data"
    assert "overwrite" not in flag_files.read(run_dir / "flags.cfg", SETTINGS)
    assert train_agent(tmp_path, settings).weights_sha256 == result.weights_sha256


@pytest.mark.parametrize("overwrite", [False, True])
def test_directory_that_is_not_a_run_is_unchanged(tmp_path, overwrite):
    (tmp_path / "CartPole-v1").mkdir()
    (tmp_path / "CartPole-v1" / "episodes.csv").write_text("user data")
    files = read_files(tmp_path)
    with pytest.raises(tfdqn.TfdqnError, match=r"run\.json"):
        train_agent(tmp_path, overwrite=overwrite)
    assert read_files(tmp_path) == files


def test_repeating_preset_keeps_flags_that_overrode_it(tmp_path):
    first = train_agent(tmp_path, preset="rainbow", atoms=5, train_steps=8, eval_steps=0)
    second = train_agent(tmp_path, ONLY_GAME, preset="rainbow")
    assert (second.steps, second.weights_sha256) == (8, first.weights_sha256)


def test_init_from_copies_weights_and_architecture(tmp_path, cartpole_run):
    settings = ONLY_GAME | {"train_steps": 16, "eval_steps": 0, "init_from": cartpole_run.run_dir}
    result = train_agent(tmp_path, settings)
    assert result.weights_sha256 == tfdqn.load(cartpole_run.run_dir).network.compute_sha256()
    with pytest.raises(tfdqn.TfdqnError, match="2 actions, but Acrobot-v1"):
        train_agent(tmp_path, settings, game="Acrobot-v1")


def test_nondeterministic_env_resumes_with_new_episodes(tmp_path, caplog):
    parts = tfdqn.Parts(env=tiny_envs.NondeterministicEnv)
    train_agent(tmp_path, parts=parts, train_steps=80, eval_steps=0, **NO_UPDATES)
    assert train_agent(tmp_path, parts=parts, eval_steps=0, **NO_UPDATES).steps == 600
    assert "4 of 4 environments are not deterministic" in caplog.text


def test_only_two_latest_and_requested_evaluated_checkpoints_are_kept(tmp_path):
    settings = {"checkpoint_steps": 40, "eval_steps": 200, "keep_evaluated": True}
    run_dir = train_agent(tmp_path, **settings, **NO_UPDATES).run_dir
    assert len(list(run_dir.glob("latest/*-step-*"))) == 2
    assert len(list(run_dir.glob("latest/blobs/*"))) <= 2 * 10
    assert [tfdqn.load(p).step for p in sorted(run_dir.glob("evaluated/*"))] == [200, 400, 600]


def test_module_named_in_stored_run_is_not_imported(tmp_path, cli, monkeypatch):
    (tmp_path / "user_envs.py").write_text("import tests.tiny_envs; open('imported', 'w').close()")
    monkeypatch.syspath_prepend(tmp_path)
    settings = CARTPOLE | {"game": "user_envs:Fork-v0", "train_steps": 8, "eval_steps": 0}
    assert cli(*format_flags(settings)).exit_code == 0
    (tmp_path / "imported").unlink()
    result = run_python("-m", "tfdqn.main", "play", "checkpoints/Fork-v0", cwd=tmp_path)
    assert "Pass --game=user_envs:Fork-v0" in result.stderr
    assert not (tmp_path / "imported").exists()


def test_newer_format_is_rejected(tmp_path, cartpole_run):
    run_dir = copy_run(cartpole_run, tmp_path)
    (run_dir / "run.json").write_text(json.dumps({"format": FORMAT_VERSION + 1}))
    for open_run in (lambda: train_agent(tmp_path), lambda: tfdqn.load(run_dir)):
        with pytest.raises(tfdqn.TfdqnError, match="Upgrade tfdqn"):
            open_run()


def test_run_stores_provenance_and_resolved_settings(cartpole_run):
    provenance = json.loads((cartpole_run.run_dir / "run.json").read_text())["made_by"][0]
    assert provenance.keys() >= {"commit", "cpu", "tensorflow", "ale-py", "tfdqn"}
    stored = flag_files.read(cartpole_run.run_dir / "flags.cfg", SETTINGS)
    assert stored.items() >= {"precision": "float32", "history_length": 1, "batch_size": 16}.items()


def test_flags_cfg_reproduces_run(cli, cartpole_run):
    result = cli(f"--flagfile={cartpole_run.run_dir / 'flags.cfg'}", "--ckpt_dir=new", "--json")
    assert result.json["weights_sha256"] == cartpole_run.weights_sha256


def test_run_that_failed_at_its_first_step_resumes_with_the_fixed_env(tmp_path):
    class Broken(CartPoleEnv):
        def reset(self, *, seed=None, options=None):
            return 2 * super().reset(seed=seed)[0], {}

        def step(self, action):
            return super().step(action)[:4]

    settings = CARTPOLE | {"train_steps": 8, "eval_steps": 0}
    with pytest.raises(tfdqn.TfdqnError, match="must return 5 values"):
        train_agent(tmp_path, settings, tfdqn.Parts(env=Broken))
    assert train_agent(tmp_path, settings, tfdqn.Parts(env=CartPoleEnv)).steps == 8
