"""The syntax of a flag file: converts its lines to command-line arguments, and quotes values."""

import json
import re

from tfdqn.config.value_parsers import QUOTED_STRING

_DASH = "[\u2013\u2014]"  # Word processors replace -- with an en dash or an em dash.
_TOKEN = re.compile(
    rf"{QUOTED_STRING}|(?P<comment>(?:^|\s)(?:#|//))"
    rf"|(?P<separator>[,;]?\s+(?=--[A-Za-z]|(?:-|{_DASH})[A-Za-z][\w-]*=))"
)
_FLAG = re.compile(rf"(?:--?|{_DASH})(?P<name>\w[\w.-]*)(?:(?:\s*=\s*|\s+)(?P<value>.*))?")
_ASSIGNMENT = re.compile(r"\s(\w+)=")
_QUOTE_PAIRS = ('""', "''", "\u201c\u201d", "\u2018\u2019")


def split_line(line: str) -> list[tuple[str, str | None]]:
    """Returns the name and the still quoted value of each flag on `line`; None is no value.

    Raises:
        ValueError: The line contains text that is neither a flag nor a comment.
    """
    line = re.sub(r"(^|\s)\\$", "", line.strip())  # A shell line continuation.
    pieces, start, end = [], 0, len(line)
    for token in _TOKEN.finditer(line):
        if token["comment"]:
            end = token.start()
            break
        if token["separator"]:
            pieces.append(line[start : token.start()])
            start = token.end()
    pairs = []
    for piece in filter(None, map(str.strip, [*pieces, line[start:end]])):
        if (match := _FLAG.fullmatch(piece)) is None:
            raise ValueError(f"expected --name=value, not {piece!r}")
        pairs.append((match["name"], match["value"]))
    return pairs


def find_assignments(value: str) -> list[str]:
    """Returns each `name` that occurs as ` name=` outside the quoted parts of `value`."""
    return _ASSIGNMENT.findall(re.sub(QUOTED_STRING, "", value))


def quote_value(text: str) -> str:
    """Returns `text`, quoted as a JSON string if a flag file would otherwise alter it."""
    has_syntax = re.search(rf"#|\s(?:-|//|\\$|{_DASH})|^['\"\u201c\u2018]", text)
    is_plain = text.isprintable() and not has_syntax and not find_assignments(text)
    return text if is_plain else json.dumps(text)


def unquote_value(text: str) -> str:
    """Returns `text` without its enclosing quotes, if it has any."""
    if len(text) < 2 or text[0] + text[-1] not in _QUOTE_PAIRS:
        return text
    if re.match(r'"[A-Za-z]:\\(?!\\)', text):  # In "C:\temp", \t is not an escape sequence.
        return text[1:-1]
    try:
        return str(json.loads(text))
    except ValueError:  # Single quotes, or backslashes that are not escape sequences.
        return text[1:-1]
