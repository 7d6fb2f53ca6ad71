"""Formats the setting declarations for --help."""

import shutil
import textwrap
from collections.abc import Iterable

from tfdqn.config.settings import Setting, format_value

_INDENT = " " * 6


def format_settings(settings: Iterable[Setting]) -> str:
    """Returns the help text of `settings`, grouped and wrapped to the terminal width."""
    width = min(shutil.get_terminal_size().columns, 100)
    lines = []
    for group, members in group_settings(settings).items():
        lines += ["", f"{group}:"]
        for setting in members:
            choices = f" One of {', '.join(setting.choices)}." if setting.choices else ""
            lines.append(f"  --{setting.name}={format_defaults(setting)}")
            text = setting.help + choices
            lines += textwrap.wrap(text, width, initial_indent=_INDENT, subsequent_indent=_INDENT)
    return "\n".join(lines)


def group_settings(settings: Iterable[Setting]) -> dict[str, list[Setting]]:
    """Returns `settings` by group name, with the groups in order of first appearance."""
    groups: dict[str, list[Setting]] = {}
    for setting in settings:
        groups.setdefault(setting.group, []).append(setting)
    return groups


def format_defaults(setting: Setting, quote: str = "") -> str:
    """Returns the default, followed by each conditional default and its condition."""

    def format_default(value: object) -> str:
        text = format_value(value)
        return text and f"{quote}{text}{quote}"

    if setting.is_atari_only:
        return f"{format_default(setting.default)} (Atari only)"
    return format_default(setting.default) + "".join(
        f" ({format_default(value) or 'empty'} {condition})"
        for condition, value in setting.conditional_defaults.items()
    )
