"""Complete runs with action masks, several entries, factored actions and memory."""

import json

import gymnasium
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tfdqn
from tests.conftest import OPTIONAL_LAYERS, read_csv_rows, train_agent
from tests.envs.helpers import make_env
from tests.inference.test_export import RUNNERS
from tests.training import feature_envs  # noqa: F401
from tests.training.helpers import SignalAtStep
from tfdqn import main
from tfdqn.common.transitions import to_frames
from tfdqn.config.sections import ReplayConfig
from tfdqn.replay.buffer import FrameReplay

# Converges to the true Q on environments with a few states.
TRUE_Q = {
    "train_steps": 3200,
    "replay_start_size": 200,
    "batch_size": 32,
    "hidden_units": (32, 32),
    "layer_norm": False,
    "discount": 0.9,
    "exploration": "epsilon",
    "final_eps": 1,
    "lr": 3e-3,
    "lr_anneal": 15,
    "lr_floor": 0,
    "eval_steps": 0,
}
EVERYTHING = {
    "game": "Everything-v0",
    "num_envs": 4,
    "train_steps": 600,
    "replay_size": 300,
    "replay_start_size": 100,
    "batch_size": 2,
    "update_freq": 16,
    "recurrent_units": 8,
    "sequence_length": 4,
    "burn_in_steps": 2,
    "history_length": 2,
    "conv_layers": ("4x3s2p",),
    "hidden_units": (16, 16),
    "layer_norm": False,
    "eval_steps": 0,
}


def run_episode(policy, env, seed, passes_mask=False):
    observation, info = env.reset(seed=seed)
    policy.reset()
    score, done = 0.0, False
    while not done:
        action = policy(observation, info["action_mask"] if passes_mask else None)
        observation, reward, terminated, truncated, info = env.step(action)
        score, done = score + reward, terminated or truncated
    return score


@pytest.fixture(scope="module")
def combined_run(tmp_path_factory):
    """A run with every feature at once. Its environment raises on an illegal action."""
    return train_agent(tmp_path_factory.mktemp("combined"), EVERYTHING)


def test_masked_agent_reaches_true_q_and_avoids_illegal_actions_without_a_mask(tmp_path):
    result = train_agent(tmp_path, TRUE_Q, game="MaskedChain-v0")
    policy = tfdqn.load(result.run_dir, "latest")
    q = policy.q_values({"observation": np.eye(2), "action_mask": [[1, 1, 1], [1, 1, 0]]})
    # The second state is worth -2 or -1, depending on its mask.
    first_q = np.array([0, -1, -0.5]) + 0.9 * -1.5
    assert_allclose(q, [first_q, [-2, -1, -np.inf]], atol=0.08)
    assert (policy(1), policy(1, [1, 0, 0])) == (1, 0)
    with pytest.raises(tfdqn.TfdqnError, match="no action is legal"):
        policy(1, [0, 0, 0])


def test_policy_trained_without_masks_obeys_one(cartpole_run):
    policy = tfdqn.load(cartpole_run.run_dir)
    assert [policy(np.zeros(4), mask) for mask in ([1, 0], [0, 1])] == [0, 1]


def test_branching_agent_reaches_true_joint_q(tmp_path):
    env_kwargs = {"sizes": [5, 4, 4], "length": 1}
    settings = {"game": "Dials-v0", "env_kwargs": env_kwargs, "hidden_units": (64, 64)}
    policy = tfdqn.load(train_agent(tmp_path, TRUE_Q | settings).run_dir, "latest")
    assert policy.spec.branch_sizes == (5, 4, 4)
    env = policy.make_env()
    env.action_space.seed(0)
    for seed in range(20):
        targets, _ = env.reset(seed=seed)
        assert_array_equal(policy(targets), targets)
        q = policy.q_values(gymnasium.spaces.flatten(env.observation_space, targets)[None])[0]
        action = env.action_space.sample()
        assert q[action + np.array([0, 5, 9])].mean() == pytest.approx(
            env.step(action)[1], abs=0.08
        )


def test_recurrent_agent_reaches_true_q_of_a_hidden_cue(tmp_path):
    memory = {"recurrent_units": 16, "sequence_length": 6, "burn_in_steps": 2, "n_step": 1}
    settings = {"game": "DelayedCue-v0", "env_kwargs": {"delay": 2}, "update_freq": 4} | memory
    settings |= {"history_length": 1}
    policy = tfdqn.load(train_agent(tmp_path, TRUE_Q | settings, batch_size=8).run_dir, "latest")
    for cue in (0, 1):
        memory, q_values = policy.selector.make_initial_state(1), []
        for observation in (cue, 2, 2, 3):
            outputs = policy.selector({"observation": np.eye(4, dtype="f")[[observation]]} | memory)
            memory = {"recurrent_state": outputs["recurrent_state"]}
            q_values.append(outputs["q_values"][0])
        expected = [[0.9**3] * 2, [0.9**2] * 2, [0.9] * 2, np.eye(2)[cue]]
        assert_allclose(q_values, expected, atol=0.08)
    env = policy.make_env()
    assert [run_episode(policy, env, seed) for seed in range(10)] == [1] * 10


def test_agent_combines_an_image_with_a_vector(tmp_path):
    settings = {"game": "ImageAndVector-v0", "env_kwargs": {"size": 24}, "history_length": 1}
    settings |= {"train_steps": 2000, "replay_start_size": 400, "eval_episodes": 100}
    settings |= {"conv_layers": ("8x4s4",), "hidden_units": (64,), "lr": 3e-4}
    assert train_agent(tmp_path, settings).best_score >= 0.9  # Either entry alone gives 0.5.


