"""Pickles environment definitions for workers, and the user's objects that workers return."""

import contextlib
import importlib
import io
import pickle
import pkgutil
import sys
import traceback
from collections.abc import Iterator
from typing import Any

import cloudpickle
import gymnasium

from tfdqn.common.errors import TfdqnError
from tfdqn.envs import registry
from tfdqn.envs.factory import EnvFactory


def dump_factory(factory: EnvFactory) -> bytes:
    """Serializes `factory`, with the registrations and wrapper classes that it may look up.

    Raises:
        TfdqnError: The environment's definition cannot be pickled.
    """
    config = factory.config
    own_id = None if factory.custom_factory else registry.strip_module(config.game)
    with _pickle_running_modules_by_value():
        # The environment may call gymnasium.make. Unrelated registrations must not fail it.
        optional = []
        for env_id in gymnasium.registry.keys() - {own_id}:
            if not str(gymnasium.registry[env_id].entry_point).startswith(("gymnasium.", "ale_py")):
                with contextlib.suppress(Exception):
                    optional.append(cloudpickle.dumps(_collect_definitions(env_id, ())))
        try:
            definitions = _collect_definitions(own_id, config.wrappers)
            arguments = (config, factory.custom_factory, factory.spec)
            payload: bytes = cloudpickle.dumps((optional, definitions, arguments))
        except Exception as error:
            raise TfdqnError(
                f"Cannot send {config.game} to a worker: {error}. Create that object in the "
                "environment's constructor, or pass --env_workers=0."
            ) from error
    return payload


def load_factory(payload: bytes) -> EnvFactory:
    """Returns the factory that `dump_factory` serialized, and installs its definitions."""
    try:
        optional, definitions, arguments = pickle.loads(payload)
    except (ImportError, AttributeError) as error:
        raise TfdqnError(
            f"A worker cannot import the environment: {error}. Make its module importable on "
            "every node, or pass --env_workers=0."
        ) from error
    for item in optional:
        with contextlib.suppress(Exception):
            _install_definitions(*pickle.loads(item))
    _install_definitions(*definitions)
    return EnvFactory(*arguments)


def dump_value(value: Any) -> tuple[bytes, str]:
    """Serializes an exception or an `info` value, as its pickle or, failing that, its repr."""
    buffer = io.BytesIO()
    try:
        _MainByNamePickler(buffer).dump(value)
    except Exception:
        return b"", repr(value)
    return buffer.getvalue(), repr(value)


def load_value(dumped: tuple[bytes, str]) -> Any:
    """Returns the value that `dump_value` serialized, or its repr if it cannot be rebuilt."""
    try:
        return pickle.loads(dumped[0])
    except Exception:
        return dumped[1]


class _MainByNamePickler(pickle.Pickler):
    """Refers to the classes of the trainer's `__main__` by name.

    cloudpickle would return them by value, and loading that replaces the originals' methods.
    """

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type) and value.__module__ == "__main__":
            return pkgutil.resolve_name, (f"__main__:{value.__qualname__}",)
        return NotImplemented


def _collect_definitions(
    env_id: str | None, wrappers: tuple[str, ...]
) -> tuple[dict[str, Any], dict[tuple[str, str], Any]]:
    """Returns the registration of `env_id`, and the objects that it and `wrappers` name."""
    registrations = {key: item for key, item in gymnasium.registry.items() if key == env_id}
    paths = [text.partition("(")[0].strip() for text in wrappers]
    paths += [r.entry_point for r in registrations.values() if isinstance(r.entry_point, str)]
    names = [path.partition(":")[::2] for path in paths]
    objects = {(m, name): getattr(sys.modules[m], name) for m, name in names if m in sys.modules}
    return registrations, objects


def _install_definitions(
    registrations: dict[str, Any], objects: dict[tuple[str, str], Any]
) -> None:
    gymnasium.registry.update(registrations)
    for (module_name, name), value in objects.items():
        # Unpickling has imported the module of an object that was pickled by reference.
        is_by_value = value.__module__ == module_name and module_name not in sys.modules
        if is_by_value:
            sys.modules[module_name] = type(sys)(module_name)
        setattr(importlib.import_module(module_name), name, value)


@contextlib.contextmanager
def _pickle_running_modules_by_value() -> Iterator[None]:
    """Keeps workers from importing a module whose top-level code has called the trainer."""
    names = {
        str(frame.f_globals.get("__name__"))
        for frame, _ in traceback.walk_stack(None)
        if frame.f_code.co_name == "<module>"
    }
    names -= {"__main__", *cloudpickle.list_registry_pickle_by_value()}
    with contextlib.ExitStack() as exit_stack:
        for name in names & sys.modules.keys():
            cloudpickle.register_pickle_by_value(sys.modules[name])
            exit_stack.callback(cloudpickle.unregister_pickle_by_value, sys.modules[name])
        yield
