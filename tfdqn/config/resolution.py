"""Resolves a request against the environment's spaces and any stored run."""

from collections.abc import Collection, Mapping
from typing import Any

from tfdqn.common.errors import TfdqnError
from tfdqn.common.specs import EnvSpec
from tfdqn.config.schema import SETTINGS, Config, ResolvedConfig
from tfdqn.config.sections import ReplayConfig
from tfdqn.config.settings import Scope, format_value

_SMALL_IMAGE_SIZE = 36
_SMALL_IMAGE_DEFAULTS = {"conv_layers": ("16x3s1p", "32x3s2p"), "pooling": 0}
# Images keep their network and optimizer, and about their number of frames replayed per step.
_RECURRENT_IMAGE_DEFAULTS = {"batch_size": 8, "update_freq": 64.0}
# With any of these, Atari frames keep their size: the downsampled defaults are not tuned for them.
_FULL_SIZE_SETTINGS = ("conv_layers", "recurrent_units", "dataset")
_MAX_GROWN_CAPACITY = 1_000_000
_GROWTH_INCREMENT = 10_000


def resolve_config(
    request: Config,
    is_atari: bool,
    spec: EnvSpec | None = None,
    inherited: Mapping[str, Any] | None = None,
    has_custom_network: bool = False,
) -> ResolvedConfig:
    """Returns the settings of a new run.

    Args:
        request: Its keywords and preset take precedence over every default.
        is_atari: Whether the environment is an Atari game.
        spec: Selects the defaults by observation kind. Without it, the result only serves to
            construct the environment that provides it.
        inherited: Settings that take precedence over the defaults, such as --init_from's network.
        has_custom_network: Whether `Parts.network` replaces the built-in encoder.
    """
    defaults: dict[str, Any] = {}
    if not is_atari:
        request = _reset_atari_settings(request)
        defaults |= _collect_defaults("gym_default")
    if spec:
        defaults |= _get_observation_defaults(spec)
    explicit = {**(inherited or {}), **request.explicit}
    if is_atari and not (has_custom_network or any(map(explicit.get, _FULL_SIZE_SETTINGS))):
        defaults |= _collect_defaults("atari_default")
    if (is_atari or (spec and spec.images)) and (defaults | explicit).get("downsample", 1) > 1:
        defaults |= _collect_defaults("downsampled_default")
        if explicit.get("values", defaults["values"]) != defaults["values"]:
            del defaults["atoms"]  # A fixed support needs more atoms than quantiles do.
    if explicit.get("recurrent_units"):
        has_images = spec and spec.images
        defaults |= (
            _RECURRENT_IMAGE_DEFAULTS if has_images else _collect_defaults("recurrent_default")
        )
    if "replay_size" in explicit:
        defaults["replay_growth"] = 0.0
    defaults |= _get_interval_defaults(explicit)

    draft = ResolvedConfig(**defaults | explicit)
    replay_start_size = min(draft.replay_start_size, draft.replay_size)
    defaults |= {
        "replay_start_size": replay_start_size,
        "random_steps": min(draft.random_steps, replay_start_size),
        "final_eps": min(draft.final_eps, draft.init_eps),
    }
    if draft.observation_scale:
        defaults["input_scaling"] = "fixed"
    return ResolvedConfig(**defaults | explicit)


def apply_overrides(
    stored: ResolvedConfig, request: Config, is_atari: bool, allowed: Collection[str] = ()
) -> ResolvedConfig:
    """Returns a stored run's settings with the requested changes.

    Raises:
        TfdqnError: The request changes a fixed setting that is not in `allowed`.
    """
    if not is_atari:
        request = _reset_atari_settings(request)
    # Naming the run's own preset again must not undo the flags that overrode it.
    changes = dict(request.given if request.preset == stored.preset else request.explicit)
    if changes.get("precision") == "auto":
        del changes["precision"]
    for name, value in changes.items():
        is_fixed = SETTINGS[name].scope is Scope.FIXED and name not in allowed
        if is_fixed and value != getattr(stored, name):
            raise TfdqnError(
                f"This run was created with {format_flag(stored, name)}, not "
                f"{format_flag(request, name)}. Omit that flag to use the run as it is, start "
                "another run with --tag=NAME, or replace it with --overwrite."
            )
    return stored.replace(**_get_interval_defaults(changes) | changes)


def compute_replay_capacity(config: ReplayConfig, step: int) -> int:
    """Returns the replay capacity in steps, once training has reached `step`."""
    grown = int(config.replay_growth * step) // _GROWTH_INCREMENT * _GROWTH_INCREMENT
    return max(config.replay_size, min(grown, _MAX_GROWN_CAPACITY))


def estimate_replay_capacity(request: Config) -> int:
    """Returns the replay capacity at `train_steps`, assuming image observations."""
    config = resolve_config(request, is_atari=True)
    return compute_replay_capacity(config, config.train_steps)


def format_flag(config: Config, name: str) -> str:
    """Returns a setting as `--name=value`."""
    return f"--{name}={format_value(getattr(config, name))}"


def _collect_defaults(attribute: str) -> dict[str, Any]:
    values = {name: getattr(setting, attribute) for name, setting in SETTINGS.items()}
    return {name: value for name, value in values.items() if value is not None}


def _get_interval_defaults(explicit: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the defaults under which a requested evaluation interval is kept exactly."""
    has_interval = explicit.keys() & {"eval_steps", "eval_every_episodes"}
    return {"max_eval_ratio": 0.0} if has_interval else {}


def _get_observation_defaults(spec: EnvSpec) -> dict[str, Any]:
    if not (images := spec.images):
        grid_defaults = _collect_defaults("grid_default") if spec.is_image else {}
        return _collect_defaults("vector_default") | grid_defaults
    is_small = min(side for image in images for side in image.shape[1:]) < _SMALL_IMAGE_SIZE
    stack_defaults = {"history_length": 1} if _has_frame_stack(spec.observation) else {}
    return (_SMALL_IMAGE_DEFAULTS if is_small else {}) | stack_defaults


def _has_frame_stack(encoding: Mapping[str, Any]) -> bool:
    """Returns whether the environment already stacks the frames of an image."""
    children = [*encoding.get("entries", {}).values(), *encoding.get("parts", ())]
    return len(encoding.get("shape", ())) == 4 or any(map(_has_frame_stack, children))


def _reset_atari_settings(request: Config) -> Config:
    """Disables the Atari-only settings of a preset, and rejects those that the caller gave."""
    disabled = {name: s.gym_default for name, s in SETTINGS.items() if s.is_atari_only}
    for name, value in disabled.items():
        if request.given.get(name, value) != value:
            raise TfdqnError(f"--{name} is for Atari games only, and {request.game} is not one.")
    return request.replace(**disabled)
