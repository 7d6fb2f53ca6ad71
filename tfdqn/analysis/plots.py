"""Matplotlib charts of learning curves. Nothing here uses pyplot or needs a display."""

import io
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from tfdqn.analysis import published
from tfdqn.analysis.curves import Curve, aggregate_curves, compute_moving_average, downsample_curve
from tfdqn.analysis.runs import Run, RunGroup, RunPaths, group_runs, partition_by_env, read_runs
from tfdqn.common.errors import TfdqnError, format_suggestion
from tfdqn.common.outputs import get_marker

_CHART_WIDTH, _CHART_HEIGHT = 6, 3.6  # Inches.
_MAX_LEGEND_ENTRIES = 6
_MAX_SCATTER_POINTS = 1500
_MAX_ENVS_WITH_ALL_CHARTS = 4


class Chart(NamedTuple):
    """The specification of a chart: its title, a CSV table and the columns to draw."""

    title: str
    table: str
    x: str
    y: str
    band: str = ""  # The column that holds the half-width of a single run's band.
    dashed: str = ""  # A second column, drawn as a dashed line.


CHARTS = {
    "evaluation": Chart("Evaluation score by steps", "evals", "step", "mean", "stderr"),
    "evaluation_time": Chart("Evaluation score by wall time", "evals", "seconds", "mean", "stderr"),
    "score": Chart("Training score, mean of the last 100 episodes", "episodes", "step", "score"),
    "calibration": Chart(
        "Predicted Q and observed return (dashed)",
        *("evals", "step", "predicted_q"),
        dashed="real_return",
    ),
    "q": Chart("Training Q: mean and standard deviation", "progress", "step", "q_mean", "q_std"),
    "loss": Chart("Loss", "progress", "step", "loss"),
    "exploration": Chart("Exploration: epsilon or temperature", "progress", "step", "exploration"),
    "speed": Chart("Steps per second", "progress", "step", "steps_per_second"),
}


def plot_runs(run_dirs: RunPaths, charts: Sequence[str] | None = None) -> Figure:
    """Returns a figure with one axes per environment and chart.

    Args:
        run_dirs: Run directories, or directories of runs.
        charts: Keys of `CHARTS`. The default is that of `select_charts`.
    """
    for name in charts or ():
        if name not in CHARTS:
            hint = format_suggestion(name, CHARTS) or f" The charts are {', '.join(CHARTS)}."
            raise TfdqnError(f"Unknown chart {name!r}.{hint}")
    env_groups = partition_by_env(group_runs(read_runs(run_dirs)))
    if not env_groups:
        raise TfdqnError("run_dirs is empty. Pass at least one run directory.")
    chart_names = charts or select_charts(len(env_groups))
    cells = [(groups, CHARTS[name]) for groups in env_groups for name in chart_names]
    column_count = min(2, len(cells))
    row_count = math.ceil(len(cells) / column_count)
    size = _CHART_WIDTH * column_count, _CHART_HEIGHT * row_count
    figure = Figure(figsize=size, layout="constrained")
    for number, (groups, chart) in enumerate(cells, start=1):
        axes = figure.add_subplot(row_count, column_count, number)
        _style_axes(axes, f"{groups[0].env_id}: {chart.title}")
        draw_chart(axes, chart, groups)
    return figure


def select_charts(env_count: int) -> list[str]:
    """Returns all keys of `CHARTS`, or only "evaluation" for more than four environments."""
    return list(CHARTS) if env_count <= _MAX_ENVS_WITH_ALL_CHARTS else ["evaluation"]


