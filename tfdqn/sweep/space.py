"""Parses a sweep's flags into environments, seeds, a grid and search ranges."""

import collections
import dataclasses
import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import xxhash

from tfdqn.analysis import published
from tfdqn.checkpointing.run_directory import get_run_directory
from tfdqn.common.errors import TfdqnError
from tfdqn.config import flag_files
from tfdqn.config.command_options import Sweep
from tfdqn.config.redaction import redact_settings
from tfdqn.config.resolution import resolve_config
from tfdqn.config.schema import SETTINGS, STORED_SETTINGS, Config
from tfdqn.config.settings import Scope, Setting, format_value
from tfdqn.config.suggestions import suggest_setting
from tfdqn.envs.factory import canonicalize_request, is_atari_game

type Variant = dict[str, Any]  # One combination of values of the varied settings.

_RESERVED_SETTINGS = ("game", "seed", "preset", "tag", "ckpt_dir", "threads")
_MAX_NAME_LENGTH = 60
_JSON_STRING = r'"(?:[^"\\]|\\.)*"'


class Trial(NamedTuple):
    """One run of a sweep: a variant on one environment with one seed."""

    label: str  # Names the variant in tables; contains no secret and no absolute path.
    settings: dict[str, Any]

    @property
    def config(self) -> Config:
        """The request that trains this run."""
        return Config(**self.settings)

    @property
    def run_directory(self) -> Path:
        """The run's directory under --ckpt_dir."""
        return get_run_directory(self.config)


class Range(NamedTuple):
    """An inclusive interval to sample, uniformly or log-uniformly."""

    low: float
    high: float
    is_log: bool


@dataclasses.dataclass(frozen=True)
class SweepSpace:
    """The trials that a sweep can run. A search has `ranges` and a single, empty variant."""

    base_settings: dict[str, Any]
    env_ids: list[str]
    seeds: list[int]
    variants: list[Variant]
    ranges: dict[str, Range | list[Any]]

    def make_trials(self, variant: Variant, seeds: Sequence[int] = ()) -> list[Trial]:
        """Returns the trials of `variant` for every environment and seed, by default all seeds."""
        description, label = _describe_variant(variant), _describe_variant(redact_settings(variant))
        name, is_redacted = description.replace(" ", "-"), label != description
        if is_redacted or len(name) > _MAX_NAME_LENGTH or not re.fullmatch(r"[\w=.,+-]*", name):
            name = xxhash.xxh3_64_hexdigest(description.encode())[:10]
        if is_redacted and variant in self.variants:
            # Scores are grouped by label, and variants may differ only in redacted values.
            label += f" #{self.variants.index(variant) + 1}"
        trials = []
        for env_id, seed in itertools.product(self.env_ids, seeds or self.seeds):
            tag = "-".join(filter(None, [self.base_settings.get("tag"), name, f"seed{seed}"]))
            settings = flag_files.merge(
                self.base_settings, variant, {"game": env_id, "seed": seed, "tag": tag}
            )
            trials.append(Trial(label or "default", canonicalize_request(Config(**settings)).given))
        return trials

    def count_steps_per_variant(self) -> int:
        """Returns the sum of `train_steps` over the environments and seeds."""
        return sum(
            resolve_config(trial.config, is_atari_game(trial.config.game, None)).train_steps
            for trial in self.make_trials({})
        )

    def make_grid_trials(self) -> list[Trial]:
        """Returns the trials of every variant."""
        return [trial for variant in self.variants for trial in self.make_trials(variant)]


