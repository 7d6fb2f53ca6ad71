"""Action mask sources, and the check of a stored spec."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from tests.envs.helpers import StubEnv, make_env, make_factory, plan_run
from tfdqn import TfdqnError

MASK = np.int8([0, 1, 1])
MASKED_ENVS = {
    "info": lambda: StubEnv(info={"action_mask": MASK}),
    "observation": lambda: StubEnv(
        spaces.Dict(action_mask=spaces.MultiBinary(3), cell=spaces.Discrete(2)),
        observation={"action_mask": MASK, "cell": 0},
    ),
    "method": lambda: StubEnv(action_masks=lambda: MASK),
    "wrapped_method": lambda: gymnasium.Wrapper(StubEnv(action_masks=lambda: MASK)),
    "attribute": lambda: StubEnv(action_masks=MASK),
}


@pytest.mark.parametrize("source", MASKED_ENVS)
def test_mask_is_read_unless_disabled(source):
    env = make_env(custom_factory=MASKED_ENVS[source])
    assert env.step(1).frame["action_mask"].tolist() == [False, True, True]
    unmasked = make_env(custom_factory=MASKED_ENVS[source], action_mask="off")
    assert list(unmasked.step(0).frame) == ["observation"]


def test_mask_is_read_from_a_key_that_observation_keys_excludes():
    env = make_env(custom_factory=MASKED_ENVS["observation"], observation_keys=("cell",))
    assert (env.spec.frame_shape, env.spec.mask_source) == ((2,), "observation")


def test_action_mask_on_requires_a_mask():
    with pytest.raises(TfdqnError, match="--action_mask=on, but CartPole-v1 has no"):
        make_env(game="CartPole-v1", action_mask="on")


@pytest.mark.parametrize("info", [{}, {"action_mask": [0, 0, 0]}])
def test_only_a_final_state_may_have_no_legal_action(info):
    stub = MASKED_ENVS["info"]()
    env = make_env(custom_factory=lambda: stub)
    stub.info = info
    with pytest.raises(TfdqnError, match=r"Invalid action mask after step\(\)"):
        env.step(1)
    stub.terminated = True
    assert env.step(1).frame["action_mask"].all()


def test_mask_that_only_step_returns_is_not_ignored():
    stub = StubEnv()
    env = make_env(custom_factory=lambda: stub)
    stub.info = {"action_mask": MASK}
    with pytest.raises(TfdqnError, match=r"but reset\(\) does not"):
        env.step(0)


@pytest.mark.parametrize(
    "changed", [{"observation_space": spaces.Discrete(3)}, {"action_space": spaces.Discrete(4)}]
)
def test_stored_spec_rejects_other_spaces(changed):
    factory = make_factory(lambda: StubEnv(**changed), plan_run(StubEnv).spec)
    with pytest.raises(TfdqnError, match=r"does not match.*--tag.*--overwrite"), factory.open_env():
        pass
