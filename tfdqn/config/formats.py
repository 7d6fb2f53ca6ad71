"""Versions of the run directory format, and migration of older settings."""

from collections.abc import Set
from pathlib import Path
from typing import Any

from tfdqn.common.errors import TfdqnError

FORMAT_VERSION = 4

# The settings that each version added, with the values that reproduce the previous behavior.
_ADDED: dict[int, dict[str, Any]] = {
    2: {
        "shift_delay_steps": 0,
        "shift_next_states": True,
        "pooling": 0,
        "lr_floor": 0.0,
        "greedy_temperature": 0.0,
    },
    3: {"munchausen_network": "target"},
    4: {
        "wrappers": (),
        "observation_type": "auto",
        "observation_keys": (),
        "action_mask": "off",
        "fallback_episode_steps": 1000,
        "replay_growth": 0.0,
        "lagged_acting": False,
        "downsample": 1,
        "recurrent_units": 0,
        "sequence_length": 128,
        "burn_in_steps": 8,
        "max_eval_ratio": 0.0,
        "near_threshold_eval_steps": 0,
        "loss_kwargs": {},
        "dataset": "",
        "offline": False,
        "cql_weight": 1.0,
        "demonstration_fraction": 0.25,
    },
}


# A run's flags.cfg lists every stored setting (88 in version 1). These are among them, and no
# preset has them.
_RUN_SETTINGS = frozenset(
    {"max_minutes", "checkpoint_seconds", "keep_evaluated", "init_from", "log_steps", "video_steps"}
)
_MIN_STORED_SETTING_COUNT = 44


def infer_version(names: Set[str]) -> int | None:
    """Returns the format version of a run's flags.cfg that has no header, from its flag `names`.

    Returns None for any other flag file. Half of the lines suffice, because users edit copies.
    """
    if len(names) < _MIN_STORED_SETTING_COUNT or 2 * len(names & _RUN_SETTINGS) < len(
        _RUN_SETTINGS
    ):
        return None
    version = 1
    while (added := _ADDED.get(version + 1)) and 2 * len(names & added.keys()) > len(added):
        version += 1
    return version


def check_version(version: int, path: Path) -> None:
    """Raises TfdqnError if `path` has a format `version` newer than FORMAT_VERSION."""
    if version > FORMAT_VERSION:
        raise TfdqnError(
            f"{path} has format version {version}, and this tfdqn reads up to {FORMAT_VERSION}. "
            "Upgrade tfdqn."
        )


def migrate_config(settings: dict[str, Any], version: int) -> dict[str, Any]:
    """Returns `settings`, stored in format `version`, with the settings added since then."""
    for newer in range(version + 1, FORMAT_VERSION + 1):
        settings = _ADDED[newer] | settings
    return settings
