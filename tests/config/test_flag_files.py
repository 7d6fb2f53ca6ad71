"""Command-line parsing, flag file syntax, and migration of stored flag files."""

import json

import pytest
from absl import flags

import tfdqn
from tests.conftest import ROOT
from tfdqn.common.paths import PRESET_DIR
from tfdqn.config import flag_files, formats
from tfdqn.config.schema import SETTINGS

STORED_FLAG_FILES = sorted(ROOT.glob("tests/stored_runs/format-*/*/flags.cfg"))


def read_text(directory, text):
    (directory / "copy.cfg").write_text(text)
    return flag_files.read(directory / "copy.cfg", SETTINGS)


def parse_config(*args):
    return tfdqn.Config(**flag_files.parse_args(args, SETTINGS)[0])


def test_precedence_is_defaults_preset_flag_file_flags(tmp_path):
    (tmp_path / "mine.cfg").write_text("--lr=0.5\n--n_step=7\n")
    config = parse_config(
        "--lr", "0.25", f"--flagfile={tmp_path}/mine.cfg", "--preset=nature", "--nodueling"
    )
    assert (config.lr, config.n_step, config.batch_size, config.seed) == (0.25, 7, 32, 0)


def test_interval_in_steps_disables_preset_interval_in_episodes():
    config = parse_config(
        "--preset=cartpole_double", "--train_steps=5e3", "--target_update_steps=9"
    )
    assert (config.train_episodes, config.target_update_episodes) == (0, 0)
    assert (config.train_steps, config.eval_every_episodes) == (5000, 10)


def test_read_accepts_bom_crlf_comments_and_loose_syntax(tmp_path):
    path = tmp_path / "mes réglages.cfg"
    text = """# Comment\n\n  --LR = 0.5  # why\n\t--optimizer Adam \n--double_q\n--noDueling
--ckpt_dir="C:\\my runs"\n--actions=0, 3, 4\n--success_threshold -100\n--train-steps=10_000"""
    path.write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert parse_config(f"--flagfile={path}").given == {
        "lr": 0.5,
        "optimizer": "adam",
        "double_q": True,
        "dueling": False,
        "ckpt_dir": "C:\\my runs",
        "actions": (0, 3, 4),
        "success_threshold": -100,
        "train_steps": 10_000,
    }


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("--lr=1".encode("utf-16"), "Save it as UTF-8"),
        (b"\nlr=1", "line 2"),
        (b"--flagfile=a.cfg", "includes itself"),
        (b"--tag=a seed=3", "line 1: the value of --tag contains seed="),
        (b"--gamma=0.9", r"a\.cfg: Unknown flag --gamma. Did you mean --discount\?"),
        (b"# tfdqn run format 99\n--future_flag=1", "format version 99"),
        (b"--lr=fast", r"a\.cfg: --lr must be"),
    ],
)
def test_read_error_names_the_file_and_cause(tmp_path, content, message):
    (tmp_path / "a.cfg").write_bytes(content)
    with pytest.raises(tfdqn.TfdqnError, match=message):
        parse_config(f"--flagfile={tmp_path}/a.cfg")


@pytest.mark.parametrize(
    "tag",
    [
        "plain",
        "a #b",
        '"quoted"',
        "é = <b>",
        "it's",
        "#1",
        "a --seed=3",
        "a seed=3",
        "a // b",
        "a \\",
        "C:\\t #",
    ],
)
def test_render_round_trips(tmp_path, tag):
    values = {"tag": tag, "env_kwargs": {"name": 'x #"y', "n": [1, None]}, "hidden_units": (8, 128)}
    assert read_text(tmp_path, flag_files.render(values)) == values


def test_parse_args_leaves_global_flags_unchanged():
    flag_names = set(flags.FLAGS)
    assert flag_files.parse_args(["--lr=0.5", "play"], SETTINGS) == ({"lr": 0.5}, ["play"])
    assert set(flags.FLAGS) == flag_names


@pytest.mark.parametrize(
    "text",
    [
        "--tag=a --seed=3",
        "--tag a\t--seed 3  # --lr=1",
        "--tag='a' -seed=3 // comment",
        "--tag=a, --seed=3",
        "--tag=a \\\n  --seed=3",
        "\u2014tag=\u201ca\u201d \u2013seed=3",
    ],
)
def test_read_splits_several_flags_on_one_line(tmp_path, text):
    assert read_text(tmp_path, text) == {"tag": "a", "seed": 3}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('--tag="a --seed=3"', {"tag": "a --seed=3"}),
        ("--tag= # none", {"tag": ""}),
        ("--tag=it's --double_q --v_min -5", {"tag": "it's", "double_q": True, "v_min": -5}),
        ('--env_kwargs={"x": "a --b #c"} --seed=1', {"env_kwargs": {"x": "a --b #c"}, "seed": 1}),
        (r'--ckpt_dir="C:\temp\new"', {"ckpt_dir": r"C:\temp\new"}),
    ],
)
def test_read_preserves_quoted_and_empty_values(tmp_path, text, expected):
    assert read_text(tmp_path, text) == expected


@pytest.mark.parametrize("path", STORED_FLAG_FILES, ids=lambda path: "/".join(path.parts[-3:-1]))
def test_copy_of_stored_flag_file_gives_the_checkpoint_settings(tmp_path, path):
    manifest = json.loads(max(path.parent.glob("latest/*/manifest.json")).read_text())
    manifest = manifest.get("content", manifest)
    stored = formats.migrate_config(manifest["settings"], manifest["format"])
    expected = {name: SETTINGS[name].check(value) for name, value in stored.items()}
    assert read_text(tmp_path, path.read_text()) == expected


def test_edited_copy_of_format_1_flag_file_is_migrated(tmp_path):
    lines = STORED_FLAG_FILES[0].read_text().splitlines()[6:]  # Without game, tag and ckpt_dir.
    values = read_text(tmp_path, "\n".join([*lines, "--lr_floor=0.5", "--hidden_units=8,128"]))
    assert (values["pooling"], values["munchausen_network"]) == (0, "target")
    assert (values["lr_floor"], values["hidden_units"]) == (0.5, (8, 128))


def test_format_header_selects_the_migration(tmp_path, monkeypatch):
    text = flag_files.render_run_flags({"lr": 0.5})
    assert read_text(tmp_path, text) == {"lr": 0.5}
    monkeypatch.setitem(formats._ADDED, formats.FORMAT_VERSION + 1, {"n_step": 9})
    monkeypatch.setattr(formats, "FORMAT_VERSION", formats.FORMAT_VERSION + 1)
    assert read_text(tmp_path, text) == {"lr": 0.5, "n_step": 9}


def test_flag_file_that_is_not_from_a_run_is_not_migrated(tmp_path):
    text = (PRESET_DIR / "nature.cfg").read_text().replace("--pooling=0", "")
    assert "pooling" not in read_text(tmp_path, text.replace("--lr_floor=0", "--log_steps=5"))
    assert read_text(tmp_path, "--lr=0.5") == {"lr": 0.5}
