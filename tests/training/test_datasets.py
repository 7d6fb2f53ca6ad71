"""Loading --dataset into replay, without TensorFlow."""

import io
import json
import shutil
import tracemalloc

import gymnasium
import numpy as np
import pytest
from minari.data_collector import EpisodeBuffer
from minari.dataset.minari_storage import MinariStorage
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from tests.training.dataset_helpers import (
    gather_all,
    load_replay,
    open_run,
    record_dataset,
    run_episodes,
)
from tfdqn import TfdqnError
from tfdqn.common.transitions import to_arrays
from tfdqn.training import dataset_interface

CARTPOLE = {"game": "CartPole-v1", "max_episode_steps": 20}
ONE_STEP = {"n_step": 1, "priority_exponent": 0, "discount": 0.5}
OLD_COLUMNS = ("observations", "q_values", "actions", "rewards", "episodes", "ended")


@pytest.fixture(scope="module")
def cartpole_arrays(tmp_path_factory):
    path = tmp_path_factory.mktemp("dataset") / "steps.npz"
    record_dataset(path, 8, **CARTPOLE)
    with np.load(path) as arrays:
        return dict(arrays)


@pytest.fixture(scope="module")
def minari_source(tmp_path_factory):
    path = tmp_path_factory.mktemp("minari") / "steps-v0"
    record_dataset(path, 2, **CARTPOLE)
    return path


@pytest.fixture
def minari_path(minari_source, tmp_path):
    return shutil.copytree(minari_source, tmp_path / "steps-v0")


def update_metadata(path, **changes):
    """Changes keys of a Minari dataset's metadata, and removes those set to None."""
    path = path / "data" / "metadata.json"
    metadata = json.loads(path.read_text()) | changes
    path.write_text(json.dumps({k: value for k, value in metadata.items() if value is not None}))


def assert_load_error(path, message, **settings):
    with pytest.raises(TfdqnError, match=message) as raised:
        load_replay(path, **CARTPOLE | settings)
    assert str(path) in str(raised.value) and "\n" not in str(raised.value)


def replace_item(array, index, value):
    array = array.astype(np.result_type(array, value))
    array[index] = value
    return array


@pytest.mark.parametrize("name", ["steps.npz", "steps-v0"])
@pytest.mark.parametrize(
    ("env_settings", "run_settings"),
    [
        (CARTPOLE, {"history_length": 3, "history_fill": "zeros", "reward_penalty": (1, 0, 2, 0)}),
        ({"game": "Taxi-v4", "max_episode_steps": 9}, {"clip_rewards": True}),
        ({"game": "Everything-v0", "history_length": 3}, {"history_length": 2}),
        ({"game": "Dials-v0", "env_kwargs": {"sizes": [2, 3], "length": 3}}, {}),
        ({"game": "breakout", "max_episode_steps": 50, "actions": (1, 3, 4)}, {}),
    ],
    ids=["stacking", "mask", "entries-and-branches", "joint-actions", "lives"],
)
def test_transitions_equal_those_of_the_environment(
    tmp_path, monkeypatch, name, env_settings, run_settings
):
    monkeypatch.setattr(
        dataset_interface, "_BLOCK_BYTES", 60_000 if "actions" in env_settings else 70
    )
    episode_count = 2 if "actions" in env_settings else 5
    record_dataset(tmp_path / name, episode_count, **env_settings)
    settings = env_settings | run_settings | ONE_STEP
    with open_run(**settings) as (_, env):
        states, actions, results, next_states = zip(*run_episodes(env, episode_count), strict=True)
    batch = gather_all(load_replay(tmp_path / name, **settings))

    continues = np.array([not result.terminal for result in results])
    assert_array_equal(batch.a_tm1, actions)
    assert_allclose(batch.r_t, [result.train_reward for result in results], rtol=1e-6)
    assert_array_equal(batch.discount_t, 0.5 * continues)
    for entry in states[0]:
        assert_array_equal(to_arrays(batch.s_tm1)[entry], [state[entry] for state in states])
        expected = np.array([state[entry] for state in next_states])
        assert_array_equal(to_arrays(batch.s_t)[entry][continues], expected[continues])
    assert any(result.life_lost for result in results) == env.spec.is_atari


def test_n_step_returns_end_with_their_episode(tmp_path):
    record_dataset(tmp_path / "steps.npz", 2, game="Loop-v0", max_episode_steps=4)
    batch = gather_all(load_replay(tmp_path / "steps.npz", game="Loop-v0", n_step=3, discount=0.5))
    assert batch.r_t.tolist() == [-1.25, 1.75, 1.5, 1] * 2
    assert batch.discount_t.tolist() == [0.125, 0.125, 0.25, 0.5] * 2


