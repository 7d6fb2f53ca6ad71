"""The window of `train --render`: one training environment beside the learning curves."""

import time
from collections.abc import Callable

import numpy as np

from tfdqn.common.records import EpisodeRecord, ProgressRecord
from tfdqn.common.specs import EnvSpec
from tfdqn.config.schema import ResolvedConfig
from tfdqn.rendering.dashboard import DashboardRenderer
from tfdqn.rendering.window import Window
from tfdqn.training.callbacks import Callback

_MAX_FPS = 15  # Steps in between are not rendered, so training never waits for the display.


class LiveView(Callback):
    """A callback that shows training in a window. Closing the window does not stop training."""

    def __init__(self) -> None:
        self._window: Window | None = Window("tfdqn: training")
        self._running_scores: list[float] = []
        self._q_means: list[float] = []
        self._last_render_time = 0.0

    def on_start(self, config: ResolvedConfig, spec: EnvSpec, step: int) -> None:
        self._branch_offsets = np.cumsum([0, *spec.branch_sizes[:-1]])
        footer = "Q: close the window and continue training"
        self._renderer = DashboardRenderer(spec.action_names, spec.is_atari, footer)

    def on_step(self, step: int, q: np.ndarray, render: Callable[[], np.ndarray]) -> None:
        if self._window is None or time.monotonic() - self._last_render_time < 1 / _MAX_FPS:
            return
        curves = {"Running score": self._running_scores, "Mean Q in training": self._q_means}
        branches = np.split(q, self._branch_offsets[1:])
        actions = (self._branch_offsets + [branch.argmax() for branch in branches]).tolist()
        self._window.show_surface(
            self._renderer.draw_dashboard(render(), f"Step {step:,}", q, actions, curves)
        )
        self._last_render_time = time.monotonic()
        if "quit" in self._window.poll_commands():
            self.on_stop()

    def on_episode(self, record: EpisodeRecord) -> None:
        self._running_scores.append(record.running_score)

    def on_progress(self, record: ProgressRecord, q: np.ndarray) -> None:
        if record.q_mean is not None:
            self._q_means.append(record.q_mean)

    def on_stop(self) -> None:
        if self._window is not None:
            self._window.close()
            self._window = None
