"""Resolves --game and --wrappers, and creates registered Gymnasium environments.

Only the `import_*` and `resolve_*` functions import modules, and they take a caller's request. The
names in a stored run are looked up among what is already imported.
"""

import ast
import importlib
import importlib.metadata
import re
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import ale_py
import gymnasium
from gymnasium.envs.registration import EnvSpec as Registration

from tfdqn.common.errors import TfdqnError, format_suggestion
from tfdqn.config.sections import EnvConfig


class EnvName(NamedTuple):
    """The canonical form of --game."""

    name: str  # A ROM name such as space_invaders, or a Gymnasium id with any module prefix.
    sticky_actions: float | None = None  # The probability that an Atari id prescribes.


def list_rom_names() -> list[str]:
    """Returns the single-player ROMs, which are those that Gymnasium registers."""
    return sorted({item.kwargs["game"] for item in _list_registrations(is_atari=True)})


def resolve_env_name(requested: str) -> EnvName:
    """Returns the environment that `requested` names. `module:Id` imports the module."""
    module, _, name = requested.rpartition(":")
    if module:
        _import_module(module, f"--game={requested}")
    matches = _match_registrations(name, is_atari=False, module=module)
    if module and not any(_is_defined_in(item, module) for item in matches):
        _load_entry_points(module)
        matches = _match_registrations(name, is_atari=False, module=module)
    may_be_atari = not module or module.startswith("ale_py")
    if may_be_atari:
        rom = next((rom for rom in list_rom_names() if _normalize(rom) == _normalize(name)), None)
        if rom and matches and rom != name and not module:
            raise TfdqnError(
                f"--game={name} is ambiguous. Use --game={matches[-1].id} for the Gymnasium "
                f"environment, or --game={rom} for the Atari game."
            )
        if rom:
            return EnvName(rom)
    if matches:
        return EnvName(f"{module}:{matches[-1].id}" if module else matches[-1].id)
    is_atari_id = name.startswith("ALE/") or "NoFrameskip-" in name
    if (may_be_atari or is_atari_id) and (atari := _match_registrations(name, is_atari=True)):
        return EnvName(atari[-1].kwargs["game"], atari[-1].kwargs["repeat_action_probability"])
    known = [item.id for item in _list_registrations(is_atari=False)]
    hint = format_suggestion(name, known if module else [*list_rom_names(), *known])
    if not may_be_atari:
        hint = hint or f" Importing {module} must register it with gymnasium.register."
    hint = hint or format_suggestion(name, [item.id for item in _list_registrations(is_atari=True)])
    raise TfdqnError(f"Unknown game {name!r}.{hint or ' Give a ROM name or a Gymnasium id.'}")


def strip_module(name: str) -> str:
    """Returns `Id` for `module:Id`."""
    return name.rpartition(":")[2]


def make_registered_env(config: EnvConfig, **keywords: Any) -> gymnasium.Env[Any, Any]:
    """Creates `config.game`. `keywords` override those of `config` for `gymnasium.make`."""
    env_id = strip_module(config.game)
    if env_id not in gymnasium.registry:
        raise TfdqnError(
            f"{env_id} is not registered, and a module named in a run directory is never imported. "
            f"Pass --game={config.game}, or import its module first."
        )
    options = {"disable_env_checker": True, **config.env_kwargs}
    if config.max_episode_steps:
        options["max_episode_steps"] = config.max_episode_steps
    try:
        return gymnasium.make(env_id, **options | keywords)
    except (gymnasium.error.Error, ImportError, TypeError, KeyError, ValueError) as error:
        # Gymnasium appends the keyword arguments, which may hold secrets.
        cause = re.sub(r" was raised from the environment creator.*", "", str(error), flags=re.S)
        raise TfdqnError(f"Cannot create {env_id}: {type(error).__name__}: {cause}") from error


def import_wrapper_modules(wrappers: Sequence[str]) -> None:
    """Imports the module of each item of --wrappers."""
    for text in wrappers:
        _import_module(_parse_wrapper(text)[0], "--wrappers")


