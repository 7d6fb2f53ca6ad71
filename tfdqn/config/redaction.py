"""Removes secrets and local paths from settings before they are shared."""

import ast
import re
from collections.abc import Mapping
from typing import Any

REDACTED = "<redacted>"

_SECRET_NAME = re.compile(
    r"key|token|secret|passw|passphrase|passcode|pwd|auth|cred|cookie|session|signature|private"
    r"|bearer|header|licen[sc]e|login|user|account|e_?mail|host|endpoint|address|webhook"
    r"|(?<![a-z])(?:pass|pw|pin|otp|psk|jwt|sas|dsn|salt|cert|ur[il])(?![a-z])",
    re.IGNORECASE,
)
# Text is kept only if it matches an allowlist, because a secret can be stored under any key.
_WORD = r"(?:[A-Z]?[a-z]{1,12}|[A-Z]{1,8})"
_PLAIN_VALUE = re.compile(rf"|{_WORD}(?:_{_WORD}){{0,2}}|\d{{1,3}}(?:x\d{{1,3}})+|[A-Za-z]\d\d?")
_MAX_VALUE_LENGTH = 20
_PLAIN_KEY = re.compile(r"\d{1,6}|(?:[A-Za-z][a-z]{0,19}\d{0,3}|[A-Z]{1,12}|\d{1,3}|[_-]){1,12}+")
_MAX_KEY_LENGTH = 40
_PATH_OR_URL = re.compile(
    r"""(?:^|[\s=:,;'"(\[])(?:[/\\~]|\.\.[/\\]|\$\{?HOME|%\w+%)|\w:[/\\]|\S@\S"""
)
_IMPORT_PATH = re.compile(r"[\w.]+(?::[\w.]+)?")


def redact_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Returns a copy of `settings` that is safe to share, with the same keys.

    `REDACTED` replaces absolute paths, home paths, URLs and addresses in any setting. In
    `env_kwargs` and in the arguments of `wrappers`, at any depth, it also replaces every value
    under a secret-like key and every string that is not a short plain identifier. The function is
    idempotent.
    """
    return {name: _redact_setting(name, value) for name, value in settings.items()}


def _redact_setting(name: str, value: Any) -> Any:
    if isinstance(value, Mapping):
        return _redact_argument(value)
    if isinstance(value, list | tuple):
        return type(value)(_redact_setting(name, item) for item in value)
    if value is None or isinstance(value, int | float) or value == "":
        return value
    if name == "wrappers":
        return _redact_wrapper(str(value))
    is_private = name == "env_kwargs" or name.endswith("_address")
    return REDACTED if is_private or _PATH_OR_URL.search(str(value)) else value


def _redact_argument(value: Any) -> Any:
    """Redacts one user-supplied argument of an environment or a wrapper, recursively."""
    if isinstance(value, Mapping):
        redacted = {}
        for index, (key, item) in enumerate(value.items()):
            if len(str(key)) > _MAX_KEY_LENGTH or not _PLAIN_KEY.fullmatch(str(key)):
                redacted[f"redacted_{index}"] = REDACTED
            else:
                redacted[key] = (
                    REDACTED if _SECRET_NAME.search(str(key)) else _redact_argument(item)
                )
        return redacted
    if isinstance(value, list | tuple):
        # A list can hold a name and its value, as in ["password", "swordfish"].
        if any(isinstance(item, str) and _SECRET_NAME.search(item) for item in value):
            return REDACTED
        return type(value)(map(_redact_argument, value))
    if value is None or isinstance(value, int | float):
        return value
    is_plain = (
        isinstance(value, str)
        and len(value) <= _MAX_VALUE_LENGTH
        and _PLAIN_VALUE.fullmatch(value)
        and not _SECRET_NAME.search(value)
    )
    return value if is_plain else REDACTED


def _redact_wrapper(wrapper: str) -> str:
    """Redacts the arguments of `module:Name(key=value, ...)` without evaluating any code."""
    import_path, parenthesis, arguments = wrapper.strip().partition("(")
    if not _IMPORT_PATH.fullmatch(import_path.strip()):
        return REDACTED
    if not parenthesis:
        return import_path
    try:
        match ast.parse(f"f({arguments}", mode="eval").body:
            case ast.Call(func=ast.Name(), args=[], keywords=keywords):
                kwargs = {keyword.arg: ast.literal_eval(keyword.value) for keyword in keywords}
            case _:
                return f"{import_path}({REDACTED})"
    except SyntaxError, ValueError, TypeError:
        return f"{import_path}({REDACTED})"
    pairs = (f"{key}={value!r}" for key, value in _redact_argument(kwargs).items())
    return f"{import_path}({', '.join(pairs)})"
