"""Finds the state that an environment shares with other instances or with the caller's process.

Workers get copies of such state. The analysis reads objects and bytecode, and runs none of it. It
errs toward reporting a hazard, which only keeps the automatic choice in process.
"""

import collections
import contextlib
import dis
import enum
import functools
import itertools
import pathlib
import re
import sys
import types
from collections.abc import Iterator, Sequence
from typing import Any

import gymnasium
import numpy as np
import xxhash

from tfdqn.envs.factory import EnvFactory
from tfdqn.envs.registry import strip_module

_LIBRARIES = {*sys.stdlib_module_names, "gymnasium", "numpy", "tfdqn"} - {"__main__"}
_SCALARS = (str, bytes, int, float, complex, range, types.NoneType, np.generic, np.dtype, enum.Enum)
_CONSTANTS = (*_SCALARS, pathlib.PurePath, re.Pattern, gymnasium.Space, np.ufunc, types.ModuleType)
_MUTABLE_CONTAINERS = (list, set, dict, collections.deque, bytearray, np.ndarray)
_MUTATING_METHODS = {
    *("add", "append", "appendleft", "clear", "discard", "extend", "fill", "insert", "pop"),
    *("popitem", "popleft", "remove", "reverse", "setdefault", "shuffle", "sort", "update"),
}
_MUTATING_OPCODES = {"STORE_SUBSCR", "DELETE_SUBSCR", "STORE_SLICE"}
_IGNORED_ATTRIBUTES = {"metadata", "spec", "_abc_impl"}
_MAX_DIGEST_DEPTH = 4


class SharedState:
    """Everything that is reachable from some objects through their own, non-library code.

    Attributes:
        digests: A (name, digest) pair per global, closure variable, class attribute and function.
        mutable_names: The name of each mutable object among those, by its id.
        hazards: Descriptions of shared objects that cannot be constants.
    """

    def __init__(self, shared: Sequence[Any], instances: Sequence[Any] = ()) -> None:
        self.digests: set[tuple[str, str]] = set()
        self.mutable_names: dict[int, str] = {}
        self.hazards: list[str] = []
        self.functions: list[types.FunctionType] = []
        self.instance_attributes: list[tuple[str, Any]] = []
        self._visited: dict[tuple[int, bool], Any] = {}
        self._own_packages = {_get_package(type(item).__module__) for item in instances}
        for value in shared:
            self._visit("the factory", value, is_shared=True)
        for value in instances:
            self._visit("", value, is_shared=False)

    def _visit(self, name: str, value: Any, is_shared: bool, is_item: bool = False) -> None:
        if is_shared and not is_item:
            self.digests.add((name, xxhash.xxh3_64_hexdigest(ascii(_describe(value)).encode())))
        if isinstance(value, _CONSTANTS) or (id(value), is_shared) in self._visited:
            return
        self._visited[id(value), is_shared] = value  # The reference keeps the id from being reused.
        if isinstance(value, type):
            self._visit_class(value)
        elif isinstance(value, types.FunctionType):
            self._visit_function(value)
        elif isinstance(value, (*_MUTABLE_CONTAINERS, tuple, frozenset)):
            if is_shared and isinstance(value, _MUTABLE_CONTAINERS):
                self.mutable_names[id(value)] = name
                if not (isinstance(value, np.ndarray) or value):
                    self.hazards.append(f"shares the container {name}")
            items = value.values() if isinstance(value, dict) else value
            for item in () if isinstance(value, np.ndarray) else list(items):
                self._visit(name, item, is_shared, is_item=True)
        elif (parts := _unwrap_callable(value)) is not None:
            for part in parts:
                self._visit(name, part, is_shared)
        elif self._is_own(type(value).__module__) or _is_record(value, is_shared):
            self._visit_object(name, value, is_shared)
        elif is_shared and not _is_library_function(value):
            self.mutable_names[id(value)] = name
            self.hazards.append(f"shares {name}, a {type(value).__name__}")

    def _visit_object(self, name: str, value: Any, is_shared: bool) -> None:
        self._visit_class(type(value))
        if is_shared:
            self.mutable_names[id(value)] = name
        for key, item in _list_attributes(value):
            self._visit(key, item, is_shared)
            if not is_shared:
                self.instance_attributes.append((key, item))

    def _visit_class(self, cls: type) -> None:
        for base in cls.__mro__:
            if self._is_own(base.__module__):
                for key, item in _list_attributes(base):
                    self._visit(key, item, is_shared=True)

    def _visit_function(self, function: types.FunctionType) -> None:
        if not self._is_own(function.__module__):
            return
        self.functions.append(function)
        instructions = list(_list_instructions(function.__code__))
        names = {item.argval for item in instructions if item.opname == "LOAD_GLOBAL"}
        found = [(n, function.__globals__[n]) for n in names & function.__globals__.keys()]
        for name, cell in zip(
            function.__code__.co_freevars, function.__closure__ or (), strict=True
        ):
            with contextlib.suppress(ValueError):  # Raised by an empty cell.
                found.append((name, cell.cell_contents))
        attributes = {item.argval for item in instructions if item.opname.endswith("_ATTR")}
        for _, module in list(found):
            if isinstance(module, types.ModuleType) and self._is_own(module.__name__):
                found += [(key, vars(module)[key]) for key in attributes & vars(module).keys()]
        defaults = (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values())
        found += [(f"a default of {function.__name__}()", value) for value in defaults]
        for name, value in found:
            self._visit(name, value, is_shared=True)

    def _is_own(self, module_name: str | None) -> bool:
        """Returns whether a module is the caller's, or in the environment's own package."""
        package = _get_package(module_name)
        path = getattr(sys.modules.get(package), "__file__", None) or ""
        is_installed = "site-packages" in path or "dist-packages" in path
        return package not in _LIBRARIES and (package in self._own_packages or not is_installed)


