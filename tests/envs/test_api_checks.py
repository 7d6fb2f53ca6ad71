"""Errors for violations of the Gymnasium API."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from tests.envs.helpers import StubEnv, make_env, plan_run
from tfdqn import TfdqnError
from tfdqn.common.errors import is_raised_by_user_code

VECTOR = np.zeros(3, np.float32)


@pytest.fixture(params=["bare", "registered"])
def make_faulty_env(request, register_env):
    """Builds an `Env` whose class has these members, with or without `gymnasium.make`."""

    def make(**members):
        env_type = type("FaultyEnv", (StubEnv,), members)

        def create_env(render_mode="rgb_array"):
            return env_type(spaces.Box(-1, 1, (3,)), render_mode=render_mode)

        if request.param == "bare":
            return make_env(custom_factory=create_env, game="Faulty-v0")
        register_env("Faulty-v0", create_env, max_episode_steps=9)
        return make_env(game="Faulty-v0")

    return make


def make_method(result):
    return lambda self, *args, **keywords: result


def check_error(message, function, *args, **keywords):
    with pytest.raises(TfdqnError, match=message) as error:
        function(*args, **keywords)
    assert "\n" not in str(error.value)


@pytest.mark.parametrize(
    ("result", "message"),
    [
        (
            (VECTOR, 1.0, True, {}),
            r"5 values \(observation, reward, terminated, truncated, info.*4",
        ),
        (None, "5 values.*None"),
        ((VECTOR, None, False, False, {}), "number as reward, got None"),
        ((VECTOR, "1", False, False, {}), "number as reward, got '1'"),
        ((VECTOR, np.nan, False, False, {}), "finite number as reward, got nan"),
        ((VECTOR, np.ones(2), False, False, {}), r"reward, got an array shaped \(2,\)"),
        ((VECTOR, (1, [2, 3]), False, False, {}), r"reward, got \(1, \[2, 3\]\)"),
        ((VECTOR, 1.0, {"a": True}, False, {}), "bool as terminated, got {'a': True}"),
        ((VECTOR, 1.0, False, np.zeros(2), {}), "bool as truncated, got an array"),
        ((VECTOR, 1.0, False, False, np.eye(9)), "dict as info.*got an array"),
        ((np.zeros(4), 1.0, False, False, {}), r"expected 3 values, got shape \(4,\)"),
        ((VECTOR + np.inf, 1.0, False, False, {}), "expected finite"),
        ((None, 1.0, True, False, {}), "expected an array of numbers, got None"),
    ],
)
def test_invalid_step_result(make_faulty_env, result, message):
    env = make_faulty_env(step=make_method(result))
    check_error(rf"step\(\) of Faulty-v0 .*{message}", env.step, 0)


@pytest.mark.parametrize(
    ("reset", "message"),
    [
        (make_method(VECTOR), r"2 values \(observation, info\), got an array shaped \(3,\)"),
        (make_method(None), "2 values.*got None"),
        (make_method((VECTOR, 0.0)), "dict as info.*got 0.0"),
        (make_method(({"x": np.eye(2)}, {})), "expected an array of numbers"),
        (make_method(([1, [2, 3]], {})), "outside its observation_space"),
        (lambda self: (VECTOR, {}), r"seed=None, options=None\), but has reset\(\)"),
    ],
)
def test_invalid_reset(make_faulty_env, reset, message):
    check_error(message, make_faulty_env, reset=reset)


def test_reset_without_options_is_explained_under_gymnasium_wrappers():
    env_type = type("NoOptionsEnv", (StubEnv,), {"reset": lambda self, seed=None: (0, {})})
    check_error("accept seed and options", plan_run, lambda: gymnasium.Wrapper(env_type()))


def test_missing_step_is_named(make_faulty_env):
    check_error(r"must implement step\(\)", make_faulty_env(step=gymnasium.Env.step).step, 0)


@pytest.mark.parametrize(
    ("factory", "message"),
    [
        (lambda: None, "attribute observation_space, but NoneType has none"),
        (lambda: StubEnv(action_space=3), "action_space .* must be a gymnasium.spaces.Space"),
        (lambda: StubEnv((3,), observation=0), "observation_space .* got builtins.tuple"),
        (lambda: StubEnv(observation=2), r"reset\(\).*integer from 0 to 1, got 2"),
        (
            lambda: StubEnv(spaces.Dict(a=spaces.Discrete(2)), observation={}),
            "expected the key 'a'",
        ),
        (
            lambda: StubEnv(spaces.Box(0, 255, (8, 8), np.uint8), observation=np.full((8, 8), 0.5)),
            "expected uint8 values, got float64",
        ),
    ],
)
def test_invalid_env_is_rejected_during_planning(factory, message):
    check_error(message, plan_run, factory)


def test_single_element_arrays_are_accepted_as_scalars(make_faulty_env):
    result = (VECTOR, np.array([1.5]), np.array([True]), np.False_, None)
    step = make_faulty_env(step=make_method(result)).step(0)
    assert (step.reward, step.terminated, step.truncated, step.info) == (1.5, True, False, {})


@pytest.mark.parametrize(
    ("render", "message"),
    [
        (make_method(None), r"render\(\) must return an array.*got None"),
        (make_method("ansi"), "got 'ansi'"),
        (make_method(np.zeros((3, 8, 8))), r"got an array shaped \(3, 8, 8\)"),
        (gymnasium.Env.render, r"must implement render\(\)"),
    ],
)
def test_invalid_render_result(make_faulty_env, render, message):
    check_error(message, make_faulty_env(render=render).render)


@pytest.mark.parametrize(
    "frame",
    [
        np.full((4, 6, 3), 0.2),
        np.full((4, 6, 3), 51.0),
        np.full((4, 6), 51),
        np.full((4, 6, 4), 51, np.uint8),
    ],
)
def test_render_converts_to_uint8_rgb(make_faulty_env, frame):
    rgb_frame = make_faulty_env(render=make_method(frame)).render()
    assert (rgb_frame.shape, rgb_frame.dtype, set(rgb_frame.flat)) == ((4, 6, 3), np.uint8, {51})


@pytest.mark.parametrize("error", [ConnectionResetError(104, "reset"), ValueError("cannot unpack")])
def test_exception_from_the_env_is_attributed_to_it(make_faulty_env, error):
    def step(self, action):
        raise type(error)(*error.args)

    with pytest.raises(type(error)) as raised:
        make_faulty_env(step=step).step(0)
    assert raised.value.__notes__ == ["Raised by step() of the environment Faulty-v0."]
    assert is_raised_by_user_code(raised.value.with_traceback(raised.tb.tb_next))
