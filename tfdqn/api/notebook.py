"""Inline output in Jupyter: training progress, figures and videos. It needs no widgets."""

import base64
import functools
import html
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tfdqn.common.records import EpisodeRecord, EvaluationRecord
from tfdqn.common.specs import EnvSpec
from tfdqn.config.schema import ResolvedConfig
from tfdqn.training.callbacks import Callback
from tfdqn.training.result import Result, format_result

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_REFRESH_INTERVAL_SECONDS = 0.5
_VIDEO_STYLE = 'style="max-width: 100%"'


def is_active() -> bool:
    """Returns whether this process is a Jupyter kernel."""
    return "IPython" in sys.modules and hasattr(_get_shell(), "kernel")


class NotebookProgress(Callback):
    """A callback that keeps one progress line up to date in the cell's output."""

    def __init__(self) -> None:
        self._handle: Any = None
        self._episode_text = self._evaluation_text = ""

    def on_start(self, config: ResolvedConfig, spec: EnvSpec, step: int) -> None:
        self._game, self._unit = config.game, "episodes" if config.train_episodes else "steps"
        self._total = config.train_episodes or config.train_steps
        self._counts = {"steps": step, "episodes": 0}
        self._show_progress()

    def on_step(self, step: int, q: np.ndarray, render: Callable[[], np.ndarray]) -> None:
        self._counts["steps"] = step
        if time.monotonic() - self._refresh_time >= _REFRESH_INTERVAL_SECONDS:
            self._show_progress()

    def on_episode(self, record: EpisodeRecord) -> None:
        self._counts["episodes"] = record.episode
        self._episode_text = f"running score {record.running_score:.1f}"

    def on_evaluation(self, record: EvaluationRecord, clip: list[np.ndarray]) -> None:
        self._evaluation_text = f"last evaluation {record.mean:.2f}"
        self._show_progress()

    def show_result(self, result: Result) -> None:
        """Replaces the progress line with a summary of `result`."""
        self._show_line(f"{format_result(result)} Saved in {result.run_dir}")

    def _show_progress(self) -> None:
        count = self._counts[self._unit]
        fields = [f"{self._game}: {count:,}/{self._total:,} {self._unit}"]
        fields += filter(None, [self._episode_text, self._evaluation_text])
        bar = f'<progress value="{count}" max="{self._total}"></progress> '
        self._show_line(", ".join(fields), bar)

    def _show_line(self, text: str, markup_prefix: str = "") -> None:
        from IPython.display import display

        bundle = {"text/plain": text, "text/html": markup_prefix + html.escape(text)}
        if self._handle is None:
            self._handle = display(bundle, raw=True, display_id=True)
        else:
            self._handle.update(bundle, raw=True)
        self._refresh_time = time.monotonic()


def display_figure(figure: Figure) -> None:
    """Shows `figure` once when the cell ends, so that the cell's later edits are included."""
    from IPython.display import display

    from tfdqn.analysis.plots import encode_figure

    # IPython has a formatter for figures only after pyplot has selected the inline backend.
    vars(figure)["_repr_png_"] = functools.partial(encode_figure, figure, "png")
    events = _get_shell().events

    def display_unless_cell_value(execution: Any) -> None:
        events.unregister("post_run_cell", display_unless_cell_value)
        if execution is None or execution.result is not figure:
            display(figure)

    events.register("post_run_cell", display_unless_cell_value)


def display_video(path: Path) -> None:
    """Embeds an MP4 or GIF file in the cell's output."""
    from IPython.display import display

    content = base64.b64encode(path.read_bytes()).decode()
    if path.suffix.lower() == ".gif":
        markup = f'<img alt="Episode video" {_VIDEO_STYLE} src="data:image/gif;base64,{content}">'
    else:
        source = f"data:video/mp4;base64,{content}"
        markup = f'<video controls autoplay muted {_VIDEO_STYLE} src="{source}"></video>'
    display({"text/plain": "<Episode video>", "text/html": markup}, raw=True)


def _get_shell() -> Any:
    from IPython import get_ipython

    return get_ipython()
