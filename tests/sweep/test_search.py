import json

import optuna
import pytest

import tfdqn
from tfdqn.common.errors import CorruptFileError, TfdqnError
from tfdqn.config.command_options import Sweep
from tfdqn.sweep.search import Search
from tfdqn.sweep.space import parse_space

RANGES = "lr=1e-4:1e-2:log dueling=true,false"
# search.json in the format of the releases that had no search.db.
JSON_ONLY_SEARCH = {
    "question": [{"game": "CartPole-v1", "threads": "1"}, ["CartPole-v1"], [0], RANGES],
    "tried": [
        {
            "point": {"lr": 0.00123, "dueling": "false"},
            "result": {"score": 9.0, "is_final": True},
        },
        {"point": {"lr": 0.0012521, "dueling": "true"}, "result": {"score": 20.0}},
        {"point": {"lr": 0.0007424, "dueling": "true"}},
        {"point": {"lr": 0.0007447, "dueling": "false"}, "result": {"error": "Its worker died."}},
    ],
}


def open_search(directory, point_count=5, ranges=RANGES, **settings):
    options = Sweep(search=ranges, trials=point_count)
    space = parse_space(tfdqn.Config(game="CartPole-v1", **settings), options)
    return Search(space, options, directory)


def read_tried(directory):
    return json.loads((directory / "search.json").read_text())["tried"]


def test_resumed_search_repeats_only_unfinished_points(tmp_path):
    directory = tmp_path / "50% done?"  # Characters with a meaning in a database URL.
    directory.mkdir()
    search = open_search(directory)
    points = {job_id: search.start_point(job_id) for job_id in "abcde"}
    search.finish_point("a", {"score": 1.0, "is_final": True})
    search.finish_point("b", {"score": 7.0})
    search.finish_point("c", {"error": "invalid"})
    search.finish_point("d", {"error": "no connection", "is_retryable": True})
    assert len(search.get_failures()) == 2

    search = open_search(directory, point_count=6)
    assert search.count_remaining_points() == 3
    assert [search.start_point(job_id) for job_id in "de"] == [points["d"], points["e"]]
    assert search.start_point("f") not in points.values()
    search.finish_point("d", {"score": 2.0, "is_final": True})
    assert search.get_best_variant()["lr"] == pytest.approx(points["d"]["lr"], rel=0.01)
    assert len(search.get_failures()) == 1
    assert [entry["point"] for entry in read_tried(directory)][:5] == list(points.values())
    assert sorted(path.name for path in tmp_path.rglob("search.*")) == ["search.db", "search.json"]


def test_search_migrates_from_search_json(tmp_path):
    (tmp_path / "search.json").write_text(json.dumps(JSON_ONLY_SEARCH))
    open_search(tmp_path)
    search = open_search(tmp_path)
    assert search.count_remaining_points() == 2
    assert search.get_best_variant() == {"dueling": False, "lr": 0.00123}
    assert search.start_point("a") == JSON_ONLY_SEARCH["tried"][2]["point"]
    search.start_point("b")
    assert read_tried(tmp_path)[:4] == JSON_ONLY_SEARCH["tried"]
    study = optuna.load_study(study_name=None, storage=f"sqlite:///{tmp_path}/search.db")
    states = [trial.state.name for trial in study.trials]
    assert states == ["COMPLETE", "PRUNED", "RUNNING", "FAIL", "RUNNING"]


def test_search_rejects_other_flags_and_keeps_the_stored_search(tmp_path):
    (tmp_path / "search.json").write_text(json.dumps(JSON_ONLY_SEARCH))
    for file_name in ("search.json", "search.db"):  # Before and after the migration.
        with pytest.raises(TfdqnError, match=f"{file_name} belongs to a search with other flags"):
            open_search(tmp_path, n_step=2)
        assert open_search(tmp_path).count_remaining_points() == 2


@pytest.mark.parametrize("file_name", ["search.db", "search.json"])
def test_search_reports_a_corrupt_file(tmp_path, file_name):
    (tmp_path / file_name).write_text("corrupt" * 100)
    with pytest.raises(CorruptFileError, match=file_name):
        open_search(tmp_path)


def test_equal_points_run_in_sequence_and_export_no_secret(tmp_path):
    ranges = 'env_kwargs={"api_key": "hunter2"}'
    search = open_search(tmp_path, ranges=ranges, env_kwargs={"token": "hunter3"})
    point = search.start_point("a")
    assert search.start_point("b") is None
    search.finish_point("a", {"error": "invalid"})
    assert search.start_point("b") == point == {"env_kwargs": '{"api_key": "hunter2"}'}
    assert len(read_tried(tmp_path)) == 2
    assert "hunter" not in (tmp_path / "search.json").read_text() + search.get_failures()[0]