@pytest.mark.parametrize(
    "options",
    [
        {},
        *(
            pytest.param(options, marks=pytest.mark.thorough)
            for options in [
                {"values": "categorical", "noisy": 0.5, "double_q": True, "munchausen": 0},
                {"values": "implicit", "atoms": 4, "exploration": "boltzmann", "random_shift": 1},
                {"values": "quantile", "atoms": 4, "recurrent_units": 0, "precision": "bfloat16"},
                {"munchausen_network": "target", "split_streams": True, "precision": "bfloat16"},
            ]
        ),
    ],
    ids=str,
)
def test_combined_features_resume_exactly(tmp_path, combined_run, options):
    settings = EVERYTHING | options
    expected = train_agent(tmp_path, settings, tag="unbroken") if options else combined_run
    assert train_agent(tmp_path, settings, callbacks=[SignalAtStep(404)]).steps == 404
    resumed = train_agent(tmp_path, settings)
    assert resumed.weights_sha256 == expected.weights_sha256
    episodes = read_csv_rows(resumed.run_dir, "episodes.csv")
    assert episodes == read_csv_rows(expected.run_dir, "episodes.csv") != []


@pytest.fixture(scope="module")
def combined_trajectories(combined_run, tmp_path_factory):
    """The arrays of the first episode that `play` records."""
    path = tmp_path_factory.mktemp("trajectories") / "steps.npz"
    options = ["--checkpoint=latest", "--episodes=1", f"--trajectories={path}"]
    assert main.run(["play", str(combined_run.run_dir), *options]) == 0
    with np.load(path) as arrays:
        return dict(arrays)


def test_policy_with_combined_features_takes_legal_actions_and_resets(combined_run):
    policy = tfdqn.load(combined_run.run_dir, "latest")
    env = policy.make_env()
    scores = [run_episode(policy, env, seed, passes_mask=True) for seed in (0, 1, 0)]
    assert scores[0] == scores[2] > 0


@pytest.mark.parametrize(
    "model_format",
    [
        "onnx",
        *(pytest.param(f, marks=pytest.mark.thorough) for f in ("litert", "keras", "savedmodel")),
    ],
)
def test_export_with_combined_features_matches_play(
    cli, combined_run, combined_trajectories, model_format
):
    options = ["--checkpoint=latest", f"--format={model_format}", "--output=out/", "--json"]
    paths = cli("export", combined_run.run_dir, *options).json
    state, arrays = np.zeros((1, 8 + 13), np.float32), combined_trajectories
    assert len(arrays["actions"]) >= 3
    for step in range(3):
        inputs = {
            name.replace("observations", "states"): arrays[name][step : step + 1]
            for name in ("observations_camera", "observations_board", "action_mask")
        }
        inputs["states"] = arrays["observations"][step : step + 1].astype(np.float32)
        outputs = RUNNERS[model_format](paths["model"], recurrent_state=state, **inputs)
        # LiteRT returns the lowest float32 in place of -inf.
        actual, expected = np.maximum([outputs["q_values"][0], arrays["q_values"][step]], -1e38)
        assert_allclose(actual, expected, atol=1e-4)
        assert_array_equal(outputs["action"][0], arrays["actions"][step])
        state = np.asarray(outputs["next_recurrent_state"])


class Clock(gymnasium.Env):
    """The rewarded action depends on a difference of seconds in a Unix timestamp."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (1,), np.float64)
    action_space = gymnasium.spaces.Discrete(2)
    NOON = 1.7e9 + 3

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = self.NOON + self.np_random.normal(size=1)
        return self.time, {}

    def step(self, action):
        return self.time, float(action == (self.time[0] > self.NOON)), True, False, {}


def test_exports_keep_float64_precision(tmp_path):
    settings = {"train_steps": 1200, "replay_start_size": 400, "hidden_units": (16,), "lr": 3e-3}
    settings |= dict.fromkeys(OPTIONAL_LAYERS, False)
    result = train_agent(tmp_path, settings, tfdqn.Parts(env=Clock), eval_steps=0)
    times = Clock.NOON + np.array([[-1.0], [1.0]])
    for model_format in ("onnx", "litert"):
        paths = tfdqn.export(result.run_dir, format=model_format, checkpoint="latest")
        center = json.loads(paths.description.read_text())["preprocessing"].get("center")
        inputs = {"centered_states": np.float32(times - center)} if center else {"states": times}
        assert_array_equal(RUNNERS[model_format](paths.model, **inputs)["action"], [0, 1])


def measure_replay_bytes(**settings):
    """Returns the bytes of frames that replay stores for 256 episodes of ImageAndVector."""
    env = make_env(game="ImageAndVector-v0", **settings)
    replay = FrameReplay(ReplayConfig(num_envs=1, replay_size=256, replay_growth=0), env.spec)
    for seed in range(256):
        frame = {name: array[None] for name, array in env.reset(seed).items()}
        replay.begin(np.arange(1), to_frames(frame))
    states = replay.state()["storage"].values()
    return sum(s["lengths"].sum() if "lengths" in s else s["frames"].nbytes for s in states)


def test_vector_beside_an_image_adds_little_to_replay():
    image_bytes = measure_replay_bytes(observation_keys=("camera",))
    assert image_bytes < 256 * 64 * 64 * 3 / 50
    assert image_bytes < measure_replay_bytes() < 1.2 * image_bytes
