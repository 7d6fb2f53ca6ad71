"""Typed parsing and validation of setting values, and suggestions for unknown names."""

import pytest
from absl import flags

import tfdqn
from tfdqn.cli.commands import ALL_SETTINGS
from tfdqn.config import flag_files
from tfdqn.config.settings import Scope, Setting, format_value
from tfdqn.config.suggestions import suggest_setting

NAME_LIST = Setting((), "", "", Scope.FIXED, name="names", type=tuple[str, ...])


def parse_value(arg):
    (value,) = flag_files.parse_args([arg], ALL_SETTINGS)[0].values()
    return value


def test_every_default_is_valid_and_round_trips():
    for setting in ALL_SETTINGS.values():
        conditional = [value for name, value in vars(setting).items() if name.endswith("_default")]
        for default in [setting.default, *conditional]:
            if default is not None:
                assert setting.check(default) == setting.parse(format_value(default)) == default


def test_define_flag_creates_typed_absl_flags_with_validators():
    flag_values = flags.FlagValues()
    for name in ("batch_size", "lr", "dueling", "optimizer"):
        ALL_SETTINGS[name].define_flag(flag_values)
    flag_values(["tfdqn", "--batch_size=8", "--lr=1", "--nodueling", "--optimizer=Adam"])
    assert list(flag_values.flag_values_dict().values()) == [8, 1.0, False, "adam"]
    flag_types = [flag_values[name].flag_type() for name in flag_values]
    assert flag_types == ["int", "float", "bool", "string enum"]
    with pytest.raises(tfdqn.TfdqnError, match="--lr must be a number above 0"):
        flag_values.lr = 0.0


@pytest.mark.parametrize(
    ("arg", "expected"),
    [
        ("--train_steps=1,000,000", 1_000_000),
        ("--train_steps=1.000.000", 1_000_000),
        ("--train_steps=500\u202f000", 500_000),
        ("--train_steps=500'000", 500_000),
        ("--train_steps=2.5e3", 2500),
        ("--seed=9007199254740993", 2**53 + 1),
        ("--discount=0,99", 0.99),
        ("--v_max=1,000.5", 1000.5),
        ("--v_max=1.000", 1.0),
        ("--success_threshold=None", None),
        ("--dueling=No", False),
        ("--hidden_units=64,128", (64, 128)),
        ("--hidden_units=[8, 128]", (8, 128)),
        ("--seeds=1,100", (1, 100)),
        ("--reward_penalty=0.4,0,0.4,0", (0.4, 0, 0.4, 0)),
    ],
)
def test_unambiguous_value_is_parsed(arg, expected):
    assert parse_value(arg) == expected


@pytest.mark.parametrize(
    ("arg", "message"),
    [
        ("--hidden_units=1,024", "ambiguous.*Write 1024 for one, or '1, 24' for two"),
        ("--hidden_units=512,1,536", "ambiguous.*Write 1536"),
        ("--hidden_units=1.000", "ambiguous.*Write 1000 or 1"),
        ("--hidden_units=8 128", "comma-separated integers"),
        ("--seeds=10,000", "ambiguous"),
        ("--train_steps=500.000", "ambiguous.*Write 500000 or 500"),
        ("--update_freq=4,8", "ambiguous.*such as 4.8"),
        ("--success_threshold=1,000", "ambiguous"),
        ("--lr=2,5e-4", "ambiguous.*such as 2.5e-4"),
        ("--reward_penalty=0,05", "ambiguous.*Write 0.05"),
        ("--observation_scale=2,5, 1,5", "ambiguous"),
        ("--observation_scale=1,0", "above 0"),
        ("--n_step=1,5", "must be an integer"),
    ],
)
def test_ambiguous_number_is_rejected(arg, message):
    with pytest.raises(tfdqn.TfdqnError, match=message):
        parse_value(arg)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("lr", "0.1"),
        ("lr", None),
        ("seed", True),
        ("dueling", 1),
        ("dueling", None),
        ("tag", 3),
        ("tag", b"a"),
        ("optimizer", 3),
        ("hidden_units", "64"),
        ("hidden_units", ("64",)),
        ("env_kwargs", {"a": object()}),
    ],
)
def test_check_rejects_a_python_value_of_the_wrong_type(name, value):
    with pytest.raises(tfdqn.TfdqnError, match=f"--{name} must be"):
        ALL_SETTINGS[name].check(value)


def test_name_list_splits_only_outside_brackets_and_quotes():
    items = ("m:Name", "m:Other(key=1,size=(2,3))", """m:Text(a="),",b='\\',(',c={1:[2,3]})""")
    assert NAME_LIST.parse(", ".join(items)) == NAME_LIST.parse(format_value(items)) == items
    for text in ("m:A(x=(1,2)", "m:A),m:B("):
        with pytest.raises(tfdqn.TfdqnError, match="--names must be"):
            NAME_LIST.parse(text)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("gamma", "discount"),
        ("learning_rate", "lr"),
        ("learning_rat", "lr"),
        ("buffer-size", "replay_size"),
        ("total_timesteps", "train_steps"),
        ("start_e", "init_eps"),
        ("JaxDQNAgent.min_replay_history", "replay_start_size"),
        ("target_network_update_freq", "target_update_steps"),
        ("estimation_step", "n_step"),
        ("batchSize", "batch_size"),
    ],
)
def test_suggest_setting_maps_other_libraries_names(name, expected):
    assert suggest_setting(name, ALL_SETTINGS, "--") == f" Did you mean --{expected}?"


def test_config_keyword_gets_a_suggestion():
    with pytest.raises(tfdqn.TfdqnError, match=r"Did you mean discount\?"):
        tfdqn.Config(gamma=0.9)
