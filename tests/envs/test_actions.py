"""Action spaces, action names and mask formats."""

import enum
import shlex

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from tests.envs.helpers import StubEnv, make_env
from tfdqn import TfdqnError
from tfdqn.config import flag_files
from tfdqn.config.schema import SETTINGS


def make_stub_env(action_space, mask=None, **settings):
    """Returns an `Env` and the `StubEnv` inside it."""
    stub = StubEnv(action_space=action_space, info={"action_mask": mask})
    return make_env(custom_factory=lambda: stub, **settings), stub


def test_discrete_space_with_an_offset_and_a_subset():
    env, stub = make_stub_env(spaces.Discrete(4, start=-2), [0, 1, 1, 1], actions=(1, -2))
    env.step(0)
    assert (stub.received_actions, env.states["action_mask"].tolist()) == ([1], [True, False])


@pytest.mark.parametrize(
    ("space", "action_count"),
    [
        (spaces.MultiDiscrete([3, 2], start=[-1, 5]), 6),
        (spaces.MultiDiscrete([[2, 2], [3, 2]]), 24),
        (spaces.MultiBinary(3), 8),
    ],
)
def test_small_factored_space_enumerates_every_joint_action(space, action_count):
    env, stub = make_stub_env(space)
    for action in range(env.spec.num_actions):
        env.step(action)
    assert all(map(space.contains, stub.received_actions))
    assert len({action.tobytes() for action in stub.received_actions}) == action_count
    assert (env.spec.num_actions, env.spec.branch_sizes) == (action_count, ())


@pytest.mark.parametrize(
    ("space", "branch_sizes", "outputs", "expected"),
    [
        (spaces.MultiDiscrete([7, 5, 3], start=[0, -2, 1]), (7, 5, 3), [6, 7, 13], [6, -2, 2]),
        (spaces.MultiBinary(7), (2,) * 7, [1, 2, 4, 6, 8, 10, 13], [1, 0, 0, 0, 0, 0, 1]),
    ],
)
def test_large_factored_space_gets_branches(space, branch_sizes, outputs, expected):
    env, stub = make_stub_env(space)
    env.step(outputs)
    (action,) = stub.received_actions
    assert (env.spec.branch_sizes, action.tolist()) == (branch_sizes, expected)
    assert space.contains(action)


@pytest.mark.parametrize(
    "mask", [[1, 0, 1], (True, False, True), np.int8([1, 0, 1]), np.float32([[1, 0, 1]])]
)
def test_discrete_mask_formats(mask):
    env, _ = make_stub_env(spaces.Discrete(3), mask)
    assert env.states["action_mask"].tolist() == [True, False, True]


@pytest.mark.parametrize("mask", [[1, 0, 1, 0, 1], (np.int8([1, 0, 1]), np.int8([0, 1]))])
def test_joint_action_is_legal_if_all_its_components_are(mask):
    env, _ = make_stub_env(spaces.MultiDiscrete([3, 2]), mask)
    legal_indices = np.flatnonzero(env.states["action_mask"])
    assert [env.spec.env_actions[index] for index in legal_indices] == [[0, 1], [2, 1]]


@pytest.mark.parametrize(
    ("space", "mask", "message"),
    [
        (spaces.Discrete(3), [0, 0, 0], "no action is legal"),
        (spaces.MultiDiscrete([3, 2]), [1, 1, 1, 0, 0], "no action is legal"),
        (spaces.MultiDiscrete([9, 9]), [0] * 9 + [1] * 9, "no action is legal"),
        (spaces.Discrete(3), [1, 1], "expected 3 values of 0 or 1"),
        (spaces.Discrete(3), [0, 1, 2], "expected 3 values of 0 or 1"),
        (spaces.Discrete(3), [0, -np.inf, 0], "expected 3 values of 0 or 1"),
    ],
)
def test_invalid_mask_is_rejected(space, mask, message):
    with pytest.raises(TfdqnError, match=f"after reset.*{message}.*--action_mask=off"):
        make_stub_env(space, mask)


@pytest.mark.parametrize(
    ("attributes", "names"),
    [
        ({}, "012"),
        ({"get_action_meanings": lambda: ["a", "b", "c"]}, "abc"),
        ({"get_action_meanings": lambda: {2: "c", 1: "b", 0: "a"}}, "abc"),
        ({"actions": enum.IntEnum("Actions", "a b c", start=0)}, "abc"),
        ({"actions": enum.Enum("Actions", "a b c", start=1)}, "012"),
    ],
)
def test_action_names(attributes, names):
    assert make_env(custom_factory=lambda: StubEnv(**attributes)).spec.action_names == tuple(names)


def test_action_names_are_dropped_if_a_wrapper_renumbers_the_actions():
    stub = StubEnv(get_action_meanings=lambda: ["a", "b", "c"])
    wrapper = gymnasium.wrappers.TransformAction(stub, lambda index: index + 1, spaces.Discrete(2))
    assert make_env(custom_factory=lambda: wrapper).spec.action_names == ("0", "1")


@pytest.mark.parametrize("shape", [(), (1,), (2, 3)])
def test_flag_suggested_for_continuous_actions_works(shape):
    space = spaces.Box(-2, 2, shape)
    with pytest.raises(TfdqnError, match="needs discrete actions") as error:
        make_stub_env(space)
    args = shlex.split(str(error.value).partition(" add ")[2].removesuffix("."))
    env, stub = make_stub_env(space, **flag_files.parse_args(args, SETTINGS)[0])
    env.step(list(range(0, env.spec.num_actions, 5)) if env.spec.branch_sizes else 0)
    assert space.contains(stub.received_actions[0])
