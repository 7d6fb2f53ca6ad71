"""Reports and plots, on copies of stored runs, so that no test trains."""

import base64
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.conftest import ROOT, run_python
from tests.file_utils import limit_file_size, read_tree
from tfdqn.analysis import plots
from tfdqn.analysis.page import Image, Section, Table, render_page
from tfdqn.analysis.report import write_report
from tfdqn.analysis.runs import read_run
from tfdqn.common.errors import TfdqnError

STORED_RUNS = ROOT / "tests" / "stored_runs" / "format-3"
MARKUP_NAME = "<img src=x onerror=alert(1)>$_{$"


def copy_run(run_dir, env_id="CartPole-v1", **settings):
    shutil.copytree(STORED_RUNS / env_id, run_dir)
    with (run_dir / "flags.cfg").open("a") as file:
        file.writelines(f"--{name}={value}\n" for name, value in settings.items())
    return run_dir


@pytest.fixture
def single_chart(monkeypatch):
    """Limits a report to one chart per environment, because rendering dominates its time."""
    monkeypatch.setattr(plots, "select_charts", lambda env_count: ["evaluation"])


@pytest.fixture(scope="module")
def page_path(tmp_path_factory):
    directory = tmp_path_factory.mktemp("runs")
    for seed in (0, 1):
        copy_run(directory / f"breakout-seed{seed}", "breakout", seed=seed)
    copy_run(directory / MARKUP_NAME, "breakout", sticky_actions=0.5)
    return write_report([directory]).page


def test_report_groups_seeds_and_lists_differing_settings(page_path):
    text = page_path.read_text()
    assert "breakout (2 runs)</td><td>breakout</td><td>seed=0,1</td>" in text
    assert text.count("<img ") == 8
    assert "<th>sticky_actions</th>" in text and "<th>seed</th>" not in text
    assert "<td>1.70</td><td>30.50</td><td>401.20</td><td>sticky_actions=0.25, " in text
    assert MARKUP_NAME not in text and "&lt;img src=x" in text


def test_render_page_escapes_every_field():
    text = '"><script>'
    section = Section(text, Table([text], [[text]], [text]), [Image(text, b"")], [text])
    page = render_page([section])
    assert "<script>" not in page and page.count("&#34;&gt;&lt;script&gt;") == 6


@pytest.mark.thorough
@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_report_loads_in_browser_without_errors_or_requests(page_path, tmp_path):
    options = "headless disable-gpu disable-quic no-first-run disable-background-networking"
    options += " disable-component-update disable-sync enable-logging=stderr dump-dom"
    options += " no-sandbox" * (os.geteuid() == 0)
    command = ["chromium", *(f"--{option}" for option in options.split())]
    command += [f"--user-data-dir={tmp_path}/profile", "--host-resolver-rules=MAP * ~NOTFOUND"]
    browser = subprocess.run(
        [*command, page_path.as_uri()], capture_output=True, text=True, timeout=120
    )
    assert "tfdqn report" in browser.stdout and "CONSOLE" not in browser.stderr


def test_report_forbids_scripts_and_references_only_data_uris(page_path):
    text = page_path.read_text()
    assert '"Content-Security-Policy" content="default-src \'none\'; img-src data:;' in text
    assert set(re.findall(r'<[^>]* (?:src|href)="(\w+)', text)) == {"data"}


def test_report_command_reads_run_in_progress_without_tensorflow(tmp_path):
    run_dir = copy_run(tmp_path / "run")
    shutil.rmtree(run_dir / "best")
    with (run_dir / "episodes.csv").open("a") as file:
        file.write("700,3")
    (run_dir / "evals.csv").write_text((run_dir / "evals.csv").read_text().splitlines(True)[0])
    script = "import sys; sys.modules['tensorflow'] = None; from tfdqn.main import main; main()"
    status, out, err = run_python("-c", script, "report", run_dir, "--plots=svg", "--json")
    assert (status, err) == (0, "")
    assert [Path(plot).read_text().count("<svg") for plot in json.loads(out)["plots"]] == [1] * 8


