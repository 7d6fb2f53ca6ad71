"""absl argument parsers for each setting type. Each takes flag text or a Python value."""

import json
import numbers
import os
import re
from collections.abc import Mapping
from typing import Any

from absl import flags

_MAX_MAGNITUDE = 2**63  # TensorFlow and NumPy store integers in 64 bits.
# 1,000,000 or 1 000 000 or 1'000'000, with an optional fraction.
_GROUPED_NUMBER = re.compile(r"[+-]?[1-9]\d{0,2}([,\s'\u2019])\d{3}(?:\1\d{3})*(?:\.\d+)?")
# 1.000.000, or 1.000 where a fraction is impossible.
_DOT_GROUPED_INTEGER = re.compile(r"[+-]?[1-9]\d{0,2}(?:\.\d{3})+")
_DECIMAL_COMMA = re.compile(r"[+-]?[\d.]+,\d+(?:[eE][+-]?\d+)?")
# In a list, 1,536 is one layer width or two. No plausible width exceeds 19,999.
AMBIGUOUS_SIZE_PAIR = re.compile(r"(?<![\d.])1?\d,\d{3}(?![\d.])")
_LEADING_ZERO_ITEM = re.compile(r"\d+,0\d+")
QUOTED_STRING = r"""(?<!\w)(?:"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')"""


class AmbiguousValueError(ValueError):
    """Flag text that has two plausible readings. The message names both."""


class BooleanParser(flags.BooleanParser):
    """absl's boolean parser, extended with yes and no."""

    def parse(self, argument: Any) -> bool:
        if isinstance(argument, str):
            argument = {"yes": "true", "no": "false"}.get(argument.lower(), argument)
        return super().parse(argument)


class IntegerParser(flags.IntegerParser):
    """absl's bounded integer parser, extended with exponents (5e3) and thousands separators."""

    def convert(self, argument: Any) -> int:
        if isinstance(argument, str) and _DOT_GROUPED_INTEGER.fullmatch(argument):
            if argument.count(".") == 1:
                raise AmbiguousValueError(
                    "the period may be a thousands separator or a decimal point. Write "
                    f"{argument.replace('.', '')} or {float(argument):g}"
                )
            argument = argument.replace(".", "")
        number = _convert_number(argument)
        if number != int(number):
            raise ValueError("Not an integer.")
        return int(number)


class FloatParser(flags.FloatParser):
    """absl's bounded float parser, restricted to finite values, with unambiguous commas allowed."""

    def convert(self, argument: Any) -> float:
        if isinstance(argument, str) and _DECIMAL_COMMA.fullmatch(argument):
            decimal = argument.replace(".", "").replace(",", ".")
            if not argument.lstrip("+-").startswith("0,"):
                raise AmbiguousValueError(
                    "the comma may be a decimal point, a thousands separator or a list separator. "
                    f"Write one number without commas, such as {decimal}"
                )
            argument = decimal
        return float(_convert_number(argument))


class StringParser(flags.ArgumentParser[str]):
    """Accepts a string or a path."""

    def parse(self, argument: Any) -> str:
        if not isinstance(text := os.fspath(argument), str):
            raise TypeError("Not a string.")
        return text


class OptionalParser(flags.ArgumentParser[Any]):
    """Accepts None, `none`, empty text, or a value of `parser`."""

    def __init__(self, *, parser: flags.ArgumentParser[Any]) -> None:
        self._parser = parser

    def parse(self, argument: Any) -> Any:
        is_none = argument is None or str(argument).lower() in ("", "none")
        return None if is_none else self._parser.parse(argument)


class JsonObjectParser(flags.ArgumentParser[dict[str, Any]]):
    """Accepts a JSON object or a JSON-serializable mapping, and returns a deep copy."""

    def parse(self, argument: Any) -> dict[str, Any]:
        value = json.loads(argument or "{}") if isinstance(argument, str) else argument
        if not isinstance(value, Mapping):
            raise TypeError("Not a JSON object.")
        return dict(json.loads(json.dumps(dict(value))))


class TupleParser(flags.ArgumentParser[tuple[Any, ...]]):
    """Accepts a sequence or comma-separated text, and parses each item with `item_parser`."""

    def __init__(self, *, item_parser: flags.ArgumentParser[Any]) -> None:
        self._item_parser = item_parser

    def parse(self, argument: Any) -> tuple[Any, ...]:
        if isinstance(argument, str):
            is_numeric = isinstance(self._item_parser, flags.IntegerParser | flags.FloatParser)
            argument = self._split_numbers(argument) if is_numeric else split_items(argument)
        return tuple(self._item_parser.parse(item) for item in argument)

    def _split_numbers(self, text: str) -> list[str]:
        if text[:1] + text[-1:] in ("()", "[]"):
            text = text[1:-1]
        is_size_list = (getattr(self._item_parser, "lower_bound", None) or 0) >= 1
        match = _LEADING_ZERO_ITEM.search(text)
        if match is None and is_size_list:
            match = AMBIGUOUS_SIZE_PAIR.search(text)
        if match:
            first, second = match[0].split(",")
            is_integer = isinstance(self._item_parser, flags.IntegerParser)
            joined = first + second if is_integer else f"{first}.{second}"
            raise AmbiguousValueError(
                f"{match[0]} may be one number or two. Write {joined} for one, or "
                f"'{first}, {int(second)}' for two"
            )
        if isinstance(self._item_parser, flags.FloatParser) and re.fullmatch(
            r"-?\d+,\d+(?:(?:,\s+|\s*;\s*|\s+)-?\d+,\d+)+", text
        ):
            raise AmbiguousValueError(
                "a comma may be a decimal point or a list separator. Write decimal points as "
                "periods and separate the numbers with commas"
            )
        items = split_items(text)
        if any(_GROUPED_NUMBER.fullmatch(item) for item in items):  # "64 128" is not 64128.
            raise ValueError("Missing comma.")
        return items


def split_items(text: str) -> list[str]:
    """Splits `text` at the commas outside brackets and quotes, and drops empty items.

    Raises:
        ValueError: The brackets are unbalanced.
    """
    items, start, depth = [], 0, 0
    for token in re.finditer(rf"{QUOTED_STRING}|[][(){{}},]", text):
        depth += (token[0] in "([{") - (token[0] in ")]}")
        if depth < 0:
            break
        if token[0] == "," and depth == 0:
            items.append(text[start : token.start()])
            start = token.end()
    if depth:
        raise ValueError("Unbalanced brackets.")
    return [item.strip() for item in [*items, text[start:]] if item.strip()]


def _convert_number(argument: Any) -> Any:
    """Returns `argument` as a finite number. Decimal integer text does not pass through float."""
    if isinstance(argument, str):
        if match := _GROUPED_NUMBER.fullmatch(argument):
            argument = argument.replace(match[1], "")
        argument = int(argument) if argument.isdecimal() else float(argument)
    if isinstance(argument, bool) or not isinstance(argument, numbers.Real):
        raise TypeError("Not a number.")
    number: Any = argument
    if not abs(number) < _MAX_MAGNITUDE:  # Also true for NaN.
        raise ValueError("Out of range.")
    return number