def test_sequences_mark_episode_starts_and_skip_final_frames(tmp_path):
    record_dataset(tmp_path / "steps.npz", 2, game="Loop-v0", max_episode_steps=2)
    settings = {"recurrent_units": 4, "sequence_length": 4, "burn_in_steps": 0, "n_step": 1}
    batch = gather_all(load_replay(tmp_path / "steps.npz", game="Loop-v0", **settings))
    assert batch.states["is_first"][-1].tolist() == [False, False, True, False, False]
    assert batch.weights[-1].tolist() == [1, 0, 1, 1]
    previous_actions = batch.states["recurrent_state"][-1, 1:, 4:]
    expected = np.eye(previous_actions.shape[1])[batch.a_tm1[-1]] * batch.weights[-1, :, None]
    assert previous_actions.tolist() == expected.tolist()


def test_loading_images_takes_less_memory_than_one_episode(tmp_path):
    flags = np.arange(1500) == 1499
    states = np.broadcast_to(np.uint8(0), (1500, 4, 84, 84))
    np.savez_compressed(
        tmp_path / "steps.npz",
        **{"observations": states, "final_observations": states[:1], "actions": 0 * flags},
        **{"rewards": 1.0 * flags, "terminated": flags, "truncated": flags},
    )
    tracemalloc.start()
    load_replay(tmp_path / "steps.npz", game="pong")
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < states.size / 2


def test_old_npz_keeps_terminations_and_drops_each_truncated_step(tmp_path, cartpole_arrays):
    np.savez(tmp_path / "new.npz", **cartpole_arrays)
    np.savez(tmp_path / "old.npz", **{name: cartpole_arrays[name] for name in OLD_COLUMNS})
    new, old = (gather_all(load_replay(tmp_path / f"{x}.npz", **CARTPOLE)) for x in ("new", "old"))
    episodes = cartpole_arrays["episodes"]
    is_kept = ~(cartpole_arrays["ended"] & (np.bincount(episodes)[episodes] == 20))
    assert not is_kept.all() and not old.discount_t.all()
    for field in ("s_tm1", "a_tm1", "discount_t", "s_t"):
        assert_array_equal(getattr(old, field), getattr(new, field)[is_kept])


def test_old_npz_with_another_time_limit_is_rejected(tmp_path, cartpole_arrays):
    np.savez(tmp_path / "old.npz", **{name: cartpole_arrays[name] for name in OLD_COLUMNS})
    assert_load_error(tmp_path / "old.npz", "20 steps terminated or reached", max_episode_steps=0)


def test_old_npz_episode_that_stalled_is_truncated(tmp_path, cartpole_arrays):
    arrays = {name: cartpole_arrays[name] for name in OLD_COLUMNS}
    np.savez(tmp_path / "old.npz", **arrays | {"rewards": 0 * arrays["rewards"]})
    assert gather_all(load_replay(tmp_path / "old.npz", **CARTPOLE, stall_steps=5)).discount_t.all()


@pytest.mark.parametrize(
    ("name", "modify", "message"),
    [
        (
            "observations",
            lambda x: replace_item(x, 30, np.nan),
            "episode 1: its observations .* NaN",
        ),
        ("final_observations", lambda x: x.astype(float) + 1e300, "NaN or infinity"),
        ("rewards", lambda x: replace_item(x, 0, np.inf), "rewards contain NaN or infinity"),
        ("rewards", lambda x: x[:0], "no steps"),
        ("rewards", lambda x: x.astype(str), "must hold numbers"),
        ("episodes", lambda x: x.astype(object), "pickled objects"),
        ("actions", lambda x: replace_item(x, 0, -1), "action -1 is out of range"),
        ("actions", lambda x: replace_item(x, 0, 0.5), "action 0.5 is out of range"),
        ("actions", lambda x: x[1:], "actions must have shape"),
        ("terminated", lambda x: replace_item(x, 0, np.nan), "only true and false"),
        ("observations", lambda x: x[:, :3], r"shaped \(3,\), but the run needs .* \(4,\)"),
        ("observations", np.asfortranarray, "Fortran order"),
        ("final_observations", lambda x: x[1:], "7 rows, not 8"),
        ("q_values", lambda x: np.tile(x, 2), "4 actions, but the run has 2"),
        ("env_actions", lambda x: x[::-1], r"actions are \[1, 0\]"),
        ("final_observations", None, "no `final_observations` array"),
    ],
)
def test_invalid_npz_array_is_rejected(tmp_path, cartpole_arrays, name, modify, message):
    arrays = dict(cartpole_arrays)
    array = arrays.pop(name)
    np.savez(tmp_path / "steps.npz", **arrays, **{name: modify(array)} if modify else {})
    assert_load_error(tmp_path / "steps.npz", message)


def test_larger_observation_is_not_taken_for_a_frame_stack(tmp_path):
    record_dataset(tmp_path / "steps.npz", **CARTPOLE)
    assert_load_error(tmp_path / "steps.npz", r"shaped \(4,\)", game="CartPoleNoVelocity-v0")


