import numpy as np
import pygame
import pytest
from numpy.testing import assert_allclose
from scipy import ndimage

from tfdqn.rendering.dashboard import (
    DashboardRenderer,
    compute_bar_fractions,
    select_visible_actions,
)

ACCENT_COLOR, BAR_COLOR = (255, 184, 76), (72, 106, 166)
pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def count_bars(q, action):
    """Returns the numbers of highlighted and plain bars in a rendered dashboard."""
    renderer = DashboardRenderer([f"a long action name {index}" for index in range(len(q))], True)
    frame = np.zeros((420, 420, 3), np.uint8)
    surface = renderer.draw_dashboard(frame, "", np.array(q), action, {"": [max(q)] * 3})
    column = pygame.surfarray.array3d(surface)[452 + 139, :372]  # Crosses the start of every bar.
    return [
        ndimage.label(ndimage.binary_opening((column == color).all(axis=-1), np.ones(4)))[1]
        for color in (ACCENT_COLOR, BAR_COLOR)
    ]


@pytest.mark.parametrize(
    ("q", "action", "expected"),
    [
        ([1.0, 2, 3], 1, [1, 2]),
        ([1.0, -np.inf, 3], 2, [1, 1]),
        ([-np.inf, -np.inf], 0, [0, 0]),
        ([1.0, 2, 3, 4, 5], [0, 4], [2, 3]),
        (np.arange(1000.0), np.int64(3), [1, 23]),
    ],
    ids=["single", "masked", "all masked", "factored", "many"],
)
def test_dashboard_draws_bars_of_available_actions(q, action, expected):
    assert count_bars(q, action) == expected


def test_bar_fractions_ignore_masked_actions():
    assert_allclose(compute_bar_fractions(np.array([1, -np.inf, 2, 3])), [0.06, 0, 0.53, 1])


def test_visible_actions_are_chosen_then_highest():
    q = np.array([5, -np.inf, 0, 7, 6, 1])
    assert select_visible_actions(q, np.array([2]), 3).tolist() == [2, 3, 4]
