"""Reads settings from command lines, flag files and presets, and writes flag files."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from absl import flags

from tfdqn.common.errors import TfdqnError, format_suggestion
from tfdqn.common.paths import PRESET_DIR
from tfdqn.config import flag_syntax, formats
from tfdqn.config.settings import Setting, format_value
from tfdqn.config.suggestions import suggest_setting

# An interval in steps disables the same interval in episodes from an earlier layer.
_EPISODE_EQUIVALENTS = {
    "train_steps": "train_episodes",
    "eval_steps": "eval_every_episodes",
    "target_update_steps": "target_update_episodes",
}
# absl's own --flagfile reader rejects byte order marks and inline comments, so the flag is renamed.
_INCLUDE_FLAG = "_flagfile"
_SETTINGS_WITH_ASSIGNMENTS = ("grid", "search", "wrappers")
_FORMAT_HEADER = "# tfdqn run format "


def merge(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Merges layers of settings. Later layers take precedence."""
    merged: dict[str, Any] = {}
    for layer in layers:
        for steps, episodes in _EPISODE_EQUIVALENTS.items():
            if steps in layer and episodes in merged:
                merged[episodes] = 0
        merged.update(layer)
    return merged


def parse_args(
    args: Sequence[str], settings: Mapping[str, Setting], include_stack: tuple[Path, ...] = ()
) -> tuple[dict[str, Any], list[str]]:
    """Returns the settings that `args` specify, and the positional arguments.

    Flags take precedence over `--flagfile`, in any order. `include_stack` lists the flag files
    being read, outermost first. absl's global FLAGS is not used.
    """
    flag_values = flags.FlagValues()
    flags.DEFINE_multi_string(_INCLUDE_FLAG, [], "-", flag_values=flag_values, module_name=__name__)
    for setting in settings.values():
        setting.define_flag(flag_values)
    args = [re.sub(r"^(--?)([A-Za-z][\w-]*)", _normalize_flag, arg) for arg in args]
    try:
        positional = flag_values(["tfdqn", *args])[1:]
    except flags.UnrecognizedFlagError as error:
        hint = suggest_setting(error.flagname, [*settings, "flagfile"], "--") or " See --help."
        raise TfdqnError(f"Unknown flag --{error.flagname}.{hint}") from None
    except (flags.Error, ValueError) as error:
        raise TfdqnError(f"{str(error).replace(_INCLUDE_FLAG, 'flagfile')}. See --help.") from None
    given = {name: flag_values[name].value for name in settings if flag_values[name].present}
    directory = include_stack[-1].parent if include_stack else Path()
    included = [
        read(directory / Path(name).expanduser(), settings, include_stack)
        for name in getattr(flag_values, _INCLUDE_FLAG)
    ]
    return merge(*included, given), positional


def read(
    path: Path, settings: Mapping[str, Setting], include_stack: tuple[Path, ...] = ()
) -> dict[str, Any]:
    """Returns the settings in the flag file `path`. A nested `--flagfile` is relative to it.

    A run's flags.cfg, under any name, is migrated from the format in which it was written.
    """
    if path.resolve() in include_stack:
        raise TfdqnError(f"The flag file {path} includes itself.")
    try:
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise TfdqnError(f"Cannot read the flag file {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise TfdqnError(f"The flag file {path} is not UTF-8 text. Save it as UTF-8.") from None
    pairs = _split_flags(text, path, settings)
    header = re.search(rf"^\s*{_FORMAT_HEADER}([1-9]\d*)", text, re.MULTILINE)
    version = int(header[1]) if header else formats.infer_version({name for name, _ in pairs})
    formats.check_version(version or 0, path)
    args = []
    for name, value in pairs:
        if value and version and not header and name == "hidden_units":
            # Older formats wrote the widths (8, 128) as 8,128. They never wrote leading zeros.
            value = re.sub(r",(?=[1-9])", ", ", value)
        args.append(f"--{name}" if value is None else f"--{name}={value}")
    try:
        values, _ = parse_args(args, settings, (*include_stack, path.resolve()))
    except TfdqnError as error:
        raise TfdqnError(f"{path}: {error}") from None
    return formats.migrate_config(values, version) if version else values


def render(values: Mapping[str, Any]) -> str:
    """Returns the text of a flag file that specifies `values`, one flag per line."""
    return "".join(
        f"--{name}={flag_syntax.quote_value(format_value(value))}\n"
        for name, value in values.items()
    )


def render_run_flags(values: Mapping[str, Any]) -> str:
    """Returns the text of a run's flags.cfg: the format version, then the stored `values`."""
    return f"{_FORMAT_HEADER}{formats.FORMAT_VERSION}\n{render(values)}"


def get_preset_names() -> list[str]:
    """Returns the values that `--preset` accepts, sorted."""
    return sorted(path.stem for path in PRESET_DIR.glob("*.cfg"))


def read_preset(name: str, settings: Mapping[str, Setting]) -> dict[str, Any]:
    """Returns the settings of the preset `name`, or raises TfdqnError."""
    names = get_preset_names()
    if name not in names:
        hint = format_suggestion(name, names) or f" The presets are {', '.join(names)}."
        raise TfdqnError(f"Unknown preset {name!r}.{hint}")
    return read(PRESET_DIR / f"{name}.cfg", settings)


def _split_flags(
    text: str, path: Path, settings: Mapping[str, Setting]
) -> list[tuple[str, str | None]]:
    """Returns the name and unquoted value of each flag in the `text` of the flag file `path`."""
    pairs = []
    for line_number, line in enumerate(text.splitlines(), start=1):
        try:
            for name, value in flag_syntax.split_line(line):
                if value and name not in _SETTINGS_WITH_ASSIGNMENTS:
                    for other in settings.keys() & flag_syntax.find_assignments(value):
                        raise ValueError(
                            f"the value of --{name} contains {other}=. Write --{other} for a "
                            "second flag, or quote the value"
                        )
                pairs.append((name, value and flag_syntax.unquote_value(value)))
        except ValueError as error:
            raise TfdqnError(f"{path}, line {line_number}: {error}.") from None
    return pairs


def _normalize_flag(match: re.Match[str]) -> str:
    name = match[2].lower().replace("-", "_")
    return match[1] + (_INCLUDE_FLAG if name == "flagfile" else name)
