"""For `make docs`: prints docs/flags.md."""

from collections.abc import Iterable

from tfdqn.cli.commands import ALL_SETTINGS
from tfdqn.cli.help import format_defaults, group_settings
from tfdqn.config.settings import Scope, Setting

_INTRODUCTION = """# Flags

`make docs` generates this page from the setting declarations. Each flag is also a keyword of
`tfdqn.Config`, except those of export, report and sweep.

Settings come from the defaults, then `--preset=NAME`, then `--flagfile=FILE`, then the command
line. A flag file has `--name=value` flags and `#` comments, and may include another file with
`--flagfile` (relative to itself). A run's `flags.cfg` is a flag file; one from an older version of
tfdqn is migrated, so that it builds the same agent.

Numbers may have an exponent (`5e5`) or thousands separators (`500_000`, `1,000,000`). A value with
two readings, such as `--hidden_units=1,024` or `--train_steps=500.000`, is an error.

A **step** is one action in one environment, summed over environments. A **frame** is one
emulator frame. An **update** is one gradient step.

All environments step together, so limits and intervals take effect at the next multiple of
`num_envs`. A limit or interval given in steps replaces one that a preset gives in episodes. Unless
you set them, `replay_start_size` is at most `replay_size`, `random_steps` at most
`replay_start_size`, and `final_eps` at most `init_eps`.
"""
_RESUME_BEHAVIOR = {Scope.FIXED: "fixed", Scope.FREE: "may change", Scope.ONCE: "not stored"}


def render_page(settings: Iterable[Setting] = ALL_SETTINGS.values()) -> str:
    """Returns the Markdown reference, with one table per group of `settings`."""
    lines = []
    for group, members in group_settings(settings).items():
        lines += ["", f"## {group}", "", "| Flag | Default | Values | On resume | Description |"]
        lines.append("| --- " * 5 + "|")
        for setting in members:
            cells = [
                f"`--{setting.name}`",
                format_defaults(setting, quote="`"),
                setting.allowed,
                _RESUME_BEHAVIOR[setting.scope],
                setting.help.replace("|", "\\|").replace("<", "&lt;"),
            ]
            lines.append(f"| {' | '.join(cells)} |")
    return _INTRODUCTION + "\n".join(lines) + "\n"


if __name__ == "__main__":
    print(render_page(), end="")
