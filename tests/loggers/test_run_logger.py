import contextlib
import csv
import errno
import os
import re
import shutil

import numpy as np
import pytest
import tensorflow as tf

from tests.checkpointing.helpers import limit_file_size
from tests.conftest import ROOT
from tfdqn.checkpointing.run_directory import RunDirectory
from tfdqn.common.errors import TfdqnError
from tfdqn.common.records import ProgressRecord
from tfdqn.loggers.run_logger import RunLogger

SETTINGS = {
    "ckpt_dir": "/home/alice/runs",
    "env_kwargs": {"api_key": "swordfish", "map_name": "8x8"},
    "wrappers": ("module:Name(token='swordfish')",),
}


@pytest.fixture
def logger(tmp_path):
    with contextlib.closing(RunLogger(tmp_path, SETTINGS, clip_fps=15)) as logger:
        logger.create()
        yield logger


def get_event_file(directory):
    (path,) = directory.glob("*tfevents*")
    return path


def read_events(directory):
    records = tf.data.TFRecordDataset(str(get_event_file(directory))).as_numpy_iterator()
    return [tf.compat.v1.Event.FromString(record) for record in records]


def read_series(directory, tag):
    events = read_events(directory)
    return {e.step: value for e in events for value in e.summary.value if value.tag == tag}


def read_scalars_csv(directory):
    with (directory / "scalars.csv").open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


def copy_state(logger):
    return {key: list(chunks) for key, chunks in logger.state().items()}


def make_progress(step):
    return ProgressRecord(step, 1.5, 2, 1 / 3, 0.1, 0.001)


def test_log_progress_writes_nine_digits_and_empty_cells(tmp_path, logger):
    logger.log_progress(make_progress(10), np.empty(0))
    rows = (tmp_path / "progress.csv").read_bytes().split(b"\n")
    assert rows == [",".join(ProgressRecord._fields).encode(), rows[1], b""]
    assert rows[1] == b"10,1.5,2,0.333333333,0.1,0.001,,,,,"
    assert not read_series(tmp_path, "train/loss")


@pytest.mark.parametrize(
    ("q_values", "expected"),
    [([1, -np.inf, np.nan, 3], [(1, 3, 2)]), ([-np.inf], []), ([2**99] * 2, [(2**99, 2**99, 2)])],
)
def test_histogram_counts_only_finite_values(tmp_path, logger, q_values, expected):
    logger.log_progress(make_progress(10), np.array(q_values, np.float32))
    histograms = [value.histo for value in read_series(tmp_path, "train/q").values()]
    assert [(h.min, h.max, sum(h.bucket)) for h in histograms] == expected


def test_restore_drops_what_was_logged_after_the_checkpoint(tmp_path, logger):
    logger.log_scalars(1, {"info/speed": np.float32(0.5)})
    state = copy_state(logger)
    logger.log_scalars(2, {"info/speed": 9})
    logger.restore(state)
    logger.log_scalars(2, {"info/speed": 1})
    logger.close()
    expected = [["step", "name", "value"], ["1", "info/speed", "0.5"], ["2", "info/speed", "1"]]
    assert read_scalars_csv(tmp_path) == expected
    events = read_events(tmp_path)[3:]
    assert [(e.step, e.summary.value[0].simple_value) for e in events] == [(1, 0.5), (2, 1)]


def test_state_is_unaffected_by_replaced_files(tmp_path, logger):
    expected = copy_state(logger)
    for path in list(tmp_path.iterdir()):
        path.unlink()
        path.write_text("edited")
    assert copy_state(logger) == expected


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("=1+1", "'=1+1"),
        (" @SUM(A1)", "' @SUM(A1)"),
        ("-a;+b", "'-a;'+b"),
        ('größe, "m-1"', 'größe, "m-1"'),
    ],
)
def test_log_scalars_writes_names_as_text(tmp_path, logger, name, expected):
    logger.log_scalars(1, {name: -2})
    logger.close()
    assert read_scalars_csv(tmp_path)[1] == ["1", expected, "-2"]
    assert read_series(tmp_path, name)[1].simple_value == -2


def test_log_scalars_does_not_write_to_a_built_in_series(tmp_path, logger):
    logger.log_scalars(1, {"train/loss": 1e300})
    logger.close()
    assert not read_series(tmp_path, "train/loss") and read_series(tmp_path, "train/loss_custom")


@pytest.mark.parametrize("values", [{"a": None}, {"a": np.zeros(2)}, {1: 1}, {"": 1}, {"\n": 1}])
def test_log_scalars_rejects_invalid_input_and_writes_nothing(logger, values):
    expected = copy_state(logger)
    with pytest.raises(TfdqnError, match="scalar"):
        logger.log_scalars(1, {"valid": 1} | values)
    assert copy_state(logger) == expected


def test_event_file_has_no_secret_path_or_host_name(tmp_path, logger):
    path = get_event_file(tmp_path)
    assert re.fullmatch(r"events\.out\.tfevents\.[\d.]+\.tfdqn", path.name)
    content = path.read_bytes()
    assert b"swordfish" not in content and b"alice" not in content
    assert content.count(b"8x8") == 2  # In the text and in HParams.


@pytest.mark.parametrize("format_version", [1, 2, 3])
def test_restore_of_an_old_run_replaces_its_settings_and_keeps_its_logs(tmp_path, format_version):
    source = ROOT / f"tests/stored_runs/format-{format_version}/CartPole-v1"
    run = RunDirectory(shutil.copytree(source, tmp_path / "run"))
    old_flag = re.search(rb"--ckpt_dir=.*", get_event_file(source).read_bytes())[0]
    with contextlib.closing(RunLogger(run.path, SETTINGS, clip_fps=15)) as logger:
        logger.restore(run.latest.load_state(run.latest.load_latest())["logs"])
    content = get_event_file(run.path).read_bytes()
    assert old_flag not in content and content.count(b"ckpt_dir") == 2 and b"alice" not in content
    assert read_events(run.path)[3:] == read_events(source)[3:] != []
    assert (run.path / "episodes.csv").read_bytes() == (source / "episodes.csv").read_bytes()
    assert read_scalars_csv(run.path) == [["step", "name", "value"]]


def test_restore_of_an_old_run_keeps_a_users_scalars_file(tmp_path):
    (tmp_path / "scalars.csv").write_text("user data")
    with pytest.raises(TfdqnError, match="Rename or move it"):
        RunLogger(tmp_path, SETTINGS, clip_fps=15).restore({"episodes.csv": [b"step\n"]})
    assert (tmp_path / "scalars.csv").read_text() == "user data"


def test_restore_tolerates_a_truncated_event_file(caplog, logger):
    state = copy_state(logger)
    logger.restore(state | {"events.out.tfevents": [state["events.out.tfevents"][0][:-5]]})
    assert "event file was modified" in caplog.text


def test_full_disk_raises_one_line(logger):
    message = f"^Cannot write logs to .*: {os.strerror(errno.EFBIG)}. Any checkpoint"
    with pytest.raises(TfdqnError, match=message), limit_file_size(50_000):
        for step in range(1000):
            logger.log_progress(make_progress(step), np.arange(5.0))
