"""Custom environments, networks, optimizers, exploration policies and replays."""

import gymnasium
import keras
import numpy as np
import pytest
from gymnasium import spaces

import tfdqn
from tests import tiny_envs
from tests.conftest import CARTPOLE, train_agent
from tests.training.helpers import assert_same_run


def assert_is_array(value, shape, dtype):
    assert type(value) is np.ndarray
    assert (value.shape, value.dtype) == (shape, dtype)


class MaskedCartPole(gymnasium.Wrapper):
    """CartPole with an action mask, which a custom replay must not receive."""

    def __init__(self):
        super().__init__(gymnasium.make("CartPole-v1"))

    def reset(self, **keywords):
        return super().reset(**keywords)[0], {"action_mask": np.ones(2, np.int8)}

    def step(self, action):
        return *super().step(action)[:4], {"action_mask": np.ones(2, np.int8)}


class ListReplay:
    """A replay of whole transitions that uses only the interface of version 0.1."""

    def __init__(self, config, spec):
        assert (spec.frame_shape, spec.dtype, spec.num_actions) == ((4,), "float32", 2)
        self.config, self.rows = config, []
        self.frames = np.zeros((config.num_envs, *spec.state_shape(1)), spec.dtype)

    def begin(self, envs, frames):
        assert_is_array(frames, (len(envs), 4), np.float32)
        self.frames[envs] = frames

    def add(self, step):
        assert_is_array(step.frames, self.frames.shape, np.float32)
        s_t = step.frames.copy()
        for index, frame in step.last_frames.items():
            assert_is_array(frame, (4,), np.float32)
            s_t[index] = frame
        discount_t = self.config.discount * ~step.terminal
        self.rows += np.column_stack([self.frames, step.a_tm1, step.r_t, discount_t, s_t]).tolist()
        self.frames = step.frames.copy()

    def sample(self, updates, step):
        shape = (updates, self.config.batch_size)
        keys = np.random.default_rng(step).integers(len(self.rows), size=shape)
        rows, weights = np.float32(self.rows)[keys], np.ones(shape, np.float32)
        a_tm1, r_t, discount_t = rows[..., 4].astype(np.int32), rows[..., 5], rows[..., 6]
        return tfdqn.Batch(rows[..., :4], a_tm1, r_t, discount_t, rows[..., 7:], weights, keys)

    def update_priorities(self, keys, errors):
        assert_is_array(errors, keys.shape, np.float32)

    def state(self):
        return {"rows": self.rows, "frames": self.frames}

    def restore(self, state):
        self.rows, self.frames = state["rows"], state["frames"]


class PeriodicExploration:
    """A stateful policy that takes a random action at every seventh call."""

    call_count = 0

    def level(self, step):
        return 1 / 7

    def select(self, q, step, rng):
        assert_is_array(q, (CARTPOLE["num_envs"], 2), np.float32)
        self.call_count += 1
        return q.argmax(axis=1) if self.call_count % 7 else rng.integers(2, size=len(q))

    def state(self):
        return {"call_count": self.call_count}

    def restore(self, state):
        self.call_count = state["call_count"]


def make_torso(input_shape):
    layers = [keras.Input(input_shape), keras.layers.Dense(9, "tanh"), keras.layers.Dropout(0.1)]
    return keras.Sequential(layers)


def test_custom_parts_receive_plain_arrays_resume_and_load(tmp_path):
    instances = {}

    def record_instances(name, factory):
        def create(*args):
            instances[name] = factory(*args)
            return instances[name]

        return create

    factories = {
        "env": MaskedCartPole,
        "network": make_torso,
        "optimizer": lambda config: keras.optimizers.AdamW(config.lr),
        "exploration": lambda config: PeriodicExploration(),
        "replay": ListReplay,
    }
    parts = tfdqn.Parts(**{name: record_instances(name, f) for name, f in factories.items()})
    expected = train_agent(tmp_path, parts=parts, tag="uninterrupted")
    assert instances.keys() == factories.keys()
    assert len(instances["replay"].rows) == 4 * instances["exploration"].call_count == 600
    assert instances["optimizer"].iterations.numpy() == expected.updates > 0

    train_agent(tmp_path, parts=parts, train_steps=300)
    with pytest.raises(tfdqn.TfdqnError, match="missing here: network, optimizer, exploration"):
        train_agent(tmp_path, parts=tfdqn.Parts(env=parts.env))
    assert_same_run(train_agent(tmp_path, parts=parts), expected)

    with pytest.raises(tfdqn.TfdqnError, match="missing here: network"):
        tfdqn.load(expected.run_dir)
    policy = tfdqn.load(expected.run_dir, "latest", tfdqn.Parts(network=make_torso))
    assert policy.network.compute_sha256() == expected.weights_sha256


def test_instance_in_place_of_factory_is_rejected():
    for name, instance in [("env", MaskedCartPole()), ("network", make_torso((4,)))]:
        with pytest.raises(tfdqn.TfdqnError, match=rf"Parts\({name}=...\) takes a factory"):
            tfdqn.Parts(**{name: instance})


@pytest.mark.parametrize(
    "space",
    [
        pytest.param(spaces.Box(0, 255, (3, 60, 40), np.uint8), marks=pytest.mark.thorough),
        spaces.Box(0, 1, (7, 7, 2), np.float32),
        spaces.Dict({"a": spaces.Discrete(3), "b": spaces.Tuple([spaces.Box(-1, 1, (2,))])}),
    ],
    ids=["image", "small_image", "dict"],
)
def test_custom_env_with_any_observation_space_trains_and_loads(tmp_path, space):
    settings = {name: value for name, value in CARTPOLE.items() if name != "game"}
    parts = tfdqn.Parts(env=lambda: tiny_envs.RandomObservationEnv(space))
    result = train_agent(tmp_path, settings, parts, discount=0, lr=3e-3, eval_steps=0)
    assert result.run_dir.name == "custom"
    space.seed(0)
    assert tfdqn.load(result.run_dir, "latest")(space.sample()) == 2  # It has the highest reward.
