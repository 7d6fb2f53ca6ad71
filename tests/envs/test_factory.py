"""Canonical requests, instance checks, and the environment that `Policy.make_env` returns."""

import contextlib
import dataclasses

import gymnasium
import numpy as np
import pytest

from tests.envs.helpers import StubEnv, make_factory, resolve_settings
from tfdqn import TfdqnError
from tfdqn.envs.gymnasium_backend import find_time_limit


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"game": "ALE/Pong-v5", "preset": "nature"}, 0.25),
        ({"game": "ALE/Pong-v5", "sticky_actions": 0}, 0),
        ({"game": "PongNoFrameskip-v4", "preset": "sticky"}, 0.25),
        ({"game": "PongNoFrameskip-v4", "preset": "sticky", "sticky_actions": 0}, 0),
    ],
)
def test_sticky_actions_of_flag_id_and_preset(settings, expected):
    assert resolve_settings(**settings).sticky_actions == expected


def open_instances(custom_factory, count):
    factory = make_factory(custom_factory)
    with contextlib.ExitStack() as exit_stack:
        for _ in range(count):
            exit_stack.enter_context(factory.open_env())


class Simulator:
    """Stateful, but not a Gymnasium environment."""

    reset = step = print


@pytest.mark.parametrize(
    "wrap",
    [
        lambda env: env,
        lambda env: gymnasium.wrappers.TimeLimit(gymnasium.Wrapper(env), 5),
        lambda env: StubEnv(inner=env),
        lambda env: StubEnv(simulator=env.simulator),
    ],
    ids=["bare", "wrappers", "adapter", "simulator"],
)
def test_shared_instance_is_rejected(wrap):
    shared = StubEnv(simulator=Simulator())
    with pytest.raises(TfdqnError, match="must create a new environment at each call"):
        open_instances(lambda: wrap(shared), 2)
    open_instances(lambda: wrap(StubEnv(simulator=Simulator())), 2)


def test_single_instance_error_names_the_flags_and_closes_the_first():
    open_envs = []

    def create_env():
        if open_envs:
            raise RuntimeError("simulator\nin use")
        open_envs.append(StubEnv(close=open_envs.clear))
        return open_envs[0]

    with pytest.raises(TfdqnError, match=r"Instance 2.*simulator in use.*num_envs=1.*eval_steps=0"):
        open_instances(create_env, 2)
    assert not open_envs
    open_instances(create_env, 1)


def test_dataclass_env_with_array_fields_closes():
    @dataclasses.dataclass
    class DataclassEnv(StubEnv):
        weights: np.ndarray

        def __post_init__(self):
            super().__init__()

    open_instances(lambda: DataclassEnv(np.ones(2)), 2)


@pytest.mark.parametrize(
    ("settings", "keywords", "limit"),
    [
        ({"game": "CartPole-v1"}, {}, 500),
        ({"game": "CartPole-v1", "max_episode_steps": 700}, {}, 700),
        ({"game": "CartPole-v1", "max_episode_steps": 700}, {"max_episode_steps": 900}, 900),
        ({"game": "Loop-v0"}, {}, 27_000),
        ({"custom_factory": StubEnv, "max_episode_steps": 7}, {}, 7),
        ({"custom_factory": StubEnv}, {"max_episode_steps": 8}, 8),
        ({"game": "pong", "max_episode_steps": 7}, {}, 7),
    ],
)
def test_make_gymnasium_env_has_the_time_limit_of_training(settings, keywords, limit):
    assert find_time_limit(make_factory(**settings).make_gymnasium_env(**keywords)) == limit
