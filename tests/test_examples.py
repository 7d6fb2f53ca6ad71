"""The scripts and the notebook in examples/."""

import base64
import io
import re
import runpy
import sys

import av
import nbclient
import nbformat
import pytest
from PIL import Image

import tfdqn
from tests.conftest import ROOT, read_csv_rows

EXAMPLES = ROOT / "examples"
NOTEBOOK = EXAMPLES / "getting_started.ipynb"


@pytest.fixture
def run_example(tmp_path, monkeypatch):
    """A function that runs a script in an empty working directory, and returns its globals."""
    monkeypatch.chdir(tmp_path)

    def run_script(name, *args):
        monkeypatch.setattr(sys, "argv", [name, *map(str, args)])
        return runpy.run_path(str(EXAMPLES / name))

    return run_script


@pytest.fixture
def short_training(monkeypatch):
    """Ends training before the first update. A loss is still traced and checked."""
    train = tfdqn.train
    overrides = {"train_steps": 160, "log_steps": 80, "eval_steps": 160, "eval_episodes": 2}
    overrides["success_threshold"] = None
    monkeypatch.setattr(tfdqn, "train", lambda *args, **kwargs: train(*args, **kwargs | overrides))


def read_scalars(result, name):
    rows = read_csv_rows(result.run_dir, "scalars.csv")
    return [float(row["value"]) for row in rows if row["name"] == name]


def test_examples_have_at_most_25_lines_of_code():
    cells = nbformat.read(NOTEBOOK, 4).cells
    sources = {NOTEBOOK.name: "\n".join(cell.source for cell in cells if cell.cell_type == "code")}
    for name in ("mellowmax_loss", "auxiliary_loss", "early_stopping", "mlflow_logging"):
        sources[name] = (EXAMPLES / f"{name}.py").read_text()
    for name, source in sources.items():
        assert len(list(filter(None, source.splitlines()))) <= 25, name


@pytest.mark.usefixtures("short_training")
@pytest.mark.parametrize(
    "name", ["own_network", "mellowmax_loss", "auxiliary_loss", "early_stopping"]
)
def test_training_example_runs_to_step_limit(run_example, name):
    result = run_example(f"{name}.py")["result"]
    assert (result.stop_reason, result.steps) == ("steps", 160)


@pytest.mark.thorough
@pytest.mark.parametrize("name", ["own_environment.py", "own_network.py", "mellowmax_loss.py"])
def test_training_example_reaches_success_threshold(run_example, name):
    assert run_example(name)["result"].stop_reason == "success"


@pytest.mark.thorough
def test_auxiliary_loss_example_reduces_forward_error(run_example):
    result = run_example("auxiliary_loss.py")["result"]
    errors = read_scalars(result, "train/forward_error")
    assert result.stop_reason == "success"
    assert errors[-1] < errors[0] / 2


@pytest.mark.thorough
def test_early_stopping_example_stops_at_success_rate(run_example, capsys):
    result = run_example("early_stopping.py")["result"]
    rates = read_scalars(result, "success_rate")
    assert (result.stop_reason, len(rates)) == ("callback", result.episodes)
    assert max(rates) >= 0.8
    assert capsys.readouterr().out.endswith("score 1.0\n")


def test_gymnasium_loop_example_scores_episode(run_example, cartpole_run):
    assert run_example("gymnasium_loop.py", cartpole_run.run_dir)["score"] >= 8


@pytest.mark.thorough
@pytest.mark.usefixtures("short_training")
def test_mlflow_example_logs_to_local_store(run_example, monkeypatch, tmp_path):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "")  # The example's value is removed afterward.
    namespace = run_example("mlflow_logging.py")
    client = namespace["mlflow"].MlflowClient(f"sqlite:///{tmp_path}/mlflow.db")
    run_id = namespace["mlflow_run"].info.run_id
    assert client.get_run(run_id).data.params["game"] == "CartPole-v1"
    for key, file_name in [("eval/mean", "evals.csv"), ("train/exploration", "progress.csv")]:
        rows = read_csv_rows(tmp_path / "checkpoints/CartPole-v1-mlflow", file_name)
        expected = {int(row["step"]): float(row[key.partition("/")[2]]) for row in rows}
        actual = {metric.step: metric.value for metric in client.get_metric_history(run_id, key)}
        assert expected and actual == pytest.approx(expected)


def test_notebook_shows_progress_plot_and_video(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    notebook = nbformat.read(NOTEBOOK, 4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    notebook.cells.append(nbformat.v4.new_code_cell("tfdqn.plot(result, 'loss')"))
    updates = []

    class RecordingClient(nbclient.NotebookClient):
        def process_message(self, message, cell, cell_index):
            if message["msg_type"] == "update_display_data":
                updates.append(message["content"]["data"]["text/html"])
            return super().process_message(message, cell, cell_index)

    RecordingClient(notebook, timeout=600, startup_timeout=300).execute()
    nbformat.write(notebook, tmp_path / "executed.ipynb")
    outputs = [cell.outputs for cell in notebook.cells if cell.cell_type == "code"]
    [], [summary], [assigned_figure], [video, evaluation], [returned_figure] = outputs

    assert any('<progress value="2000" max="4000">' in update for update in updates)
    assert re.match(r"Reached .* 4,000 steps .* Best score: -7.00", summary.data["text/plain"])
    for figure in (assigned_figure, returned_figure):
        assert Image.open(io.BytesIO(base64.b64decode(figure.data["image/png"]))).width >= 600
    content = base64.b64decode(re.search(r'base64,(.*)"', video.data["text/html"])[1])
    with av.open(io.BytesIO(content)) as container:
        assert len(list(container.decode(video=0))) == 7
    assert "scores=[-7.0]" in evaluation.data["text/plain"]


@pytest.mark.usefixtures("short_training")
@pytest.mark.parametrize("index", range(4))
def test_problem_page_example_trains(tmp_path, monkeypatch, index):
    monkeypatch.chdir(tmp_path)
    page = (ROOT / "docs" / "problems.md").read_text()
    exec(re.findall(r"```python\n(.*?)```", page, re.DOTALL)[index], {})
    (run_dir,) = (tmp_path / "checkpoints").iterdir()
    assert read_csv_rows(run_dir, "evals.csv")[-1]["step"] == "160"
