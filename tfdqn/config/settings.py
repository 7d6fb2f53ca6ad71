"""Setting declarations, and the typed absl flags generated from them."""

import dataclasses
import enum
import functools
import json
import math
import numbers
import os
import types
import typing
from collections.abc import Callable, Mapping
from typing import Any

from absl import flags

from tfdqn.common.errors import TfdqnError, format_suggestion
from tfdqn.config import value_parsers

_TYPE_DESCRIPTIONS: dict[Any, str] = {
    str: "a string",
    bool: "true or false",
    int: "an integer",
    float: "a number",
    dict: "a JSON object",
    tuple[str, ...]: "comma-separated names",
    tuple[int, ...]: "comma-separated integers",
    tuple[float, ...]: "comma-separated numbers",
}
_PYTHON_TYPES: dict[Any, Any] = {
    str: (str, os.PathLike),
    bool: bool,
    int: numbers.Real,
    float: numbers.Real,
    dict: Mapping,
}


class Scope(enum.Enum):
    """Whether a setting is stored with a run, and whether a resume may change it."""

    FIXED = "fixed"  # Stored; it affects learning, so it cannot change.
    FREE = "free"  # Stored; a resume may change it.
    ONCE = "once"  # Not stored; it applies to one command.


@dataclasses.dataclass(frozen=True)
class Setting:
    """The declaration of one flag and `Config` field.

    Each `*_default` replaces `default` in the case that it names; None means no replacement.
    `minimum`, `maximum` and `positive` apply to a number, or to each item of a tuple.
    """

    default: Any
    help: str
    group: str
    scope: Scope
    minimum: float = -math.inf
    maximum: float = math.inf
    positive: bool = False
    choices: tuple[str, ...] = ()
    atari_default: Any = None  # For Atari with the built-in feedforward network and no dataset.
    gym_default: Any = None  # Outside Atari.
    vector_default: Any = None  # For observations that are not images.
    grid_default: Any = None  # For small grids and board planes.
    recurrent_default: Any = None  # With recurrent_units > 0.
    downsampled_default: Any = None  # For images with downsample > 1, which Atari's default to.
    is_atari_only: bool = False  # Outside Atari, only gym_default is valid.
    is_play_override: bool = False  # Fixed for training, but `play` may use another value.
    name: str = ""
    type: Any = None

    @property
    def conditional_defaults(self) -> dict[str, Any]:
        """The replacements of `default`, by a description of their case."""
        values = {
            "for Atari": self.atari_default,
            "outside Atari": self.gym_default,
            "without images": self.vector_default,
            "for grids": self.grid_default,
            "if recurrent": self.recurrent_default,
            "if downsampled": self.downsampled_default,
        }
        return {case: value for case, value in values.items() if value is not None}

    def parse(self, text: str) -> Any:
        """Returns the validated value of `--name=text`, or raises TfdqnError."""
        value = self._convert(text.strip())
        self._validate(value)
        return value

    def check(self, value: Any) -> Any:
        """Returns the Python `value` converted to this setting's type, or raises TfdqnError."""
        # The parsers also accept flag text for any type, which is a mistake in Python.
        if value is not None and not _has_type(value, self._value_type):
            raise self._make_error(value)
        value = self._convert(value)
        self._validate(value)
        return value

    def define_flag(self, flag_values: flags.FlagValues) -> None:
        """Adds this setting's typed flag and validator to `flag_values`.

        The flag's default is None, because defaults are applied when the Config is resolved.
        """
        flag_values[self.name] = _SettingFlag(self)
        if self.positive:  # absl's parsers have inclusive bounds only.
            flags.register_validator(self.name, self._validate, flag_values=flag_values)

    @functools.cached_property
    def parser(self) -> flags.ArgumentParser[Any]:
        """The absl parser that enforces this setting's type, inclusive bounds and choices."""
        parser = self._make_parser(self._value_type)
        is_optional = self._value_type != self.type
        return value_parsers.OptionalParser(parser=parser) if is_optional else parser

    @property
    def allowed(self) -> str:
        """A description of the valid values, such as `a number from 0 to 1`."""
        if self.choices and self._value_type is str:
            return "one of " + ", ".join(self.choices)
        description = _TYPE_DESCRIPTIONS[self._value_type]
        if self.maximum < math.inf:
            start = "above 0 and up" if self.positive else f"from {self.minimum:,}"
            description += f" {start} to {self.maximum:,}"
        elif self.positive:
            description += " above 0"
        elif self.minimum > -math.inf:
            description += f" of at least {self.minimum:,}"
        return description if self._value_type == self.type else f"{description} or none"

    @functools.cached_property
    def _value_type(self) -> Any:
        """`type` without `| None`."""
        is_optional = isinstance(self.type, types.UnionType)
        return typing.get_args(self.type)[0] if is_optional else self.type

    def _make_parser(self, value_type: Any) -> flags.ArgumentParser[Any]:
        if typing.get_origin(value_type) is tuple:
            item_parser = self._make_parser(typing.get_args(value_type)[0])
            return value_parsers.TupleParser(item_parser=item_parser)
        if self.choices:
            return flags.EnumParser(self.choices, case_sensitive=False)
        bounds: Any = (self.minimum, self.maximum)
        factories: dict[Any, Callable[[], flags.ArgumentParser[Any]]] = {
            str: value_parsers.StringParser,
            bool: value_parsers.BooleanParser,
            dict: value_parsers.JsonObjectParser,
            int: lambda: value_parsers.IntegerParser(*bounds),
            float: lambda: value_parsers.FloatParser(*bounds),
        }
        return factories[value_type]()

    def _convert(self, argument: Any) -> Any:
        try:
            return self.parser.parse(argument)
        except value_parsers.AmbiguousValueError as error:
            raise TfdqnError(f"--{self.name}={argument} is ambiguous: {error}.") from None
        except ValueError, TypeError, AttributeError:  # EnumParser calls str methods on anything.
            raise self._make_error(argument) from None

    def _validate(self, value: Any) -> bool:
        """The absl validator for `positive`: returns True, or raises TfdqnError."""
        items = value if isinstance(value, tuple) else [value]
        if self.positive and any(item is not None and item <= 0 for item in items):
            raise self._make_error(value)
        return True

    def _make_error(self, value: Any) -> TfdqnError:
        hint = format_suggestion(value, self.choices) if isinstance(value, str) else ""
        return TfdqnError(f"--{self.name} must be {self.allowed}, not {value!r}.{hint}")


