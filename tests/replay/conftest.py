"""Fixtures of the replay tests."""

import pytest

from tfdqn.config import resolution


@pytest.fixture(scope="class")
def small_growth_increment():
    """Lets a replay grow several times within a few dozen steps."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(resolution, "_GROWTH_INCREMENT", 2)
        yield
