import csv
from pathlib import Path

import pytest

from tfdqn.analysis import published
from tfdqn.common.errors import TfdqnError
from tfdqn.sweep import outputs
from tfdqn.sweep.summary import Summary, TrialResult


def make_summary(directory):
    def make_result(setting, env_id, score):
        error = "out of memory" if score is None else ""
        return TrialResult(setting, env_id, 0, directory.parent / "run", error, score)

    scores = [("=a", "pong", 14.6), ("=a", "boxing", 99), ("1e3", "pong", -20.7)]
    return Summary([make_result(*s) for s in [*scores, ("1e3", "boxing", None)]], directory)


def test_summary_normalizes_scores_and_excludes_incomplete_envs():
    summary = make_summary(Path("sweep"))
    assert [estimates["mean"].value for estimates in summary.aggregates.values()] == [1, 0]
    assert summary.improvements[0][2].value == 1
    assert summary.failures == ["run: out of memory"]


def test_summary_of_one_seed_has_intervals_over_games():
    games = published.get_suite_games("atari5")
    summary = Summary([TrialResult("a", game, 0, Path(game), mean=1e4) for game in games], Path())
    estimate = summary.get_json_fields()["aggregates"]["a"]["interquartile mean"]
    assert estimate["low"] < estimate["value"] < estimate["high"]
    assert estimate["resampled"] == "games"


def test_text_keeps_labels_verbatim_and_has_no_absolute_path(tmp_path, monkeypatch):
    summary = make_summary(tmp_path / "runs" / "sweep")
    text = summary.format_text()
    assert ["1e3", "pong", "1", "-20.70", "-20.70", "-20.70"] in map(str.split, text.splitlines())
    assert "Results: <ckpt_dir>/sweep/results.csv" in text
    monkeypatch.chdir(tmp_path)
    assert "Results: runs/sweep/results.csv" in summary.format_text()
    assert summary.get_json_fields()["trials"][0]["run_dir"] == tmp_path / "runs" / "run"


def test_csv_escapes_formulas_and_has_relative_run_directories(tmp_path):
    for _ in range(2):
        outputs.write_csv(make_summary(tmp_path))
    with (tmp_path / "results.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert (rows[0]["setting"], rows[0]["run_dir"], rows[2]["mean"]) == ("'=a", "run", "-20.7")


@pytest.mark.parametrize("name", ["results.csv", "report.html", "best.cfg"])
def test_outputs_replace_a_users_file_only_with_overwrite(tmp_path, name):
    (tmp_path / name).write_text("notes")
    with pytest.raises(TfdqnError, match="--overwrite"):
        outputs.check_outputs(tmp_path, is_search=True, overwrite=False)
    outputs.check_outputs(tmp_path, is_search=True, overwrite=True)


def test_report_has_performance_profiles_for_atari_scores(tmp_path, cartpole_run):
    result = TrialResult("<b>", "pong", 0, cartpole_run.run_dir, mean=3.0)
    outputs.write_html_report(Summary([result], tmp_path))
    page = (tmp_path / "report.html").read_text()
    assert 'alt="Performance profile"' in page and "&lt;b&gt;" in page