def get_color(index: int) -> str:
    """Returns the hex color of series `index`. Colors repeat after 20 series."""
    return to_hex(matplotlib.colormaps["tab20"]((2 * index + index // 10 % 2) % 20))


def create_figure(title: str) -> tuple[Figure, Axes]:
    """Returns an empty figure with one axes, in the size and style of the report's plots."""
    figure = Figure(figsize=(_CHART_WIDTH, _CHART_HEIGHT), dpi=130)
    figure.subplots_adjust(left=0.11, right=0.97, top=0.9, bottom=0.14)
    axes = figure.add_subplot()
    _style_axes(axes, title)
    return figure, axes


def add_legend(axes: Axes) -> None:
    """Adds a legend if `axes` has two to six labeled series."""
    handles, labels = axes.get_legend_handles_labels()
    if 1 < len(labels) <= _MAX_LEGEND_ENTRIES:
        for text in axes.legend(handles, labels, fontsize=8, framealpha=0.7).get_texts():
            text.set_parse_math(False)  # A run name may contain dollar signs.


def encode_figure(figure: Figure, image_format: str) -> bytes:
    """Returns `figure` as a "png" or "svg" file whose metadata holds the output marker."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format=image_format, metadata={"Description": get_marker(image_format)})
    return buffer.getvalue()


def draw_chart(axes: Axes, chart: Chart, groups: Sequence[RunGroup]) -> None:
    """Draws `chart` for groups of runs on one environment."""
    for group in groups:
        _draw_group(axes, chart, group, len(groups))
    axes.set_xlabel("seconds" if chart.x == "seconds" else "steps")
    axes.set_xlim(left=0)
    if chart.x == "step":
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    if not any(np.size(line.get_xdata()) for line in axes.lines):
        axes.text(0.5, 0.5, "No data", transform=axes.transAxes, ha="center", color="gray")
        axes.set(xticks=[], yticks=[])
    elif chart.y == "mean":
        _draw_reference_scores(axes, groups[0].config.game)
    elif chart.y == "loss" and axes.dataLim.y1 > 0:
        axes.set_yscale("log")
    elif chart.y in ("exploration", "steps_per_second"):
        axes.set_ylim(bottom=0)
    add_legend(axes)


def _style_axes(axes: Axes, title: str) -> None:
    axes.set_title(title, loc="left", fontsize=11, parse_math=False)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)


def _draw_group(axes: Axes, chart: Chart, group: RunGroup, group_count: int) -> None:
    color = get_color(group.index)
    style: dict[str, Any] = {"color": color}
    if chart.table == "evals":
        style |= {"marker": "o", "markersize": 3}

    def get_curves(column: str) -> list[Curve]:
        return [_get_curve(run, chart, column) for run in group.runs]

    curves = get_curves(chart.y)
    if len(curves) > 1 and group_count <= _MAX_LEGEND_ENTRIES and chart.table != "progress":
        for curve in map(downsample_curve, curves):
            axes.plot(curve.x, curve.y, color=color, linewidth=0.9, alpha=0.5)
    x, y, half_width = aggregate_curves(curves)
    if chart.band == "q_std":  # The standard deviation over states replaces the interval.
        half_width = aggregate_curves(get_curves(chart.band)).y
    axes.plot(x, y, label=group.label, linewidth=1.6, **style)
    if half_width is not None and len(half_width) == len(y):
        low, high = y - half_width, y + half_width
        if len(curves) > 1 and chart.band != "q_std" and len(y):
            # The t-interval of two or three runs is wide enough to dominate the y range.
            observed = np.concatenate([downsample_curve(curve).y for curve in curves])
            low, high = np.clip([low, high], observed.min(), observed.max())
        axes.fill_between(x, low, high, color=color, alpha=0.15, linewidth=0)
    if chart.dashed:
        x, y, _ = aggregate_curves(get_curves(chart.dashed))
        axes.plot(x, y, linestyle="--", linewidth=1.2, **style)
    if chart.y == "score" and group_count == len(group.runs) == 1:
        steps, scores = (group.runs[0].tables["episodes"][name] for name in ("step", "score"))
        stride = len(steps) // _MAX_SCATTER_POINTS + 1
        axes.scatter(steps[::stride], scores[::stride], s=6, alpha=0.3, linewidths=0, color=color)


def _get_curve(run: Run, chart: Chart, column: str) -> Curve:
    table = run.tables[chart.table]
    y = compute_moving_average(table[column]) if column == "score" else table[column]
    return Curve(table[chart.x], y, table[chart.band] if chart.band else None)


def _draw_reference_scores(axes: Axes, env_id: str) -> None:
    reference = published.load_reference_scores().get(env_id)
    if reference is None:
        return
    low, high = axes.get_ylim()
    low = min(low, reference.random)
    scores = {"random": reference.random, "human": reference.human, "DQN": reference.dqn}
    style: dict[str, Any] = {"transform": axes.get_yaxis_transform(), "size": 8, "va": "bottom"}
    for name, score in scores.items():
        # A line far above the curves would dominate the y range; the run table lists its value.
        if score is not None and score <= high + 2 * (high - low):
            axes.axhline(score, color="gray", linestyle=":", linewidth=1)
            axes.text(0.11 if name == "DQN" else 0.01, score, name, color="gray", **style)
