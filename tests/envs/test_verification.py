"""Detection of a changed environment on resume, by fingerprint and by replay."""

import contextlib
import json

import gymnasium
import numpy as np
import pytest

from tests.conftest import run_python
from tests.envs.helpers import make_factory, plan_run
from tfdqn.envs.vector_env import VectorEnv
from tfdqn.envs.verification import has_env_changed

SOURCE = '''
import dataclasses, functools, random, time, uuid
import gymnasium
import numpy as np

GLOBAL_REWARD = 0.1
NESTED_REWARD = 0.2
STARTED_AT = 0
TABLE = np.zeros(3)

@functools.cache
def get_cached_reward():
    return 0.3

@dataclasses.dataclass(slots=True)
class RewardModel:
    weight: float

    def __call__(self):
        return self.weight + 0.4

def create_env(closure_reward=0.5):
    class Corridor(gymnasium.Env):
        observation_space = gymnasium.spaces.Discrete(4)
        action_space = gymnasium.spaces.Discrete(2)
        class_reward = 0.6

        def __init__(self, argument, model):
            self.argument, self.model, self.session = argument, model, None

        def reset(self, *, seed=None, options=None):
            self.position = self.length = 0
            return 0, {}

        def step(self, action):
            """One move."""
            self.position, self.length = self.position + action, self.length + 1
            reward = 0.7 + GLOBAL_REWARD + closure_reward + self.class_reward + self.argument
            reward += get_cached_reward() + self.model() + sum(NESTED_REWARD for _ in "a")
            reward += TABLE[0] + 0 * STARTED_AT  # NOISE
            is_goal = self.position == 3
            return self.position, reward + 50 * is_goal, is_goal, self.length >= 3, {}

    return Corridor(0.8, RewardModel(0.9))
'''
NOISY_SOURCE = SOURCE.replace("# NOISE", "+ random.random()")
REWARD_EDITS = {
    "code": ("= 0.7 +", "= 0.75 +"),
    "global": ("= 0.1", "= 0.15"),
    "global_in_generator": ("= 0.2", "= 0.25"),
    "cached_function": ("return 0.3", "return 0.35"),
    "callable_object": ("+ 0.4", "+ 0.45"),
    "closure": ("=0.5", "=0.55"),
    "class_attribute": ("= 0.6", "= 0.65"),
    "constructor_argument": ("(0.8", "(0.85"),
    "slot": ("(0.9", "(0.95"),
    "goal_only": ("50 *", "55 *"),
}


def load_factory(source, **namespace):
    """Executes `source` as a new module, as a new process would."""
    namespace["__name__"] = "tests.envs.helpers"
    exec(source, namespace)
    return namespace["create_env"]


def edit_source(source, old, new):
    assert source.count(old) == 1
    return source.replace(old, new)


def record_run(custom_factory):
    """Returns the arguments of `has_env_changed`, after a few random episodes."""
    spec = plan_run(custom_factory).spec
    factory, rng = make_factory(custom_factory, spec), np.random.default_rng(0)
    with contextlib.ExitStack() as exit_stack:
        envs = VectorEnv([exit_stack.enter_context(factory.open_env()) for _ in range(2)], 0)
        envs.reset()
        for step in range(32):  # Only the first episodes reach the goal.
            envs.step_async(rng.integers(2, size=2) * (step % 3 > 0) | (step < 3))
            envs.step_wait()
        return spec, json.loads(json.dumps(factory.fingerprint.state())), envs.state()


def is_change_detected(original_factory, current_factory):
    spec, fingerprint, vector_state = record_run(original_factory)
    return has_env_changed(make_factory(current_factory, spec), fingerprint, vector_state)


def is_edit_detected(source, old, new):
    return is_change_detected(load_factory(source), load_factory(edit_source(source, old, new)))


@pytest.mark.parametrize("source", [SOURCE, NOISY_SOURCE], ids=["deterministic", "noisy"])
@pytest.mark.parametrize("edit", REWARD_EDITS)
def test_edited_reward_is_detected(source, edit):
    assert is_edit_detected(source, *REWARD_EDITS[edit])


@pytest.mark.parametrize(
    "edit",
    [
        ("np.zeros(3)", "np.ones(3)"),
        ("return self.position,", "return 3 - self.position,"),
        ("self.length >= 3", "self.length >= 4"),
        ("return Corridor(", "return type('Corridor', (Corridor,), {'class_reward': 0})("),
    ],
    ids=["data", "observation", "episode_length", "other_class"],
)
def test_other_behavior_change_is_detected(edit):
    assert is_edit_detected(SOURCE, *edit)


