"""Builds the shell command that plays a run."""

import os
import shlex
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import gymnasium

from tfdqn.config.settings import format_value


def format_play_command(run_directory: Path, requested: Mapping[str, Any]) -> str:
    """Returns the command that plays the run trained with the `requested` settings.

    Loading a run never imports a module that the run names, so the command repeats the settings
    that name modules. All others, such as env_kwargs, are read from the run.
    """
    args = [_shorten_path(Path(sys.executable)), "-m", "tfdqn.main", "play"]
    args.append(_shorten_path(run_directory))
    module, _, env_id = requested.get("game", "").rpartition(":")
    if module:
        args.append(f"--game={module}:{env_id}")
    if requested.get("wrappers"):
        args.append(f"--wrappers={format_value(requested['wrappers'])}")
    if not module or _supports_rendering(env_id):
        args.append("--render")
    return subprocess.list2cmdline(args) if os.name == "nt" else shlex.join(args)


def _supports_rendering(env_id: str) -> bool:
    """Returns whether the entry point of `env_id` declares the rgb_array render mode."""
    for spec in gymnasium.registry.values():
        if env_id.lower() in (spec.id.lower(), spec.id.lower().removesuffix(f"-v{spec.version}")):
            creator: Any = spec.entry_point
            if isinstance(creator, str):
                creator = gymnasium.envs.registration.load_env_creator(creator)
            metadata = getattr(creator, "metadata", None)
            return isinstance(metadata, dict) and "rgb_array" in metadata.get("render_modes", ())
    return False


def _shorten_path(path: Path) -> str:
    """Returns `path` relative to the working directory if it is inside it."""
    if path.is_relative_to(Path.cwd()):
        path = path.relative_to(Path.cwd())
    # Without the prefix, the text would be taken for a flag, a home directory or a PATH lookup.
    needs_prefix = len(path.parts) == 1 or str(path).startswith(("-", "~"))
    return f".{os.sep}{path}" if needs_prefix else str(path)
