"""Atari preprocessing, start conditions and console switches."""

import gymnasium
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.envs.helpers import make_env, play_randomly, resolve_settings
from tfdqn import TfdqnError
from tfdqn.envs.atari_backend import AtariBackend


def make_backend(**settings):
    return AtariBackend(resolve_settings(**settings))


def count_start_frames(backend, seed, start_index=None):
    backend.reset(seed, start_index)
    return backend._ale.getEpisodeFrameNumber()


@pytest.mark.parametrize(("game", "name"), [("pong", "Pong"), ("space_invaders", "SpaceInvaders")])
def test_frames_and_rewards_equal_gymnasium_preprocessing(game, name):
    backend = make_backend(game=game, random_starts=0)
    reference = gymnasium.make(f"ALE/{name}-v5", frameskip=1, repeat_action_probability=0)
    reference = gymnasium.wrappers.AtariPreprocessing(reference, noop_max=0)
    backend.reset(0)
    reference.reset(seed=0)
    for action in np.random.default_rng(0).integers(6, size=200).tolist():
        result, (frame, reward, *_) = backend.step(action), reference.step(action)
        assert_array_equal(result.frame["observation"][0], frame)
        assert result.reward == reward


def test_frame_skip_applies_once_for_an_id_that_has_its_own():
    backend = make_backend(game="ALE/Pong-v5", random_starts=0)
    backend.reset(0)
    backend.step(0)
    assert backend._ale.getEpisodeFrameNumber() == 4


def test_seed_selects_the_noop_count():
    backend = make_backend(random_starts=5)
    assert {count_start_frames(backend, seed) for seed in range(30)} == {1, 2, 3, 4, 5}


def test_consecutive_start_indices_cover_each_noop_count_once():
    backend = make_backend()
    counts = [count_start_frames(backend, 0, index) for index in range(17, 47)]
    assert sorted(counts) == list(range(1, 31))


def test_random_start_actions_take_whole_steps():
    assert count_start_frames(make_backend(random_start_actions=True), 0) == 30 * 4


def test_sticky_actions_repeat_the_previous_action():
    sticky, idle, moving = (make_env(sticky_actions=probability) for probability in (1, 0, 0))
    for _ in range(30):
        sticky.step(2), idle.step(0), moving.step(2)
    assert sticky.compute_checksum() == idle.compute_checksum() != moving.compute_checksum()


def test_action_sets():
    assert make_backend().spec.num_actions == 6
    assert make_backend(full_action_space=True).spec.num_actions == 18
    spec = make_backend(actions=(0, 3, 4)).spec
    assert (spec.action_names, spec.env_actions) == (("NOOP", "RIGHT", "LEFT"), (0, 2, 3))


@pytest.mark.parametrize("switch", [{"mode": 1}, {"difficulty": 1}])
def test_console_switch_changes_the_frames(switch):
    default, switched = make_env(game="space_invaders"), make_env(game="space_invaders", **switch)
    play_randomly(default, 100), play_randomly(switched, 100)
    assert not np.array_equal(default.states["observation"], switched.states["observation"])


@pytest.mark.parametrize(
    "settings",
    [{"env_kwargs": {"mode": 1}}, {"wrappers": ("gymnasium:Wrapper",)}, {"action_mask": "on"}],
)
def test_gymnasium_only_setting_is_rejected(settings):
    with pytest.raises(TfdqnError, match="Atari"):
        make_backend(**settings)
