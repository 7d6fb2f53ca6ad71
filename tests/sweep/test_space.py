import json

import pytest

import tfdqn
from tfdqn.config.command_options import Sweep
from tfdqn.sweep.space import parse_space


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--games=pong,pnog", "Did you mean pong"),
        ("--games=pong,Pong", "2 trials have the run directory"),
        ("--grid=lrr=1,2", "Did you mean lr"),
        ("--grid=lr=1,-1", "--lr must be"),
        ("--grid=lr=1 lr=2", "lists lr more than once"),
        ("--grid=seed=1,2", "cannot vary seed"),
        ("--search=lr=1:0.1", "expected low < high"),
        ("--presets=nature,rainbo", "Did you mean rainbow"),
    ],
)
def test_sweep_rejects_invalid_flags_before_writing(cli, tmp_path, flag, message):
    assert message in cli("sweep", flag).stderr
    assert not any(tmp_path.iterdir())


def make_grid_trials(grid):
    config = tfdqn.Config(game="CartPole-v1")
    return parse_space(config, Sweep(grid=grid, seeds=(3,))).make_grid_trials()


def test_run_names_contain_plain_grid_values():
    trials = make_grid_trials("n_step=1,3 hidden_units=8,8")
    assert [(trial.label, trial.run_directory.name) for trial in trials] == [
        ("n_step=1 hidden_units=8,8", "CartPole-v1-n_step=1-hidden_units=8,8-seed3"),
        ("n_step=3 hidden_units=8,8", "CartPole-v1-n_step=3-hidden_units=8,8-seed3"),
    ]


def test_variants_that_differ_only_in_a_secret_get_distinct_labels_without_it():
    values = [{"api_key": key, "size": 4} for key in ("hunter2/a b=c", "hunter3")]
    trials = make_grid_trials(f"env_kwargs={'/'.join(map(json.dumps, values))}")
    assert [trial.config.env_kwargs for trial in trials] == values
    assert len({trial.label for trial in trials}) == 2
    for trial in trials:
        assert '"size": 4' in trial.label
        assert "hunter" not in f"{trial.label} {trial.run_directory.name} {trial.config.tag}"


def test_labels_omit_absolute_paths():
    labels = [trial.label for trial in make_grid_trials("init_from=/home/ada/a,/home/ada/b")]
    assert labels == ["init_from=<redacted> #1", "init_from=<redacted> #2"]


@pytest.mark.parametrize(("settings", "expected"), [({}, 3_000_000), ({"train_steps": 10}, 40)])
def test_steps_per_variant_use_each_environments_default(settings, expected):
    space = parse_space(
        tfdqn.Config(**settings), Sweep(games=("pong", "CartPole-v1"), seeds=(1, 2))
    )
    assert space.count_steps_per_variant() == expected