def test_action_that_the_mask_excludes_is_rejected(tmp_path):
    record_dataset(tmp_path / "steps.npz", game="MaskedChain-v0")
    with np.load(tmp_path / "steps.npz") as arrays:
        np.savez(tmp_path / "illegal.npz", **{**arrays, "actions": np.full(8, 2)})
    assert_load_error(tmp_path / "illegal.npz", "mask excludes", game="MaskedChain-v0")


def test_missing_truncated_and_corrupt_files_are_rejected(tmp_path, cartpole_arrays):
    path = tmp_path / "steps.npz"
    assert_load_error(path, "does not exist")
    assert_load_error(tmp_path, "metadata.json")
    np.savez(path, **cartpole_arrays)
    content = path.read_bytes()
    path.write_bytes(content[:-100])
    assert_load_error(path, "truncated")
    path.write_bytes(content.replace(cartpole_arrays["observations"][3].tobytes(), bytes(16)))
    assert_load_error(path, "CRC")


def test_digest_depends_on_content_but_not_on_format(tmp_path, minari_path):
    record_dataset(tmp_path / "same.npz", 2, **CARTPOLE)
    record_dataset(tmp_path / "other.npz", 2, seed=1, **CARTPOLE)
    paths = (minari_path, tmp_path / "same.npz", tmp_path / "other.npz")
    original, same, other = (load_replay(path, **CARTPOLE).digest for path in paths)
    assert original == same != other


@pytest.mark.parametrize("data_format", ["hdf5", "arrow", "parquet"])
def test_minari_jpeg_screens_load_in_every_storage_format(tmp_path, data_format):
    screens = np.uint8([10, 100, 200])[:, None, None, None] * np.ones((210, 160, 3), np.uint8)
    space = gymnasium.spaces.Box(0, 255, screens.shape[1:], np.uint8)
    storage = MinariStorage.new(
        tmp_path / "data", space, gymnasium.spaces.Discrete(6), None, data_format
    )
    steps = {"actions": [5, 2], "rewards": [3.0, 0.0], "infos": {"lives": [2, 1, 1]}}
    flags = {"terminations": [False, False], "truncations": [False, True]}
    storage.update_episodes([EpisodeBuffer(observations=screens, **steps, **flags)])
    batch = gather_all(load_replay(tmp_path, game="pong", **ONE_STEP))
    assert_allclose(batch.s_t[1, :, 0, 0], [10, 10, 100, 200], atol=1)
    assert (batch.a_tm1.tolist(), batch.r_t.tolist()) == ([5, 2], [1, 0])
    assert batch.discount_t.tolist() == [0, 0.5]


def test_minari_images_in_another_format_than_jpeg_are_not_decoded(tmp_path):
    space, png = gymnasium.spaces.Box(0, 255, (84, 84), np.uint8), io.BytesIO()
    Image.new("L", space.shape).save(png, "PNG")
    storage = MinariStorage.new(
        tmp_path / "data", space, gymnasium.spaces.Discrete(6), jpeg_encoding=False
    )
    observations = [np.frombuffer(png.getvalue(), np.uint8)] * 2
    storage.update_episodes(
        [EpisodeBuffer(None, None, None, observations, [0], [0.0], [True], [False])]
    )
    update_metadata(tmp_path, jpeg_encoding=True)
    assert_load_error(tmp_path, "cannot identify image", game="pong")


def test_minari_entry_point_is_never_imported(minari_path, tmp_path, monkeypatch):
    (tmp_path / "dataset_module.py").write_text("raise SystemExit('imported')")
    monkeypatch.syspath_prepend(tmp_path)
    env_spec = gymnasium.envs.registration.EnvSpec("Other-v0", "dataset_module:Env")
    update_metadata(minari_path, env_spec=env_spec.to_json())
    assert load_replay(minari_path, **CARTPOLE).digest
    update_metadata(minari_path, action_space=None)
    assert_load_error(minari_path, "has no action_space")


def test_minari_spaces_must_match(minari_path):
    assert_load_error(minari_path, r"observation space Box\(4,\)", game="MountainCar-v0")
    assert_load_error(minari_path, "action 0 is not one of the run's", actions=(1,))
    update_metadata(minari_path, action_space='{"type": "Discrete", "n": 3, "start": 0}')
    assert_load_error(minari_path, r"action space Discrete\(3\)")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"total_steps": 3}, "total_steps"),
        ({"total_steps": 300}, "total_steps"),
        ({"total_steps": 10**13}, "GB of memory"),
        ({"total_episodes": 3}, "corrupt"),
    ],
)
def test_minari_totals_must_match_the_episodes(minari_path, changes, message):
    update_metadata(minari_path, **changes)
    assert_load_error(minari_path, message)


def test_truncated_minari_data_file_is_rejected(minari_path):
    path = minari_path / "data" / "main_data.hdf5"
    path.write_bytes(path.read_bytes()[:-100])
    assert_load_error(minari_path, "truncated")
