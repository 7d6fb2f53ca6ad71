"""Frame history."""

import pytest

from tests.envs.helpers import StubEnv, make_env


@pytest.mark.parametrize(("fill", "padding"), [("first", [1, 0]), ("zeros", [0, 0])])
def test_reset_discards_the_previous_episodes_frames(fill, padding):
    env = make_env(game="Loop-v0", history_length=3, history_fill=fill)
    env.step(0)
    assert env.states["observation"].tolist() == [*padding, 1, 0, 0, 1]
    env.reset(0)
    assert env.states["observation"].tolist() == [*padding, *padding, 1, 0]


def test_action_mask_is_not_stacked():
    stub = StubEnv(info={"action_mask": [1, 0, 1]})
    env = make_env(custom_factory=lambda: stub, history_length=3)
    stub.info = {"action_mask": [0, 1, 0]}
    env.step(0)
    assert env.states["action_mask"].tolist() == [False, True, False]