def analyze_env(factory: EnvFactory) -> SharedState:
    """Returns the shared state of the first open instance of `factory`."""
    if not factory.open_instances:  # Atari.
        return SharedState([])
    instance = factory.open_instances[0]
    shared: list[Any] = [factory.custom_factory]
    if not factory.custom_factory:
        registration = gymnasium.registry[strip_module(factory.config.game)]
        shared = [registration.entry_point, *registration.kwargs.values()]
        module_name, _, name = str(registration.entry_point).partition(":")
        shared.append(getattr(sys.modules.get(module_name), name, None))
    return SharedState(shared, [instance, getattr(instance, "unwrapped", instance)])


def find_hazard(factory: EnvFactory, callbacks: Sequence[object] = ()) -> str | None:
    """Returns why workers might change the environment's behavior, or None."""
    if any(getattr(env, "render_mode", None) == "human" for env in factory.open_instances):
        return "opens a window"
    state = analyze_env(factory)
    names = {name for name, _ in state.digests}
    aliases = {key for key, item in state.instance_attributes if id(item) in state.mutable_names}
    mutable_names = {*state.mutable_names.values(), *aliases}
    attribute_names = names - {key for key, _ in state.instance_attributes}
    hazards = list(state.hazards)
    for function in state.functions:
        hazards += _find_writes(function, attribute_names, mutable_names)

    callback_state = SharedState(callbacks)
    common = [
        state.mutable_names[key]
        for key in state.mutable_names.keys() & callback_state.mutable_names.keys()
    ]
    own_names = {key for callback in callbacks for key, _ in _list_attributes(callback)}
    for function in callback_state.functions:
        common += _list_assigned_names(function, own_names) & names
    hazards += [f"shares {name} with a callback" for name in common]
    return min(hazards, default=None)


def _list_assigned_names(function: types.FunctionType, own_names: set[str]) -> set[str]:
    """Returns the variables and attributes that a callback assigns, without its own attributes."""
    names = set()
    for previous, item in itertools.pairwise(_list_instructions(function.__code__)):
        # One instruction may load two variables, of which the second is the target.
        target = previous.argval[-1:] if isinstance(previous.argval, tuple) else (previous.argval,)
        is_own = target == ("self",) or (previous.opname == "SWAP" and item.argval in own_names)
        if item.opname in ("STORE_GLOBAL", "STORE_DEREF") or (
            item.opname == "STORE_ATTR" and not is_own
        ):
            names.add(item.argval)
    return names


