"""Rejects resolved settings that contradict each other or the environment."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from tfdqn.common.errors import TfdqnError
from tfdqn.common.specs import EnvSpec
from tfdqn.config.resolution import format_flag
from tfdqn.config.schema import ResolvedConfig
from tfdqn.config.settings import format_value

# Pairs of settings whose first value must not exceed the second.
_ORDERED_SETTINGS = [
    ("replay_start_size", "replay_size"),
    ("batch_size", "replay_size"),
    ("final_eps", "init_eps"),
    ("final_temperature", "init_temperature"),
]
# The values that settings must have in a run without training episodes.
_OFFLINE_SETTINGS = {
    "train_episodes": 0,
    "eval_every_episodes": 0,
    "target_update_episodes": 0,
    "judge": "evaluation",
    "render": False,
}


class ConvLayer(NamedTuple):
    """One item of --conv_layers."""

    filters: int
    size: int
    stride: int
    is_padded: bool


def parse_conv_layers(texts: Sequence[str]) -> list[ConvLayer]:
    """Parses items such as `32x8s4` and `32x3s1p`."""
    layers = []
    for text in texts:
        match = re.fullmatch(r"([1-9]\d*)x([1-9]\d*)s([1-9]\d*)(p?)", text.lower())
        if match is None:
            raise TfdqnError(f"--conv_layers takes layers such as 32x8s4 or 32x3s1p, not {text!r}.")
        layers.append(ConvLayer(int(match[1]), int(match[2]), int(match[3]), bool(match[4])))
    return layers


def validate_config(config: ResolvedConfig, spec: EnvSpec) -> None:
    """Raises TfdqnError if the settings cannot work together."""
    for lower, upper in _ORDERED_SETTINGS:
        if getattr(config, lower) > getattr(config, upper):
            raise TfdqnError(
                f"{format_flag(config, lower)} must not exceed {format_flag(config, upper)}."
            )
    if config.replay_size < 2 * config.num_envs:
        raise TfdqnError(f"--replay_size must be at least twice {format_flag(config, 'num_envs')}.")
    if config.v_min >= config.v_max:
        raise TfdqnError(
            f"{format_flag(config, 'v_min')} must be below {format_flag(config, 'v_max')}."
        )
    needs_evaluation = config.success_threshold is not None and config.judge == "evaluation"
    if needs_evaluation and not config.has_evaluation:
        raise TfdqnError("--success_threshold needs evaluations, but --eval_steps=0 disables them.")
    if config.observation_scale and config.input_scaling != "fixed":
        raise TfdqnError("--observation_scale needs --input_scaling=fixed.")
    for name in ("observation_scale", "reward_penalty"):
        shapes = [entry.shape for entry in spec.inputs.values()]
        if getattr(config, name) and [(len(getattr(config, name)),)] != shapes:
            raise TfdqnError(
                f"{format_flag(config, name)} needs one number per feature of a vector "
                f"observation, but those of {config.game} are shaped {spec.frame_shape}."
            )
    for image in spec.images:
        if config.downsample > min(image.shape[1:]):
            raise TfdqnError(
                f"{format_flag(config, 'downsample')} exceeds the image size {image.shape[1:]}."
            )
    parse_conv_layers(config.conv_layers)
    _validate_dataset_settings(config)


def _validate_dataset_settings(config: ResolvedConfig) -> None:
    if config.offline and not config.dataset:
        raise TfdqnError("--offline needs --dataset=PATH.")
    if config.dataset and not config.dataset_batch_size:
        raise TfdqnError("--dataset without --offline needs a --batch_size of at least 2.")
    for name, required in _OFFLINE_SETTINGS.items():
        if config.offline and getattr(config, name) != required:
            raise TfdqnError(
                f"{format_flag(config, name)} needs training episodes, but --offline has none. "
                f"Pass --{name}={format_value(required)}."
            )