class _SettingFlag(flags.Flag[Any]):
    """An absl flag that reports invalid values with its setting's error message."""

    def __init__(self, setting: Setting) -> None:
        is_boolean = setting._value_type is bool
        super().__init__(setting.parser, None, setting.name, None, setting.help, boolean=is_boolean)
        self._setting = setting

    def parse(self, argument: Any) -> None:
        self.value = self._setting._convert(argument.strip())
        self.present += 1


def _has_type(value: Any, value_type: Any) -> bool:
    if typing.get_origin(value_type) is tuple:
        item_type = typing.get_args(value_type)[0]
        return isinstance(value, list | tuple) and all(_has_type(item, item_type) for item in value)
    return isinstance(value, _PYTHON_TYPES[value_type])


def group(name: str, scope: Scope) -> Callable[..., Any]:
    """Returns a function that declares a dataclass field as a setting of the help group `name`."""

    def declare_setting(default: Any, help: str, *, scope: Scope = scope, **options: Any) -> Any:
        setting = Setting(default, help, name, scope, **options)
        return dataclasses.field(default_factory=lambda: default, metadata={"setting": setting})

    return declare_setting


def collect_settings(cls: Any) -> dict[str, Setting]:
    """Returns the settings that the dataclass `cls` declares, by name."""
    return {
        field.name: dataclasses.replace(field.metadata["setting"], name=field.name, type=field.type)
        for field in dataclasses.fields(cls)
    }


def format_value(value: Any) -> str:
    """Returns the text that `Setting.parse` converts back to `value`."""
    if isinstance(value, bool) or value is None:
        return str(value).lower()
    if isinstance(value, list | tuple):
        items = [format_value(item) for item in value]
        text = ",".join(items)
        return ", ".join(items) if value_parsers.AMBIGUOUS_SIZE_PAIR.search(text) else text
    return json.dumps(value) if isinstance(value, dict) else str(value)
