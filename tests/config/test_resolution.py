"""Defaults by environment, overrides of a stored run, and replay capacity."""

import numpy as np
import pytest
from gymnasium import spaces

from tests.envs.helpers import StubEnv, plan_run, resolve_settings
from tfdqn import Config, Parts, TfdqnError
from tfdqn.config.resolution import apply_overrides, compute_replay_capacity
from tfdqn.config.schema import SETTINGS
from tfdqn.training.planning import plan_new_run


def resolve_for_space(space, **settings):
    return plan_run(lambda: StubEnv(space), **settings).config


@pytest.mark.parametrize(
    ("settings", "step", "capacity"),
    [
        ({}, 1000, 40_000),
        ({}, 1_000_000, 250_000),
        ({"downsample": 1}, 5_000_000, 400_000),
        ({}, 50_000_000, 1_000_000),
        ({"replay_size": 9000}, 2_000_000, 9000),
        ({"preset": "drq"}, 2_000_000, 100_000),
        ({"game": "CartPole-v1"}, 2_000_000, 100_000),
    ],
)
def test_replay_capacity_follows_the_current_step(settings, step, capacity):
    assert compute_replay_capacity(plan_run(**settings).config, step) == capacity


@pytest.mark.parametrize("game", ["pong", "CartPole-v1"])
def test_extended_run_has_the_settings_of_a_long_run(game):
    short, long = (plan_run(game=game, train_steps=steps).config for steps in (1000, 5_000_000))
    assert apply_overrides(short, Config(train_steps=5_000_000), game == "pong") == long


def test_defaults_follow_the_observation_kind():
    table, grid, small_image, image = (
        resolve_for_space(spaces.Box(0, 255, shape, np.uint8))
        for shape in [(200, 5), (7, 7, 3), (24, 24, 3), (64, 64, 3)]
    )
    assert table.hidden_units == SETTINGS["hidden_units"].vector_default
    assert grid.conv_layers == SETTINGS["conv_layers"].grid_default
    assert small_image.conv_layers != image.conv_layers == SETTINGS["conv_layers"].default


def test_stacked_frames_are_not_stacked_again():
    stack = spaces.Box(0, 255, (4, 64, 64, 3), np.uint8)
    for space in (stack, spaces.Dict(camera=stack, speed=spaces.Box(0, 1))):
        assert resolve_for_space(space).history_length == 1
    assert resolve_for_space(stack, history_length=2).history_length == 2


def test_atari_settings_of_a_preset_are_disabled_elsewhere():
    config = resolve_settings(game="CartPole-v1", preset="sticky")
    assert (config.sticky_actions, config.frame_skip, config.batch_size) == (0, 1, 32)


def test_dependent_defaults_follow_explicit_settings():
    config = plan_run(game="CartPole-v1", replay_size=500, init_eps=0).config
    assert (config.replay_start_size, config.final_eps) == (500, 0)


def test_apply_overrides_rejects_only_changes_of_fixed_settings():
    stored = resolve_settings(preset="nature", lr=0.5)
    assert apply_overrides(stored, Config(preset="nature", eval_steps=7), True).lr == 0.5
    with pytest.raises(TfdqnError, match=r"--lr=0.5, not --lr=0.1.*--tag.*--overwrite"):
        apply_overrides(stored, Config(lr=0.1), True)


@pytest.mark.parametrize(
    ("settings", "is_downsampled"),
    [
        ({}, True),
        ({"downsample": 1}, False),
        ({"conv_layers": ("32x8s4",)}, False),
        ({"conv_layers": ("32x4s2",), "downsample": 2}, True),
        ({"recurrent_units": 8}, False),
        ({"offline": True, "dataset": "data.npz"}, False),
        ({"dataset": "data.npz"}, False),
        ({"preset": "quick"}, False),
    ],
)
def test_atari_optimizer_defaults_follow_downsampling(settings, is_downsampled):
    config = resolve_settings(game="pong", **settings)
    expected = (2, "preconditioned_rmsprop", True) if is_downsampled else (1, "rmsprop", False)
    assert (config.downsample, config.optimizer, config.lagged_acting) == expected


@pytest.mark.parametrize(("settings", "delay_steps"), [({}, 0), ({"downsample": 1}, 125_000)])
def test_atari_shifts_are_delayed_only_for_full_size_frames(settings, delay_steps):
    assert resolve_settings(game="pong", **settings).shift_delay_steps == delay_steps


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, ("quantile", 16)),
        ({"values": "quantile"}, ("quantile", 16)),
        ({"values": "categorical"}, ("categorical", 51)),
        ({"values": "implicit"}, ("implicit", 51)),
        ({"values": "categorical", "atoms": 16}, ("categorical", 16)),
        ({"downsample": 1}, ("scalar", 51)),
    ],
)
def test_atari_atom_count_follows_the_distribution(settings, expected):
    config = resolve_settings(game="pong", **settings)
    assert (config.values, config.atoms) == expected


def test_custom_atari_network_gets_full_size_frames():
    metadata, _ = plan_new_run(Config(game="pong"), Parts(network=lambda input_shape: None))
    assert (metadata.config.downsample, metadata.config.optimizer) == (1, "rmsprop")


def test_downsample_does_not_change_the_defaults_of_vectors():
    assert plan_run(game="CartPole-v1", downsample=2).config.optimizer == "rmsprop"