def parse_space(config: Config, options: Sweep) -> SweepSpace:
    """Returns the space that the flags describe, or raises TfdqnError for an invalid value."""
    base_settings = {name: value for name, value in config.given.items() if name in STORED_SETTINGS}
    base_settings |= {
        "threads": config.threads or 1,
        "ckpt_dir": str(get_run_directory(config).parent.resolve()),
    }
    if config.dataset:  # Workers have another working directory.
        base_settings["dataset"] = str(Path(config.dataset).expanduser().absolute())
    axes = {
        setting.name: _parse_choices(setting, text)
        for setting, text in _parse_terms("grid", options.grid)
    }
    if options.presets:
        presets = ["" if name.lower() == "default" else name for name in options.presets]
        axes = {"preset": [Config(preset=name).preset for name in presets], **axes}
    variants = [
        dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())
    ]
    ranges = {
        setting.name: _parse_range(setting, text)
        for setting, text in _parse_terms("search", options.search)
    }
    if ranges and axes:
        raise TfdqnError(
            "--search cannot be combined with --grid or --presets. List choices in --search."
        )
    env_ids = [
        env_id for name in options.games for env_id in published.get_suite_games(name) or [name]
    ]
    if not env_ids:  # A preset may set --game.
        presets = [variant.get("preset", config.preset) for variant in variants]
        env_ids = list({config.replace(preset=preset).game for preset in presets})
    seeds = list(options.seeds or [config.seed])
    space = SweepSpace(base_settings, sorted(env_ids), seeds, variants, ranges)

    trial_counts = collections.Counter(trial.run_directory for trial in space.make_grid_trials())
    for directory, trial_count in trial_counts.items():
        if trial_count > 1:
            raise TfdqnError(
                f"{trial_count} trials have the run directory {directory}. Remove duplicates from "
                "--games, --seeds, --presets and --grid."
            )
    return space


def _describe_variant(variant: Variant) -> str:
    text = " ".join(f"{name}={format_value(value)}" for name, value in variant.items())
    return re.sub(r"^preset=(\S*)", lambda match: match[1] or "default", text)


def _split_outside_strings(text: str, separator: str) -> list[str]:
    """Splits `text` at the regular expression `separator`, except inside JSON strings."""
    parts, start = [], 0
    for match in re.finditer(f"{_JSON_STRING}|({separator})", text):
        if match[1]:
            parts.append(text[start : match.start()])
            start = match.end()
    return [*parts, text[start:]]


def _parse_terms(flag: str, text: str) -> Iterator[tuple[Setting, str]]:
    """Yields the setting and the unparsed values of each NAME=VALUES term of --`flag`."""
    seen_names = set()
    for term in filter(None, _split_outside_strings(text.strip(), r"[\s;]+(?=(?:--)?\w+=)")):
        name, equals, values = term.removeprefix("--").partition("=")
        if not equals:
            raise TfdqnError(f"--{flag} expects NAME=VALUES, got {term!r}.")
        if name in seen_names:
            raise TfdqnError(f"--{flag} lists {name} more than once.")
        if name not in SETTINGS:
            suggestion = suggest_setting(name, SETTINGS)
            raise TfdqnError(f"Unknown setting {name!r} in --{flag}.{suggestion}")
        if name in _RESERVED_SETTINGS or SETTINGS[name].scope is Scope.ONCE:
            raise TfdqnError(f"--{flag} cannot vary {name}. See --games, --seeds and --presets.")
        seen_names.add(name)
        yield SETTINGS[name], values


def _parse_choices(setting: Setting, text: str) -> list[Any]:
    separator = "/" if isinstance(setting.default, tuple | Mapping) else ","
    return [setting.parse(value) for value in _split_outside_strings(text, separator)]


def _parse_range(setting: Setting, text: str) -> Range | list[Any]:
    match = re.fullmatch(r"([^:]+):([^:]+)(:log)?", text)
    if match is None or setting.type not in (int, float):
        return _parse_choices(setting, text)
    low, high, is_log = setting.parse(match[1]), setting.parse(match[2]), bool(match[3])
    if low >= high or (is_log and low <= 0):
        raise TfdqnError(
            f"Invalid range {setting.name}={text}: expected low < high, and low > 0 with :log."
        )
    return Range(low, high, is_log)
