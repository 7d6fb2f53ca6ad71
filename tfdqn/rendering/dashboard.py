"""Draws an environment's frame beside its Q-values and line plots. Needs no display."""

from collections.abc import Mapping, Sequence

import numpy as np
import pygame

_BACKGROUND_COLOR, _CARD_COLOR = (17, 20, 27), (29, 34, 45)
_TEXT_COLOR, _MUTED_COLOR = (232, 235, 241), (143, 152, 170)
_BAR_COLOR, _ACCENT_COLOR = (72, 106, 166), (255, 184, 76)
# Lengths are in pixels.
_MARGIN = 16
_MAX_FRAME_WIDTH, _MAX_FRAME_HEIGHT = 640, 420
_SIDEBAR_WIDTH = 336
_CARD_HEADER_HEIGHT = 34
_MIN_ROW_HEIGHT, _MAX_ROW_HEIGHT = 12, 24
_MIN_CURVE_HEIGHT = 64
_ACTION_NAME_WIDTH = 122
_MAX_CURVE_POINTS = 300


class DashboardRenderer:
    """Renders the image that windows and videos show.

    Args:
        action_names: One name per Q-value.
        is_pixel_art: Whether to scale frames without interpolation.
        footer: A line of help text below the frame.
    """

    def __init__(self, action_names: Sequence[str], is_pixel_art: bool, footer: str = "") -> None:
        pygame.font.init()
        self._title_font, self._label_font = pygame.font.Font(None, 26), pygame.font.Font(None, 19)
        self._action_names = [self._truncate_name(name) for name in action_names]
        self._is_pixel_art, self._footer = is_pixel_art, footer

    def draw_dashboard(
        self,
        rgb_frame: np.ndarray,
        title: str,
        q: np.ndarray,
        action: int | Sequence[int],
        curves: Mapping[str, Sequence[float]],
    ) -> pygame.Surface:
        """Returns a new surface, whose width and height are even, as H.264 requires.

        Args:
            rgb_frame: uint8, shaped (height, width, 3).
            title: The text above the Q-values.
            q: Q-values shaped (actions,), with -inf for masked actions.
            action: The index into `q` of the chosen action, or one index per action branch.
            curves: The values of one or more line plots, by title.
        """
        frame = self._scale_frame(rgb_frame)
        left = 2 * _MARGIN + frame.get_width()
        height = _MAX_FRAME_HEIGHT + 2 * _MARGIN + (20 if self._footer else 0)
        surface = pygame.Surface((left + _SIDEBAR_WIDTH + _MARGIN, height))
        surface.fill(_BACKGROUND_COLOR)
        surface.blit(frame, frame.get_rect(left=_MARGIN, centery=_MARGIN + _MAX_FRAME_HEIGHT // 2))
        surface.blit(self._title_font.render(title, True, _TEXT_COLOR), (left, _MARGIN))
        self._draw_label(surface, self._footer, _MUTED_COLOR, bottomleft=(_MARGIN, height - 10))

        top, bottom = _MARGIN + 30, _MARGIN + _MAX_FRAME_HEIGHT
        q_height = min(
            _CARD_HEADER_HEIGHT + _MAX_ROW_HEIGHT * len(q),
            bottom - top - _MIN_CURVE_HEIGHT * len(curves),
        )
        box = pygame.Rect(left, top, _SIDEBAR_WIDTH, q_height)
        self._draw_q_values(surface, box, q, np.ravel(action))
        curve_height = (bottom - box.bottom) // len(curves)
        for name, values in curves.items():
            box = pygame.Rect(left, box.bottom + 8, _SIDEBAR_WIDTH, curve_height - 8)
            self._draw_curve(surface, box, name, values)
        return surface

    def _truncate_name(self, name: str) -> str:
        if self._label_font.size(name)[0] <= _ACTION_NAME_WIDTH:
            return name
        # The end is kept, because the names of one branch's actions share a prefix.
        while self._label_font.size(f"…{name}")[0] > _ACTION_NAME_WIDTH:
            name = name[1:]
        return f"…{name}"

    def _scale_frame(self, rgb_frame: np.ndarray) -> pygame.Surface:
        image = pygame.surfarray.make_surface(rgb_frame.swapaxes(0, 1))
        width, height = image.get_size()
        factor = min(_MAX_FRAME_WIDTH / width, _MAX_FRAME_HEIGHT / height)
        scale = pygame.transform.scale if self._is_pixel_art else pygame.transform.smoothscale
        return scale(image, (2 * round(width * factor / 2), round(height * factor)))

    def _draw_q_values(
        self, surface: pygame.Surface, box: pygame.Rect, q: np.ndarray, chosen: np.ndarray
    ) -> None:
        rows_height = box.height - _CARD_HEADER_HEIGHT
        indices = select_visible_actions(q, chosen, rows_height // _MIN_ROW_HEIGHT)
        title = "Q-value of each action"
        if len(indices) < len(q):
            title = f"Chosen and highest Q-values, {len(indices)} of {len(q):,}"
        self._draw_card(surface, box, title)
        row_height = rows_height / len(indices)
        fractions = compute_bar_fractions(q[indices])
        for row, (index, fraction) in enumerate(zip(indices, fractions, strict=True)):
            y = round(box.top + 28 + (row + 0.5) * row_height)
            bar = pygame.Rect(box.left + 136, 0, fraction * (box.width - 204), row_height * 0.6)
            bar.centery = y
            color, bar_color, text = _TEXT_COLOR, _BAR_COLOR, _format_number(q[index])
            if index in chosen:
                color = bar_color = _ACCENT_COLOR
            if q[index] == -np.inf:
                color, text = _MUTED_COLOR, "unavailable"
            pygame.draw.rect(surface, bar_color, bar, border_radius=2)
            self._draw_label(surface, self._action_names[index], color, midleft=(box.left + 10, y))
            self._draw_label(surface, text, color, midright=(box.right - 10, y))

    def _draw_curve(
        self, surface: pygame.Surface, box: pygame.Rect, title: str, values: Sequence[float]
    ) -> None:
        self._draw_card(surface, box, title)
        indices = np.linspace(0, len(values) - 1, min(len(values), _MAX_CURVE_POINTS)).astype(int)
        samples = np.array([values[index] for index in indices])
        samples = samples[np.isfinite(samples)]
        if len(samples) < 2:
            return
        plot = pygame.Rect(box.left + 56, box.top + 30, box.width - 66, box.height - 38)
        ys = plot.bottom - plot.height * (samples - samples.min()) / max(np.ptp(samples), 1e-6)
        xs = np.linspace(plot.left, plot.right, len(samples))
        pygame.draw.aalines(surface, _ACCENT_COLOR, False, np.column_stack([xs, ys]).tolist())
        last_value = _format_number(values[-1])
        self._draw_label(surface, last_value, _ACCENT_COLOR, topright=(box.right - 10, box.top + 8))
        for tick, y in ((samples.max(), plot.top + 2), (samples.min(), plot.bottom - 2)):
            self._draw_label(surface, _format_number(tick), _MUTED_COLOR, midright=(plot.x - 6, y))

    def _draw_card(self, surface: pygame.Surface, box: pygame.Rect, title: str) -> None:
        pygame.draw.rect(surface, _CARD_COLOR, box, border_radius=6)
        self._draw_label(surface, title, _MUTED_COLOR, topleft=(box.left + 10, box.top + 8))

    def _draw_label(
        self, surface: pygame.Surface, text: str, color: tuple[int, ...], **anchor: tuple[int, int]
    ) -> None:
        image = self._label_font.render(text, True, color)
        surface.blit(image, image.get_rect(**anchor))


def select_visible_actions(q: np.ndarray, chosen: np.ndarray, max_count: int) -> np.ndarray:
    """Returns at most `max_count` sorted indices: those in `chosen`, then the highest in `q`."""
    is_unchosen = np.ones(len(q), bool)
    is_unchosen[chosen] = False
    return np.sort(np.lexsort((-q, is_unchosen))[:max_count])


def compute_bar_fractions(q: np.ndarray) -> np.ndarray:
    """Returns bar lengths in (0, 1] for finite Q-values and 0 for others, shaped like `q`.

    Differences between actions are small, so bars span the range from the lowest to the highest.
    """
    is_finite = np.isfinite(q)
    fractions = np.zeros(len(q))
    if len(finite := q[is_finite]):
        scale = max(np.ptp(finite), 0.05 * abs(finite).max(), 1e-6)
        fractions[is_finite] = 0.06 + 0.94 * (finite - finite.min()) / scale
    return fractions


def _format_number(value: float) -> str:
    return f"{value:.2f}" if abs(value) < 100 else f"{value:.0f}"
