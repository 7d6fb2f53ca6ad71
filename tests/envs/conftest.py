import sys

import gymnasium
import pytest


@pytest.fixture
def register_env():
    """`gymnasium.register`, undone after the test."""
    original = dict(gymnasium.registry)
    yield gymnasium.register
    gymnasium.registry.clear()
    gymnasium.registry.update(original)


@pytest.fixture
def write_module(tmp_path, monkeypatch, register_env):
    """A function that writes an importable module, which is unloaded after the test."""
    names = []

    def write(name, source):
        (tmp_path / f"{name}.py").write_text(source)
        monkeypatch.syspath_prepend(tmp_path)
        names.append(name)

    yield write
    for name in names:
        sys.modules.pop(name, None)
