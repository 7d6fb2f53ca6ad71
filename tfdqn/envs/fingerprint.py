"""Digests of an environment's definition, computed without stepping it.

Equal digests let a resume trust the environment. Different ones only prompt a replay of stored
episodes, because a refactoring changes the code and not the behavior.
"""

import argparse
import collections
import contextlib
import enum
import functools
import inspect
import itertools
import os
import sys
import types
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import gymnasium
import numpy as np
import xxhash

from tfdqn.common.transitions import State

_MAX_DEPTH = 7
_MAX_ITEMS = 1000  # Per container.
_MAX_NAMED_ITEMS = 50  # A larger mapping gets one digest, instead of one per key.
_CODE = "code"
_LITERAL_PREFIX = "="  # Marks the digest of values that source code can spell; see `_is_literal`.
# Attributes that do not affect transitions, or that hold random state.
_IGNORED_ATTRIBUTES = {"spec", "metadata", "render_mode", "_np_random", "_np_random_seed"}
_SPECIAL_METHODS = {"__init__", "__post_init__", "__call__", "__getitem__"}
_LIBRARY_PACKAGES = {*sys.stdlib_module_names, "gymnasium", "numpy"} - {"__main__"}


class Fingerprint:
    """One digest of an environment's classes and bytecode, and one per attribute or constant.

    Create it directly after the environment's constructor. Values that change while training
    runs, such as a step counter in a class attribute, are left out of the saved state.
    """

    def __init__(self, env: Any) -> None:
        self._env = env
        self._digests = _compute_digests(env)

    def find_differences(self, state: State) -> dict[str, str | None]:
        """Returns this environment's digest for each key whose digest in `state` differs."""
        return {k: self._digests.get(k) for k, v in state.items() if self._digests.get(k) != v}

    def state(self) -> State:
        current = _compute_digests(self._env)
        return {k: v for k, v in self._digests.items() if k == _CODE or current.get(k) == v}

    def restore(self, state: State) -> None:
        if state and not self.find_differences(state):
            self._digests = state


def is_source_edit(stored_digest: str, digest: str | None) -> bool:
    """Returns whether two different digests are both of code or of numeric literals.

    Other values, such as a timestamp or a session id, can differ without any edit.
    """
    return all(str(item).startswith(_LITERAL_PREFIX) for item in (stored_digest, digest))


class _Definition(NamedTuple):
    """The token of a function or a class."""

    description: Any


def _compute_digests(env: Any) -> dict[str, str]:
    hashes: dict[str, list[str]] = collections.defaultdict(list)
    nonliteral_paths = set()
    for path, token in _tokenize(env, "", {}, _MAX_DEPTH, is_code=True):
        hashes[path].append(_hash_token(token))
        if not _is_literal(token):
            nonliteral_paths.add(path)
    return {
        path if path == _CODE else _hash_token(path): (
            ("" if path in nonliteral_paths else _LITERAL_PREFIX) + _hash_token(items)
        )
        for path, items in hashes.items()
    }


def _hash_token(token: Any) -> str:
    return xxhash.xxh3_64_hexdigest(token if isinstance(token, bytes) else ascii(token).encode())


def _is_literal(token: Any) -> bool:
    """Returns whether `token` is code, or a number of at most four significant digits."""
    if isinstance(token, int | float) and abs(token) < 1e18:
        return float(f"{float(token):.4g}") == token and token != os.getpid()
    return isinstance(token, _Definition)


