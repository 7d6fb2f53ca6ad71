"""The window of `train --render`, without training."""

from types import SimpleNamespace

import numpy as np
import pygame
import pytest

from tfdqn.rendering.dashboard import DashboardRenderer
from tfdqn.rendering.live_view import LiveView


@pytest.mark.parametrize(("branch_sizes", "expected"), [((), [3]), ((2, 3), [1, 3])])
def test_live_view_highlights_greedy_action_of_each_branch(monkeypatch, branch_sizes, expected):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    highlighted = []

    def record_actions(self, rgb_frame, title, q, action, curves):
        highlighted.extend(action)
        return pygame.Surface((2, 2))

    monkeypatch.setattr(DashboardRenderer, "draw_dashboard", record_actions)
    spec = SimpleNamespace(action_names="abcde", is_atari=False, branch_sizes=branch_sizes)
    view = LiveView()
    view.on_start(None, spec, 0)
    view.on_step(1, np.array([0.0, 1, 2, 4, 3]), lambda: None)
    view.on_stop()
    assert highlighted == expected