@pytest.mark.parametrize(
    "edit",
    [
        ("self.position == 3", "self.position > 2"),
        ("    def step(", "    def render(self):\n            pass\n\n        def step("),
        ("STARTED_AT = 0", "STARTED_AT = 1"),
    ],
    ids=["equivalent_code", "new_method", "irrelevant_constant"],
)
def test_refactoring_is_accepted(edit):
    assert not is_edit_detected(SOURCE, *edit)


@pytest.mark.parametrize(
    "edit", [("One move.", "Moves."), ("TABLE = ", "# A comment.\n\nTABLE = ")]
)
def test_comment_edit_is_accepted_without_a_replay(edit):
    assert not is_edit_detected(NOISY_SOURCE, *edit)


@pytest.mark.parametrize(
    "edit",
    [
        ("# A", "# B"),
        ("STARTED_AT = 0", "STARTED_AT = time.time()"),
        ("model, None", "model, uuid.uuid4().hex"),
        ("(0.8", "(random.choice([0.1, 0.2, 0.3, 0.4])"),
        ("RewardModel(0.9)", "random.choice([lambda: 1, lambda: 2, lambda: 3])"),
    ],
    ids=["reward", "timestamp", "session_id", "random_attribute", "random_function"],
)
def test_unchanged_nondeterministic_env_is_accepted(edit):
    source = NOISY_SOURCE.replace(*edit)
    assert not any(is_change_detected(load_factory(source), load_factory(source)) for _ in range(3))


@pytest.mark.parametrize(
    "counter",
    [
        "Corridor.step_count = getattr(Corridor, 'step_count', 0) + 1",
        "global STEP_COUNT; STEP_COUNT += 1",
        "counts['step'] += 1",
        "self.session = uuid.uuid4().hex",
    ],
    ids=["class_attribute", "global", "closure", "session_id"],
)
def test_unchanged_env_is_not_stepped(counter):
    source = edit_source(SOURCE, '"""One move."""', f"STEPS.append(action); {counter}")
    source = edit_source(source, "model, None", "model, uuid.uuid4().hex")
    source = edit_source(source, "def create_env(", "def create_env(counts={'step': 0}, ")
    factory = load_factory(source, STEPS=(steps := []), STEP_COUNT=0)
    spec, *state = record_run(factory)
    steps.clear()
    for current_factory in (factory, load_factory(source, STEPS=steps, STEP_COUNT=0)):
        assert not has_env_changed(make_factory(current_factory, spec), *state)
    assert not steps


@pytest.mark.parametrize(("edit", "expected"), [("= 0.1", False), ("= 0.15", True)])
def test_env_registered_as_nondeterministic_is_never_replayed(register_env, edit, expected):
    source = edit_source(SOURCE, '"""One move."""', "STEPS.append(action)")
    source = edit_source(source, "STARTED_AT = 0", "STARTED_AT = time.time()")

    def register_source(text):
        gymnasium.registry.pop("Robot-v0", None)
        register_env("Robot-v0", load_factory(text, STEPS=steps), nondeterministic=True)
        return lambda: gymnasium.make("Robot-v0", disable_env_checker=True)

    steps = []
    spec, fingerprint, vector_state = record_run(register_source(source))
    steps.clear()
    factory = make_factory(register_source(edit_source(source, "= 0.1", edit)), spec)
    assert has_env_changed(factory, fingerprint, vector_state) == expected
    with factory.open_env() as first, factory.open_env() as second:
        assert VectorEnv([first, second], 0).resume(vector_state)[1] == [0, 1]
    assert not steps


def test_other_data_frame_is_detected():
    pandas = pytest.importorskip("pandas")
    source = edit_source(SOURCE, "TABLE[0]", "self.session['price'][0]")
    source = edit_source(source, "model, None", "model, DATA")
    first, second = (
        load_factory(source, DATA=pandas.DataFrame({"price": [price], "symbol": ["a"]}))
        for price in (1.0, 2.0)
    )
    assert is_change_detected(first, second) and not is_change_detected(first, first)


def test_checkpoint_without_a_fingerprint_is_accepted():
    spec, _, vector_state = record_run(factory := load_factory(SOURCE))
    assert not has_env_changed(make_factory(factory, spec), {}, vector_state)


def test_fingerprint_does_not_depend_on_the_process():
    source = edit_source(SOURCE, "# NOISE", "+ (action in {'a', 'b', 'c'}) + len(NAMES)")
    script = f"""{source}
NAMES = set("abcdef")
from tfdqn.envs.fingerprint import Fingerprint
print(Fingerprint(create_env()).state())"""
    first, second = (run_python("-c", script, env={"PYTHONHASHSEED": seed}) for seed in "12")
    assert first == second and "'code'" in first.stdout
