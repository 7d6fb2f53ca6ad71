"""The `report` command: a self-contained HTML page, and its plots as separate files."""

import base64
import functools
import os
import re
import statistics
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from tfdqn.analysis import plots, published
from tfdqn.analysis.page import Image, Section, Table, render_page
from tfdqn.analysis.runs import (
    Run,
    RunGroup,
    RunPaths,
    get_differing_settings,
    group_runs,
    partition_by_env,
    read_runs,
)
from tfdqn.common.errors import TfdqnError
from tfdqn.common.outputs import OutputTransaction, check_output, has_marker
from tfdqn.config.settings import format_value

_BAND_CAPTION = (
    "Runs that differ only in seed form a group. Its line is their mean over the range that all of "
    "them cover, its band is a 95% confidence interval clipped to the observed values, and thin "
    "lines are its runs. The band of a single run is one standard error. The band of Q is one "
    "standard deviation over states."
)
_MAX_LISTED_SEEDS = 5
# Reports of tfdqn versions without the output marker are identified by this part of their head.
_UNMARKED_PAGE_HEAD = b'<link rel="icon" href="data:,"><title>tfdqn report</title><style>'


class ReportPaths(NamedTuple):
    """The files of a report."""

    page: Path
    plots: list[Path]

    def __fspath__(self) -> str:
        return str(self.page)


def write_report(
    run_dirs: RunPaths,
    output: str | os.PathLike[str] | None = None,
    *,
    plot_format: str = "png",
    overwrite: bool = False,
    sections: Sequence[Section] = (),
) -> ReportPaths:
    """Writes the page, and its plots into `<page stem>_plots/` beside it.

    Args:
        run_dirs: Run directories, or directories of runs.
        output: An .html path, or a directory for report.html. Defaults to `run_dirs[0]`.
        plot_format: "png" or "svg".
        overwrite: Whether to replace existing files that tfdqn did not write.
        sections: Content to show before the run table. The caller must redact it.
    """
    run_dirs = list(run_dirs)
    if plot_format not in ("png", "svg"):
        raise TfdqnError(f"plot_format must be png or svg, not {plot_format!r}.")
    if not (output or run_dirs):
        raise TfdqnError("run_dirs is empty. Pass at least one run directory.")
    groups = group_runs(read_runs(run_dirs))
    page_path = _get_page_path(Path(output or run_dirs[0]).expanduser())
    env_groups = partition_by_env(groups)
    chart_names = plots.select_charts(len(env_groups))
    plot_paths = _get_plot_paths(page_path, env_groups, chart_names, plot_format)

    with OutputTransaction(overwrite) as transaction:
        page_file = transaction.add(page_path, _is_generated_page)
        is_generated_plot = functools.partial(_is_generated_plot, page_path=page_path)
        plot_files = [transaction.add(path, is_generated_plot) for path in plot_paths]
        plot_sections = _build_plot_sections(env_groups, chart_names, plot_format)
        images = [image for section in plot_sections for image in section.images]
        for plot_file, image in zip(plot_files, images, strict=True):
            plot_file.write_bytes(image.content)
        page = render_page(
            [*sections, _build_run_section(groups), *plot_sections, _build_settings_section(groups)]
        )
        page_file.write_bytes(page.encode(errors="replace"))
    return ReportPaths(page_path, plot_paths)


def check_report_output(page_path: Path, overwrite: bool = False) -> None:
    """Raises TfdqnError if `write_report` would refuse `page_path`. Call it before slow work."""
    check_output(page_path, overwrite, _is_generated_page)


def _get_page_path(output: Path) -> Path:
    if output.is_dir() or not output.suffix:
        return output / "report.html"
    if output.suffix.lower() not in (".html", ".htm"):
        raise TfdqnError(f"--output must be a directory or end in .html, not {output.name!r}.")
    return output


def _get_plot_paths(
    page_path: Path, env_groups: list[list[RunGroup]], chart_names: list[str], plot_format: str
) -> list[Path]:
    prefixes: dict[str, str] = {}  # By their lowercase form, for case-insensitive file systems.
    for groups in env_groups:
        prefix = re.sub(r"[^\w-]", "_", groups[0].env_id)
        while prefix.lower() in prefixes:
            prefix += "_"
        prefixes[prefix.lower()] = prefix
    return [
        page_path.with_name(f"{page_path.stem}_plots") / f"{prefix}-{name}.{plot_format}"
        for prefix in prefixes.values()
        for name in chart_names
    ]


