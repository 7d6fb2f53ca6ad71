"""A pygame window and its keyboard commands."""

import os
import sys

import pygame

from tfdqn.common.errors import TfdqnError
from tfdqn.runtime.host_state import set_environ_defaults

_NO_DISPLAY_MESSAGE = (
    "--render needs a display, and none is available. To record instead, use play --video=FILE.mp4."
)
_COMMANDS_BY_KEY = {
    pygame.K_SPACE: "pause",
    pygame.K_RIGHT: "step",
    pygame.K_q: "quit",
    pygame.K_ESCAPE: "quit",
}


class Window:
    """A window that opens at its first surface. Raises TfdqnError if there is no display."""

    def __init__(self, title: str) -> None:
        # Without a display, SDL falls back to its offscreen driver or prints its own errors.
        variables = ("DISPLAY", "WAYLAND_DISPLAY", "SDL_VIDEODRIVER")
        if sys.platform == "linux" and not any(os.environ.get(name) for name in variables):
            raise TfdqnError(_NO_DISPLAY_MESSAGE)
        try:
            with set_environ_defaults({"SDL_NO_SIGNAL_HANDLERS": "1"}):  # SIGTERM must still save.
                pygame.display.init()
        except pygame.error as error:
            raise TfdqnError(f"{_NO_DISPLAY_MESSAGE} ({error})") from None
        if pygame.display.get_driver() == "offscreen":
            raise TfdqnError(_NO_DISPLAY_MESSAGE)
        self._title = title
        self._window: pygame.Window | None = None

    def show_surface(self, surface: pygame.Surface) -> None:
        """Displays `surface`. The first one determines the size of the window."""
        if self._window is None:
            self._window = pygame.Window(self._title, surface.get_size())
        self._window.get_surface().blit(surface, (0, 0))
        self._window.flip()

    def poll_commands(self) -> list[str]:
        """Returns the commands received since the last call: "pause", "step" or "quit"."""
        commands = []
        for event in pygame.event.get():
            if event.type in (pygame.QUIT, pygame.WINDOWCLOSE):
                commands.append("quit")
            elif event.type == pygame.KEYDOWN and event.key in _COMMANDS_BY_KEY:
                commands.append(_COMMANDS_BY_KEY[event.key])
        return commands

    def close(self) -> None:
        """Destroys the window and shuts down the display subsystem."""
        if self._window is not None:
            self._window.destroy()
            self._window = None
        pygame.display.quit()
