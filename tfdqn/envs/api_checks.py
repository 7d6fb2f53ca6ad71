"""Checks what an environment returns against the Gymnasium API, with one-line errors."""

import inspect
import math
import reprlib
from typing import Any, NoReturn

import gymnasium
import numpy as np

from tfdqn.common.errors import TfdqnError

_RESULT_FIELDS = {
    "reset": ("observation", "info"),
    "step": ("observation", "reward", "terminated", "truncated", "info"),
}


class ApiChecker:
    """Validates one environment's return values. `env_id` names it in errors."""

    def __init__(self, env_id: str) -> None:
        self._env_id = env_id

    def check_interface(self, env: Any) -> None:
        """Requires both spaces, and a `reset` that accepts a seed."""
        for name in ("observation_space", "action_space", "reset", "step"):
            if getattr(env, name, None) is None:
                raise TfdqnError(
                    f"{self._env_id} must be a gymnasium.Env with the attribute {name}, but "
                    f"{type(env).__name__} has none."
                )
        for name in ("observation_space", "action_space"):
            if not isinstance(space := getattr(env, name), gymnasium.Space):
                raise TfdqnError(
                    f"{name} of {self._env_id} must be a gymnasium.spaces.Space, got "
                    f"{type(space).__module__}.{type(space).__name__}."
                )
        signature = inspect.signature(getattr(env, "unwrapped", env).reset)
        try:
            signature.bind(seed=0)
        except TypeError:
            raise TfdqnError(
                f"{self._env_id} must define reset(self, *, seed=None, options=None), but has "
                f"reset{signature}."
            ) from None

    def check_result(self, method: str, result: Any) -> None:
        """Requires the tuple that `reset` or `step` returns, ending with an info dictionary."""
        fields = _RESULT_FIELDS[method]
        is_sequence = isinstance(result, tuple | list)
        if not is_sequence or len(result) != len(fields):
            actual = f"{len(result)} values" if is_sequence else _format_value(result)
            self._fail(method, f"{len(fields)} values ({', '.join(fields)})", actual)
        if not isinstance(result[-1], dict | None):
            expected = f"a dict as info in ({', '.join(fields)})"
            self._fail(method, expected, _format_value(result[-1]))

    def explain_exception(self, method: str, error: Exception) -> None:
        """Raises TfdqnError if a Gymnasium wrapper failed on a malformed call or result.

        Any other exception is the environment's own, and gets a note.
        """
        module = inspect.getinnerframes(error.__traceback__, 0)[-1].frame.f_globals.get("__name__")  # type: ignore[arg-type]
        if isinstance(error, NotImplementedError) and module == "gymnasium.core":
            raise TfdqnError(f"{self._env_id} must implement {method}().") from None
        is_malformed = "unpack" in str(error) or "unexpected keyword argument" in str(error)
        if is_malformed and str(module).startswith("gymnasium.") and method != "render":
            fields = _RESULT_FIELDS[method]
            expected = f"{len(fields)} values ({', '.join(fields)})"
            if method == "reset":
                expected += " and accept seed and options"
            self._fail(method, expected, f"this error in a wrapper: {error}")
        error.add_note(f"Raised by {method}() of the environment {self._env_id}.")

    def convert_reward(self, reward: Any) -> float:
        """Accepts a finite number, or an array of one."""
        value = reward if isinstance(reward, float | int) else _get_scalar(reward)
        if value is None or not math.isfinite(value):
            self._fail("step", "one finite number as reward", _format_value(reward))
        return float(value)

    def convert_flag(self, name: str, flag: Any) -> bool:
        """Accepts a boolean, 0 or 1, or an array of one."""
        value = flag if isinstance(flag, bool) else _get_scalar(flag)
        if value not in (0, 1):
            self._fail("step", f"a bool as {name}", _format_value(flag))
        return bool(value)

    def convert_rgb_frame(self, rendered: Any) -> np.ndarray:
        """Returns uint8 RGB for a gray, RGB or RGBA frame. Floats up to 1 are scaled to 255."""
        frame = np.asarray(rendered)
        is_image = frame.ndim >= 2 and frame.shape[2:] in ((), (1,), (3,), (4,))
        if frame.dtype.kind not in "biuf" or not is_image:
            raise TfdqnError(
                f"{self._env_id} draws no frames: render() must return an array shaped (height, "
                f"width, 3), got {_format_value(rendered)}."
            )
        frame = np.atleast_3d(frame)[..., :3]
        if frame.dtype.kind in "bf" and frame.max() <= 1 + 1e-6:
            frame = np.round(255.0 * frame)
        return np.broadcast_to(frame.clip(0, 255), (*frame.shape[:2], 3)).astype(np.uint8)

    def _fail(self, method: str, expected: str, actual: str) -> NoReturn:
        raise TfdqnError(f"{method}() of {self._env_id} must return {expected}, got {actual}.")


def _get_scalar(value: Any) -> float | None:
    if isinstance(value, tuple | list) and len(value) != 1:  # It may be ragged.
        return None
    array = np.asarray(value)
    return float(array.item()) if array.size == 1 and array.dtype.kind in "biuf" else None


def _format_value(value: Any) -> str:
    if isinstance(value, np.ndarray) and value.size != 1:
        return f"an array shaped {value.shape}"
    return " ".join(reprlib.repr(value).split())
