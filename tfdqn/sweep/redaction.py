"""Removes credentials, secret settings and absolute paths from a sweep's error messages."""

import json
import os
import re
import urllib.parse
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from tfdqn.common.errors import TfdqnError
from tfdqn.config.redaction import REDACTED, redact_settings

_PUBLIC_URI_OPTIONS = ("region", "scheme", "endpoint_override", "allow_bucket_creation")
_URL = re.compile(r"\b[a-z][a-z0-9+.-]*://[^\s'\"]+", re.IGNORECASE)
# The directories of an absolute POSIX, Windows or home path. Names after the first may have spaces.
_ABSOLUTE_DIRECTORY = re.compile(
    r"""(?<![\w.>/\\])(?:~|[A-Za-z]:)?[/\\]+(?=[\w.])"""
    r"""(?:[^\s/\\'":,;]+(?: [^\s/\\'":,;]+)?[/\\]+)*"""
)
_WORD_MATCH_MAX_LENGTH = 5  # Shorter secrets would also match inside unrelated words and numbers.


def redact_uri(text: str, uri: str) -> str:
    """Returns `text` without the user information and private query values of `uri`."""
    scheme, separator, remainder = uri.partition("://")
    # Split by hand: a malformed URI, such as one with an unescaped "/" in its key, is secret too.
    user_info, _, location = remainder.rpartition("@")
    location, _, query = location.partition("?")
    if "?" in user_info and re.search(r"\?\w+=", user_info):  # The "@" is in the query.
        user_info, _, location = remainder.partition("?")[0].rpartition("@")
        query = remainder.partition("?")[2]
    options = (option.partition("=") for option in query.split("&"))
    secrets = [value for name, _, value in options if name not in _PUBLIC_URI_OPTIONS]
    secrets += [user_info, *re.split("[:/]", user_info)]
    public_uri = f"{scheme}{separator}{location}"
    secrets += [urllib.parse.unquote(secret) for secret in secrets]
    return _replace_secrets(text.replace(uri, public_uri), secrets) if uri else text


def describe_error(error: Exception, settings: Mapping[str, Any]) -> str:
    """Returns the redacted one-line description of the `error` of a trial with `settings`."""
    if not isinstance(error, TfdqnError):
        return redact_message(f"{type(error).__name__}: {error}", settings)
    has_overwrite_hint = "--overwrite" in str(error)
    hint = " A sweep never overwrites a run: delete the run instead." if has_overwrite_hint else ""
    return redact_message(f"{error}{hint}", settings)


def redact_message(message: str, settings: Mapping[str, Any]) -> str:
    """Returns the error `message` of a trial with `settings` as one line that is safe to share.

    Paths under `ckpt_dir` become relative to it, and other absolute paths keep only their last
    component. URLs and the values that `redact_settings` removes are replaced.
    """
    if checkpoint_root := settings.get("ckpt_dir"):
        message = message.replace(f"{checkpoint_root}{os.sep}", "")
    message = _URL.sub(REDACTED, redact_secrets(message, settings))
    return " ".join(_ABSOLUTE_DIRECTORY.sub(f"{REDACTED}/", message).split())


def redact_secrets(text: str, settings: Mapping[str, Any]) -> str:
    """Returns `text` without the values that `redact_settings` removes from `settings`."""
    settings = {name: value for name, value in settings.items() if name != "ckpt_dir"}
    return _replace_secrets(text, _find_secrets(settings, redact_settings(settings)))


def _find_secrets(value: Any, redacted: Any) -> Iterator[str]:
    """Yields, as text, the leaves of `value` that its `redacted` copy lacks."""
    if value == redacted or value is None or isinstance(value, bool):
        return
    if isinstance(value, Mapping):
        redacted = redacted if isinstance(redacted, Mapping) else {}
        for key, item in value.items():
            yield from _find_secrets(item, redacted.get(key))
            if redacted and key not in redacted:
                yield key
    elif isinstance(value, list | tuple):
        redacted_items = redacted if isinstance(redacted, list | tuple) else [None] * len(value)
        for item, redacted_item in zip(value, redacted_items, strict=True):
            yield from _find_secrets(item, redacted_item)
    else:
        text = str(value)
        yield from (text, repr(text)[1:-1], json.dumps(text)[1:-1], urllib.parse.quote(text, ""))
        # The string arguments of a wrapper, which is a single value.
        yield from (match[2] for match in re.finditer(r"""(['"])(.+?)\1""", text))


def _replace_secrets(text: str, secrets: Iterable[str]) -> str:
    patterns = [
        re.escape(secret)
        if len(secret) > _WORD_MATCH_MAX_LENGTH
        else rf"(?<!\w){re.escape(secret)}(?!\w)"
        for secret in sorted(set(secrets) - {""}, key=len, reverse=True)
    ]
    return re.sub("|".join(patterns), REDACTED, text) if patterns else text
