"""Settings that contradict each other or the environment."""

import pytest

from tests.envs.helpers import plan_run
from tfdqn import TfdqnError


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"replay_size": 50, "batch_size": 64}, "--batch_size=64 must not exceed --replay_size=50"),
        ({"replay_size": 200, "num_envs": 101}, "at least twice --num_envs=101"),
        ({"v_min": 1, "v_max": 1}, "must be below --v_max"),
        ({"observation_scale": (1,) * 4, "input_scaling": "running"}, "--input_scaling=fixed"),
        ({"reward_penalty": (1, 2)}, r"one number per feature.*\(4,\)"),
    ],
)
def test_inconsistent_settings_are_rejected(settings, message):
    with pytest.raises(TfdqnError, match=message):
        plan_run(game="CartPole-v1", **settings)
