"""`tfdqn.evaluate`, `play`, `plot`, `report` and `export`.

`run` is a path, a `Result`, a `Policy` or the `Config` that names a run. Dependencies that only one
function needs are imported by it.
"""

import os
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tfdqn.api import notebook
from tfdqn.common.errors import TfdqnError
from tfdqn.config.schema import Config
from tfdqn.evaluation.rollout import Evaluation
from tfdqn.inference.export import ExportPaths, export_policy
from tfdqn.inference.run_reference import RunLike, resolve_run
from tfdqn.rendering import play as playback
from tfdqn.runtime.host_state import preserve_environ
from tfdqn.training.parts import Parts

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from tfdqn.analysis.report import ReportPaths


def evaluate(
    run: RunLike | None = None,
    episodes: int | None = None,
    *,
    seed: int | None = None,
    parts: Parts | None = None,
    **settings: Any,
) -> Evaluation:
    """Runs complete episodes without learning, and returns their `scores`, `mean` and `stderr`.

    Args:
        run: The run. If None, the `game`, `tag` and `ckpt_dir` settings name it.
        episodes: The number of episodes; by default, the run's `episodes` setting.
        seed: Seeds the episodes; by default, the run's seed.
        parts: The run's custom `env` and `network`. A `Result` or `Policy` has its own.
        **settings: Flags of the play command, such as `checkpoint` or `eval_eps`.
    """
    return playback.play(_make_request(episodes, seed, settings), run, parts)


def play(
    run: RunLike | None = None,
    episodes: int | None = None,
    *,
    seed: int | None = None,
    parts: Parts | None = None,
    **settings: Any,
) -> Evaluation:
    """The play command: `evaluate`, usually with `render=True` or `video="FILE.mp4"`.

    In a notebook, an inline video replaces the window, and `episodes` defaults to 1.
    """
    request = _make_request(episodes, seed, settings)
    if not notebook.is_active() or not (request.given.get("render", True) or request.video):
        return playback.play(request, run, parts)
    with tempfile.TemporaryDirectory() as directory:
        video_path = Path(request.video or f"{directory}/episodes.mp4").expanduser()
        request = request.replace(render=False, video=str(video_path), episodes=episodes or 1)
        evaluation = playback.play(request, run, parts)
        notebook.display_video(video_path)
    return evaluation


def plot(run: RunLike | Iterable[RunLike], charts: Sequence[str] | str | None = None) -> Figure:
    """Returns a Matplotlib figure of learning curves, which a notebook displays.

    Args:
        run: A run, a directory of runs, or a list of those. Seeds of one experiment are averaged.
        charts: Keys of `analysis.plots.CHARTS`, such as "evaluation" or "loss"; by default, all.
    """
    run_dirs = _get_run_directories(run)
    with preserve_environ():
        from tfdqn.analysis.plots import plot_runs

    if not isinstance(charts, str | None) and not all(
        isinstance(name, str) for name in (charts if isinstance(charts, Sequence) else [charts])
    ):
        raise TfdqnError("charts must be names. To compare runs, call plot([first, second]).")
    figure = plot_runs(run_dirs, [charts] if isinstance(charts, str) else charts)
    if notebook.is_active():
        notebook.display_figure(figure)
    return figure


def report(
    run: RunLike | Iterable[RunLike],
    output: str | os.PathLike[str] | None = None,
    *,
    plots: str = "png",
    overwrite: bool = False,
) -> ReportPaths:
    """Writes an HTML report, and returns the paths of its `page` and its `plots`.

    Args:
        run: A run, a directory of runs, or a list of those.
        output: An .html path, or a directory for report.html; by default, the first run's.
        plots: The format of the plots, "png" or "svg".
        overwrite: Whether to replace existing files that tfdqn did not write.
    """
    run_dirs = _get_run_directories(run)
    if not isinstance(output, str | os.PathLike | None):
        raise TfdqnError("output must be a path. To compare runs, call report([first, second]).")
    with preserve_environ():
        from tfdqn.analysis.report import write_report

    return write_report(run_dirs, output, plot_format=plots, overwrite=overwrite)


def export(
    run: RunLike,
    output: str | os.PathLike[str] | None = None,
    *,
    format: str | None = None,
    checkpoint: str | None = None,
    overwrite: bool = False,
    parts: Parts | None = None,
) -> ExportPaths:
    """Writes a policy as a standalone model, and returns the paths `model` and `description`.

    Args:
        run: The run. A `Policy` is exported with its current weights.
        output: The model's path, or a directory for it; by default, the run directory.
        format: "keras", "savedmodel", "litert" or "onnx". By default, the suffix of `output`
            selects it, or else it is "keras".
        checkpoint: "best" (the default), "latest" or a checkpoint directory.
        overwrite: Whether to replace existing files that tfdqn did not write.
        parts: The run's custom `network`. A `Result` or `Policy` has its own.
    """
    if not isinstance(output, str | os.PathLike | None):
        raise TfdqnError(
            f"output must be a path, not {type(output).__name__}. Call export(run, 'policy.onnx', "
            "parts=...)."
        )
    return export_policy(resolve_run(run, parts, checkpoint), output, format, overwrite)


def _make_request(episodes: int | None, seed: int | None, settings: dict[str, Any]) -> Config:
    optional = {"episodes": episodes, "seed": seed}
    return Config(**settings, **{k: value for k, value in optional.items() if value is not None})


def _get_run_directories(runs: RunLike | Iterable[RunLike]) -> list[Path]:
    is_collection = isinstance(runs, Iterable) and not isinstance(runs, str)
    run_list: Any = runs if is_collection else [runs]
    return [resolve_run(run).directory for run in run_list]