def _find_writes(
    function: types.FunctionType, attribute_names: set[str], mutable_names: set[str]
) -> Iterator[str]:
    """Yields a description of each statement of `function` that may modify shared state."""
    instructions = list(_list_instructions(function.__code__))
    for previous, item in itertools.pairwise(instructions):
        opcode, name = item.opname, item.argval
        if (
            opcode in ("STORE_GLOBAL", "DELETE_GLOBAL")
            or (opcode == "STORE_DEREF" and name in function.__code__.co_freevars)
            or (opcode == "STORE_ATTR" and previous.opname == "LOAD_GLOBAL")
            or (opcode == "STORE_ATTR" and name in attribute_names)
        ):
            yield f"assigns the shared variable {name}"
        is_random_function = previous.argval == "random" and opcode == "LOAD_ATTR"
        if is_random_function and name.islower() and name != "default_rng":
            yield f"uses the global generator of random.{name}()"
    for _, group in itertools.groupby(instructions, lambda item: item.line_number):
        line = list(group)
        loaded = {i.argval for i in line if i.opname in ("LOAD_GLOBAL", "LOAD_DEREF", "LOAD_ATTR")}
        if loaded & _MUTATING_METHODS or any(item.opname in _MUTATING_OPCODES for item in line):
            yield from (f"may modify the shared object {name}" for name in loaded & mutable_names)


def _list_instructions(code: types.CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _list_instructions(constant)


def _list_attributes(value: Any) -> list[tuple[str, Any]]:
    """Returns the attributes and methods of an object or class, without Python's own."""
    attributes = dict(getattr(value, "__dict__", {}))
    for key, item in vars(type(value)).items():
        if isinstance(item, types.MemberDescriptorType) and hasattr(value, key):  # A slot.
            attributes[key] = getattr(value, key)
    return [
        (key, item)
        for key, item in attributes.items()
        if key not in _IGNORED_ATTRIBUTES
        and (key in ("__init__", "__call__") or not key.startswith("__"))
    ]


def _unwrap_callable(value: Any) -> list[Any] | None:
    """Returns the functions and bound objects of a method, property or partial; otherwise None."""
    match value:
        case functools.partial():
            return [value.func, *value.args, *value.keywords.values()]
        case functools.cached_property():
            return [value.func]
        case property():
            return [value.fget, value.fset]
        case staticmethod() | classmethod():
            return [value.__func__]
        case types.MethodType():
            return [value.__func__, value.__self__]
        case types.BuiltinMethodType():
            return [value.__self__]
    return None


def _is_record(value: Any, is_shared: bool) -> bool:
    """Returns whether `value` is a library object whose attributes may be the caller's."""
    is_instance_layer = isinstance(value, gymnasium.Env) and not is_shared
    return is_instance_layer or isinstance(value, types.SimpleNamespace)


def _is_library_function(value: Any) -> bool:
    is_descriptor = hasattr(type(value), "__get__")  # Such as a slot or a named tuple's field.
    return (is_descriptor or hasattr(value, "__name__")) and not hasattr(value, "cache_info")


def _get_package(module_name: str | None) -> str:
    return str(module_name).partition(".")[0]


def _describe(value: Any, depth: int = _MAX_DIGEST_DEPTH) -> Any:
    """Returns a description of `value` that is the same in every process where it is equal."""
    if isinstance(value, (*_SCALARS, pathlib.PurePath, gymnasium.Space)):
        return repr(value)
    if isinstance(value, types.FunctionType):
        constants = [item for item in value.__code__.co_consts if isinstance(item, _SCALARS)]
        return value.__code__.co_code, constants
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return xxhash.xxh3_64_hexdigest(value.tobytes())
    if depth and isinstance(value, dict):
        return _describe(list(value.items()), depth)
    if depth and isinstance(value, list | tuple | collections.deque | set | frozenset):
        items = [ascii(_describe(item, depth - 1)) for item in value]
        return sorted(items) if isinstance(value, set | frozenset) else items
    return type(value).__name__