def _tokenize(
    value: Any, path: str, visited: dict[int, Any], depth: int, is_code: bool
) -> Iterator[tuple[str, Any]]:
    """Yields (path, token) for everything reachable from `value`.

    `is_code` is true outside containers and instance attributes, whose contents may be random.
    """
    if isinstance(value, str | bytes | int | float | np.generic | enum.Enum | None):
        yield path, value
        return
    if id(value) in visited or not depth:
        return
    visited[id(value)] = value  # The reference keeps the id from being reused.
    children: list[tuple[str, Any]] = []
    match value:
        case np.ndarray():
            yield path, value.shape if value.dtype.hasobject else value.tobytes()
        case list() | tuple() | set() | frozenset() | Mapping():
            yield path, len(value)
            children, is_code = _list_items(value), False
        case _ if str(type(value).__module__).startswith("pandas") and hasattr(value, "to_numpy"):
            # By column, because mixed dtypes would become one array of objects.
            columns = [item for _, item in value.items()] if hasattr(value, "columns") else [value]
            children = [("", np.asarray(column)) for column in columns]
        case functools.partial():
            children = [(".func", value.func), (".args", value.args), ("", value.keywords)]
        case types.MethodType():
            children = [("", value.__func__), (".self", value.__self__)]
        case staticmethod() | classmethod():
            children = [("", value.__func__)]
        case property():
            children = [("", value.fget)]
        case functools.cached_property():
            children = [("", value.func)]
        case types.FunctionType() if not _is_library(value.__globals__.get("__name__")):
            yield _CODE if is_code else path, _Definition(_describe_bytecode(value.__code__))
            children = _list_dependencies(value)
        case type():
            yield _CODE if is_code else path, _Definition(value.__qualname__)
            for base in (base for base in value.__mro__ if not _is_library(base.__module__)):
                children += _list_attributes(base)
        case _ if _is_user_object(value):
            yield from _tokenize(type(value), path, visited, depth - 1, is_code)
            children, is_code = _list_attributes(value), False
        case _ if callable(value):  # Such as the result of functools.cache.
            children = [("", getattr(value, "__wrapped__", None))]
    for suffix, child in children:
        # Every layer of wrappers is code, and gets the full depth.
        is_layer = isinstance(value, gymnasium.Env) and isinstance(child, gymnasium.Env)
        child_depth = depth if is_layer else depth - 1
        yield from _tokenize(child, path + suffix, visited, child_depth, is_code or is_layer)


def _is_user_object(value: Any) -> bool:
    is_container = isinstance(value, gymnasium.Env | types.SimpleNamespace | argparse.Namespace)
    return is_container or not _is_library(type(value).__module__)


def _is_library(module: str | None) -> bool:
    return str(module).partition(".")[0] in _LIBRARY_PACKAGES


def _describe_bytecode(code: Any) -> Any:
    """Leaves out line numbers, docstrings, and the order of sets, which varies by process."""
    if isinstance(code, types.CodeType):
        constants = code.co_consts[bool(code.co_flags & inspect.CO_HAS_DOCSTRING) :]
        return [code.co_code, code.co_names, *map(_describe_bytecode, constants)]
    return sorted(map(ascii, code)) if isinstance(code, frozenset) else code


def _list_items(container: Any) -> list[tuple[str, Any]]:
    if isinstance(container, Mapping) and len(container) <= _MAX_NAMED_ITEMS:
        return [(f"[{key!r}]", item) for key, item in container.items()]
    if isinstance(container, set | frozenset):
        container = sorted(map(ascii, container))
    items = container.items() if isinstance(container, Mapping) else container
    return [("", item) for item in itertools.islice(items, _MAX_ITEMS)]


def _list_dependencies(function: types.FunctionType) -> list[tuple[str, Any]]:
    """Returns the defaults, closure variables, globals and module constants that it reads."""
    code = function.__code__
    found = {"defaults": function.__defaults__, "kwdefaults": function.__kwdefaults__}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # Raised by an empty cell.
            found[name] = cell.cell_contents
    names, namespaces = _list_names(code), [function.__globals__]
    for module in map(function.__globals__.get, names):
        if isinstance(module, types.ModuleType) and not _is_library(module.__name__):
            namespaces.append(vars(module))
    found |= {name: space[name] for space in namespaces for name in names if name in space}
    return [(f":{name}", item) for name, item in found.items()]


def _list_names(code: types.CodeType) -> list[str]:
    """Returns the names that `code` uses, also in its lambdas and generator expressions."""
    nested = (item for item in code.co_consts if isinstance(item, types.CodeType))
    return [*code.co_names, *itertools.chain.from_iterable(map(_list_names, nested))]


def _list_attributes(value: Any) -> list[tuple[str, Any]]:
    attributes = dict(getattr(value, "__dict__", {}))
    for base in () if isinstance(value, type) else type(value).__mro__:
        attributes |= {name: getattr(value, name, None) for name in vars(base).get("__slots__", ())}
    return [
        (f".{name}", item)
        for name, item in attributes.items()
        if name not in _IGNORED_ATTRIBUTES and (name in _SPECIAL_METHODS or name[:2] != "__")
    ]