def apply_wrappers(env: gymnasium.Env[Any, Any], wrappers: Sequence[str]) -> Any:
    """Wraps `env` in each item of --wrappers, innermost first."""
    for text in wrappers:
        module, name, keywords = _parse_wrapper(text)
        if module not in sys.modules:
            raise TfdqnError(
                f"The wrapper module {module} is not imported, and a module named in a run "
                "directory never is. Pass the run's --wrappers again, or import it first."
            )
        wrapper_type = getattr(sys.modules[module], name, None)
        # A stored run must not be able to call an arbitrary function.
        if not (isinstance(wrapper_type, type) and issubclass(wrapper_type, gymnasium.Wrapper)):
            hint = format_suggestion(name, dir(sys.modules[module]))
            raise TfdqnError(f"--wrappers: {module}:{name} is not a gymnasium.Wrapper.{hint}")
        try:
            env = wrapper_type(env, **keywords)
        except (TypeError, ValueError, AssertionError) as error:
            raise TfdqnError(f"--wrappers: cannot apply {module}:{name}: {error}") from error
    return env


def _parse_wrapper(text: str) -> tuple[str, str, dict[str, Any]]:
    """Returns the module, class name and keyword arguments of `module:Name(key=literal)`."""
    try:
        match = re.fullmatch(r"([\w.]+):(\w+)\s*(\(.*\))?", text, re.S)
        call = match and ast.parse(f"f{match[3] or '()'}", mode="eval").body
        if not (match and isinstance(call, ast.Call)) or call.args:
            raise ValueError
        keywords = {str(item.arg): ast.literal_eval(item.value) for item in call.keywords}
    except ValueError, SyntaxError:
        raise TfdqnError(
            f"--wrappers takes module:Name or module:Name(key=literal), not {text!r}."
        ) from None
    return match[1], match[2], keywords


def _import_module(module: str, flag: str) -> None:
    try:
        importlib.import_module(module)
    except (ImportError, TypeError) as error:
        raise TfdqnError(f"Cannot import {module!r} for {flag}: {error}.") from None


def _load_entry_points(module: str) -> None:
    """Registers the environments of a package that, like MinAtar, does not on import."""
    for entry_point in importlib.metadata.entry_points(group="gymnasium.envs"):
        if entry_point.module.partition(".")[0] == module.partition(".")[0]:
            register = entry_point.load()
            if callable(register):
                register()


def _list_registrations(is_atari: bool) -> list[Registration]:
    gymnasium.register_envs(ale_py)
    registrations = gymnasium.registry.values()
    return [r for r in registrations if (r.entry_point == "ale_py.env:AtariEnv") == is_atari]


def _match_registrations(name: str, is_atari: bool, module: str = "") -> list[Registration]:
    """Returns the ids that equal `name` in any case or without a version; the best is last.

    With a `module`, the namespace is optional too, and the module's own environments are preferred.
    """

    def list_spellings(item: Registration) -> list[str]:
        ids = [item.id, item.id.rpartition("/")[2]] if module else [item.id]
        return [text.lower() for full in ids for text in (full, re.sub(r"-v\d+$", "", full))]

    def get_rank(item: Registration) -> tuple[bool, bool, bool, int]:
        return _is_defined_in(item, module), item.id == name, not item.namespace, item.version or 0

    matches = [r for r in _list_registrations(is_atari) if name.lower() in list_spellings(r)]
    return sorted(matches, key=get_rank)


def _is_defined_in(item: Registration, module: str) -> bool:
    """Returns whether the entry point of `item` is in the top-level package of `module`."""
    entry = item.entry_point
    origin = entry if isinstance(entry, str) else getattr(entry, "__module__", None)
    return re.split("[.:]", str(origin))[0] == module.partition(".")[0]


def _normalize(name: str) -> str:
    return re.sub(r"[\s_*'.-]", "", name.lower())