def test_report_shows_score_of_best_checkpoint(tmp_path, single_chart):
    run_dir = copy_run(tmp_path / "run")
    with (run_dir / "evals.csv").open("a") as file:
        file.write("240,90,1,,1,0,0,0,\n")
    manifest = json.loads(next(run_dir.glob("best/*/manifest.json")).read_text())
    text = write_report([run_dir]).page.read_text()
    assert "<th>Best score</th><th>Last evaluation</th>" in text
    assert f"<td>{manifest['content']['score']:.2f}</td><td>1.00</td>" in text


def test_report_redacts_secrets_and_absolute_paths(tmp_path, single_chart):
    for index, secret in enumerate(["sk-first-123", "sk-second-456"]):
        env_kwargs = {"api_key": secret, "data": str(tmp_path / "prices.csv"), "size": 7}
        copy_run(tmp_path / f"run{index}", env_kwargs=json.dumps(env_kwargs))
    page, [plot] = write_report([tmp_path], plot_format="svg")
    text = page.read_text() + plot.read_text()
    assert "1. run0" in text and "2. run1" in text and "size&#34;: 7" in text
    for private in ("sk-first", "sk-second", "prices.csv", str(tmp_path)):
        assert private not in text


@pytest.mark.parametrize("name", ["report.html", "report_plots/CartPole-v1-evaluation.png"])
def test_report_replaces_user_file_only_with_overwrite(cli, tmp_path, single_chart, name):
    run_dir = copy_run(tmp_path / "run")
    assert cli("report", "run").exit_code == 0
    (run_dir / "report_plots" / "notes.txt").write_text("notes")
    assert cli("report", "run").exit_code == 0
    (run_dir / name).write_text("user content")
    before = read_tree(run_dir)
    assert "--overwrite" in cli("report", "run").stderr
    assert read_tree(run_dir) == before
    assert cli("report", "run", "--overwrite").exit_code == 0
    assert (run_dir / name).read_bytes() != b"user content"
    assert (run_dir / "report_plots" / "notes.txt").read_text() == "notes"


def test_report_replaces_unmarked_report_of_earlier_version(tmp_path, single_chart):
    run_dir = copy_run(tmp_path / "run")
    (run_dir / "report_plots").mkdir()
    (run_dir / "report_plots" / "CartPole-v1-evaluation.png").write_bytes(b"plot")
    (run_dir / "report.html").write_bytes(
        b'<!doctype html><link rel="icon" href="data:,"><title>tfdqn report</title><style></style>'
        b'<img src="data:image/png;base64,%s">' % base64.b64encode(b"plot")
    )
    assert write_report([run_dir]).plots[0].read_bytes().startswith(b"\x89PNG")


def test_report_write_error_keeps_page_and_plots(tmp_path, single_chart):
    run_dir = copy_run(tmp_path / "run")
    page, _ = write_report([run_dir])
    with (run_dir / "evals.csv").open("a") as file:
        file.write("240,90,1,,1,0,0,0,\n")
    before = read_tree(run_dir)
    with limit_file_size(page.stat().st_size - 1000), pytest.raises(TfdqnError, match="Cannot wr"):
        write_report([run_dir])
    assert read_tree(run_dir) == before


def test_report_names_corrupt_csv(cli, tmp_path):
    (copy_run(tmp_path / "run") / "evals.csv").write_text("step;mean\n1;2\n")
    assert "Cannot read run/evals.csv" in cli("report", "run").stderr


def test_plot_runs_returns_one_axes_per_env_and_chart():
    figure = plots.plot_runs([STORED_RUNS], ["evaluation", "loss"])
    titles = [axes.get_title("left") for axes in figure.axes]
    assert titles[1::2] == ["CartPole-v1: Loss", "breakout: Loss"] and len(titles) == 4
    evals = read_run(STORED_RUNS / "CartPole-v1").tables["evals"]
    assert figure.axes[0].lines[0].get_xydata().tolist() == [[120, evals["mean"][0]]]
    with pytest.raises(TfdqnError, match="Did you mean loss"):
        plots.plot_runs([STORED_RUNS], ["los"])
