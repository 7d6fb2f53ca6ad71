"""Maps between network outputs and the actions and masks of a Gymnasium action space."""

import enum
import itertools
import math
from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from tfdqn.common.errors import TfdqnError
from tfdqn.common.specs import EnvSpec
from tfdqn.config.sections import EnvConfig
from tfdqn.config.settings import format_value
from tfdqn.envs.backend import Action

_MAX_JOINT_ACTIONS = 64  # A larger factored space gets a branching head.


def select_action_subset(subset: Sequence[int], available: Sequence[int]) -> tuple[int, ...]:
    """Returns the --actions subset, or all available actions if it is empty."""
    if len(set(subset)) < len(subset) or not set(subset) <= set(available):
        raise TfdqnError(
            f"--actions={format_value(subset)} must be distinct actions out of "
            f"{format_value(tuple(available))}."
        )
    return tuple(subset or available)


def describe_actions(env: gymnasium.Env[Any, Any], config: EnvConfig) -> dict[str, Any]:
    """Returns the fields of `EnvSpec` that describe the action space."""
    space: Any = env.action_space
    if isinstance(space, spaces.MultiBinary):
        sizes, starts = np.full(space.shape, 2), np.zeros(space.shape, int)
    elif isinstance(space, spaces.MultiDiscrete):
        sizes, starts = space.nvec, space.start
    elif isinstance(space, spaces.Discrete):
        sizes, starts = np.array(space.n), np.array(space.start)
    else:
        raise TfdqnError(_explain_unsupported_space(space, config.game))
    description = {
        "sizes": sizes.ravel().tolist(),
        "starts": starts.ravel().tolist(),
        "shape": list(sizes.shape),
        "dtype": str(space.dtype),
    }
    ranges = [
        range(start, start + size)
        for start, size in zip(description["starts"], description["sizes"], strict=True)
    ]
    actions: Sequence[Any]
    branch_sizes = ()
    if isinstance(space, spaces.Discrete):
        actions = select_action_subset(config.actions, ranges[0])
        meanings = _find_action_meanings(env, ranges[0])
        names = [meanings.get(action, str(action)) for action in actions]
    elif config.actions:
        raise TfdqnError(f"--actions needs a Discrete action space, but {config.game} has {space}.")
    elif math.prod(description["sizes"]) <= _MAX_JOINT_ACTIONS:
        actions = [list(combination) for combination in itertools.product(*ranges)]
        names = [format_value(action) for action in actions]
    else:
        branch_sizes = tuple(description["sizes"])
        actions = [value for values in ranges for value in values]
        names = [f"{index}: {value}" for index, values in enumerate(ranges) for value in values]
    return {
        "action_names": tuple(names),
        "env_actions": tuple(actions),
        "action_space": description,
        "branch_sizes": branch_sizes,
    }


class ActionCodec:
    """Converts actions to the environment's format, and its masks to the network's."""

    def __init__(self, spec: EnvSpec) -> None:
        self._spec = spec
        # Atari, and runs before format 4, do not describe their Discrete space.
        self._space = spec.action_space or {
            "sizes": [max(spec.env_actions) + 1 - min(0, *spec.env_actions)],
            "starts": [min(0, *spec.env_actions)],
            "shape": [],
        }
        self._offsets = np.cumsum([0, *self._space["sizes"]])[:-1]
        if not spec.branch_sizes:
            # For each output, the index of each of its components in the environment's mask.
            components = np.reshape(spec.env_actions, (spec.num_actions, -1))
            self._mask_indices = components - self._space["starts"] + self._offsets

    def decode_action(self, action: Action) -> Any:
        """Returns the argument of the environment's `step`."""
        if isinstance(action, list):
            value = [self._spec.env_actions[index] for index in action]
        else:
            value = self._spec.env_actions[action]
        if not self._space["shape"]:
            return value
        return np.array(value, self._space["dtype"]).reshape(self._space["shape"])

    def encode_mask(self, mask: Any) -> np.ndarray:
        """Returns a bool array (num_actions,) that is true for legal actions.

        Args:
            mask: One flag per action. For a factored space, the flags of each dimension, as a
                tuple or concatenated.

        Raises:
            ValueError: The mask has the wrong size or values, or permits no action.
        """
        is_nested = isinstance(mask, tuple | list) and len(mask) and np.ndim(mask[0])
        flags = np.concatenate(mask, axis=None) if is_nested else np.ravel(mask)
        expected_size = sum(self._space["sizes"])
        if flags.size != expected_size or not ((flags == 0) | (flags == 1)).all():
            raise ValueError(f"expected {expected_size} values of 0 or 1, got {flags.tolist()}")
        legal: np.ndarray = flags.astype(bool)
        if self._spec.branch_sizes:
            has_legal_action = np.logical_or.reduceat(legal, self._offsets).all()
        else:
            legal = legal[self._mask_indices].all(axis=1)
            has_legal_action = legal.any()
        if not has_legal_action:
            raise ValueError("no action is legal, but the episode has not ended")
        return legal


def _find_action_meanings(env: gymnasium.Env[Any, Any], actions: range) -> dict[int, str]:
    """Returns the names from `get_action_meanings()` or an `actions` enum, if they fit."""
    base = getattr(env, "unwrapped", env)
    if getattr(base, "action_space", None) != env.action_space:  # A wrapper renumbers the actions.
        return {}
    if hasattr(base, "get_action_meanings"):
        meanings = base.get_action_meanings()
        items = meanings.items() if isinstance(meanings, dict) else enumerate(meanings, actions[0])
        return {action: str(meaning) for action, meaning in items}
    for name in ("actions", "Actions", "Action"):
        members: Any = getattr(base, name, None)
        if isinstance(members, enum.EnumType) and len(members) >= len(actions):
            names = {m.value: m.name for m in members if isinstance(m.value, int)}  # type: ignore[var-annotated]
            if all(action in names for action in actions):
                return names
    return {}


def _explain_unsupported_space(space: Any, env_id: str) -> str:
    message = f"DQN needs discrete actions, but {env_id} has a {type(space).__name__} action space."
    if not isinstance(space, spaces.Box):
        return f"{message} Use Discrete, MultiDiscrete or MultiBinary."
    if not space.is_bounded():
        return f"{message} Give it finite bounds, and use gymnasium.wrappers.DiscretizeAction."
    wrapper = "gymnasium.wrappers:DiscretizeAction(bins=5,multidiscrete=True)"
    return f"{message} To discretize it, add --wrappers='{wrapper}'."