def _is_generated_page(path: Path) -> bool:
    with path.open("rb") as file:
        return has_marker(path) or _UNMARKED_PAGE_HEAD in file.read(1024)


def _is_generated_plot(path: Path, page_path: Path) -> bool:
    """Accepts a plot with the marker, or one that the existing generated page embeds."""
    return has_marker(path) or (
        page_path.is_file()
        and _is_generated_page(page_path)
        and b'base64,%s"' % base64.b64encode(path.read_bytes()) in page_path.read_bytes()
    )


def _build_plot_sections(
    env_groups: list[list[RunGroup]], chart_names: list[str], plot_format: str
) -> list[Section]:
    def render_chart(groups: list[RunGroup], name: str, title_prefix: str = "") -> Image:
        title = title_prefix + plots.CHARTS[name].title
        figure, axes = plots.create_figure(title)
        plots.draw_chart(axes, plots.CHARTS[name], groups)
        return Image(title, plots.encode_figure(figure, plot_format), plot_format)

    if len(chart_names) == 1:
        images = [render_chart(g, chart_names[0], f"{g[0].env_id}: ") for g in env_groups]
        sections = [Section("Evaluation", images=images)]
    else:
        sections = [
            Section(groups[0].env_id, images=[render_chart(groups, name) for name in chart_names])
            for groups in env_groups
        ]
    return [*sections, Section(paragraphs=[_BAND_CAPTION])]


def _build_run_section(groups: Sequence[RunGroup]) -> Section:
    header = ["Run", "Environment", "Seed", "Steps", "Minutes", "Best score", "Last evaluation"]
    paragraphs = ["Best score is that of the best checkpoint. A group shows means over its runs."]
    references = [published.load_reference_scores().get(group.config.game) for group in groups]
    if any(references):
        header += ["Human-normalized", "Random", "Human", "Published DQN", "Protocol differences"]
        paragraphs.append(
            "Human-normalized is the last evaluation, scaled to 0 for a random policy and 1 for a "
            f"human. {published.ATTRIBUTION}"
        )
    rows = []
    for group, reference in zip(groups, references, strict=True):
        steps, seconds, last_score = (
            _compute_mean(_get_last_value(run, column) for run in group.runs)
            for column in ("step", "seconds", "mean")
        )
        best_score = _compute_mean(run.best_score for run in group.runs)
        row: list[object] = [group.label, group.env_id, _format_seeds(group)]
        row += [round(steps or 0), (seconds or 0) / 60, best_score, last_score]
        if reference:
            differences = ", ".join(
                f"{name}={format_value(getattr(group.config, name))}"
                for name in published.get_protocol_differences(group.config)
            )
            normalized_score = None if last_score is None else reference.normalize(last_score)
            row += [normalized_score, reference.random, reference.human, reference.dqn, differences]
        rows.append(row)
    colors = [plots.get_color(group.index) for group in groups]
    return Section("Runs", Table(header, rows, colors), paragraphs=paragraphs)


def _build_settings_section(groups: Sequence[RunGroup]) -> Section:
    if not (settings := get_differing_settings(groups)):
        return Section()
    rows = list(zip([group.label for group in groups], *settings.values(), strict=True))
    return Section("Settings that differ", Table(["Run", *settings], rows))


def _format_seeds(group: RunGroup) -> str:
    seeds = [str(seed) for seed in sorted(run.config.seed for run in group.runs)]
    if len(seeds) > _MAX_LISTED_SEEDS:
        seeds[_MAX_LISTED_SEEDS - 2 : -1] = ["…"]
    return f"seed={','.join(seeds)}"


def _get_last_value(run: Run, column: str) -> float | None:
    """Returns the larger of the last values of `column` in evals.csv and progress.csv."""
    tables = [run.tables["evals"], run.tables["progress"]]
    return max((float(t[column][-1]) for t in tables if len(t.get(column, ()))), default=None)


def _compute_mean(values: Iterable[float | None]) -> float | None:
    present = [value for value in values if value is not None]
    return statistics.fmean(present) if present else None
