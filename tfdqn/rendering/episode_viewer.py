"""Shows the episodes of `play` in a window, records them as a video, or both."""

import collections
import contextlib
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pygame

from tfdqn.common.specs import EnvSpec
from tfdqn.config.sections import PlayConfig
from tfdqn.envs.backend import StepResult
from tfdqn.envs.env import Env
from tfdqn.rendering.dashboard import DashboardRenderer
from tfdqn.rendering.video import VideoWriter
from tfdqn.rendering.window import Window

if TYPE_CHECKING:
    from tfdqn.networks.q_network import QNetwork
    from tfdqn.rendering.saliency import Saliency

_KEY_HELP = "Space: pause     Right arrow: one step     Q: quit"
_VALUE_HISTORY_STEPS = 200
_PAUSED_FPS = 30


class EpisodeViewer:
    """A StepObserver and context manager that renders one dashboard frame per step.

    Args:
        config: Provides `game`, `render`, `video` and `fps`.
        spec: The environment's specification.
        env_fps: The environment's steps per second, used if `config.fps` is 0.
        overwrite: Whether the video may replace a file that tfdqn did not write.

    Attributes:
        has_quit: Whether the user has closed the window.
    """

    def __init__(
        self, config: PlayConfig, spec: EnvSpec, env_fps: float, overwrite: bool = False
    ) -> None:
        self.has_quit = False
        self._fps = config.fps or env_fps
        footer = _KEY_HELP if config.render else ""
        self._renderer = DashboardRenderer(spec.action_names, spec.is_atari, footer)
        self._saliency: Saliency | None = None
        self._state_values = collections.deque[float](maxlen=_VALUE_HISTORY_STEPS)
        self._clock = pygame.time.Clock()
        self._episode_number = 1
        self._is_paused = False
        self._pending_commands = collections.deque[str]()
        self._video_writer = self._window = None
        with contextlib.ExitStack() as exit_stack:
            if config.video:
                video_writer = VideoWriter(Path(config.video).expanduser(), self._fps, overwrite)
                self._video_writer = exit_stack.enter_context(video_writer)
            if config.render:
                self._window = Window(f"tfdqn: {config.game}")
                exit_stack.callback(self._window.close)
            self._exit_stack = exit_stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: Any) -> None:
        self._exit_stack.__exit__(*details)

    def show_saliency(self, network: QNetwork) -> None:
        """Overlays the saliency map of `network` on all later frames."""
        from tfdqn.rendering.saliency import Saliency

        self._saliency = Saliency(network)

    def before_step(self, env: Env, q: np.ndarray, action: int | Sequence[int]) -> None:
        """Renders the current state. `action` is one index into `q`, or one per branch."""
        rgb_frame = env.render()
        if self._saliency:
            rgb_frame = self._saliency.overlay(rgb_frame, env.states, env.episode.length == 0)
        self._state_values.append(float(q.max()))
        score, step = env.episode.score, env.episode.length
        title = f"Episode {self._episode_number}    Score {round(score, 1):g}    Step {step}"
        curves = {"Highest Q-value": self._state_values}
        surface = self._renderer.draw_dashboard(rgb_frame, title, q, action, curves)
        if self._video_writer:
            pixels = np.frombuffer(pygame.image.tobytes(surface, "RGB"), np.uint8)
            self._video_writer.write_frame(pixels.reshape(surface.height, surface.width, 3))
        if self._window:
            self._display_until_next_step(self._window, surface)

    def after_step(self, env: Env, result: StepResult) -> None:
        """Starts the next episode's count and curve at an episode's end."""
        if result.done:
            self._episode_number += 1
            self._state_values.clear()

    def _display_until_next_step(self, window: Window, surface: pygame.Surface) -> None:
        """Blocks for one frame interval or, while paused, until the next command."""
        while True:
            window.show_surface(surface)
            self._clock.tick(_PAUSED_FPS if self._is_paused else self._fps)
            self._pending_commands.extend(window.poll_commands())
            command = self._pending_commands.popleft() if self._pending_commands else ""
            self.has_quit = command == "quit"
            self._is_paused = command == "step" or self._is_paused != (command == "pause")
            if not self._is_paused or command in ("step", "quit"):
                return
