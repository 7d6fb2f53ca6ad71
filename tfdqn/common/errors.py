"""Errors that a user can fix. The command line prints them without a traceback."""

import difflib
import importlib.util
import sys
import traceback
from collections.abc import Iterable

# The packages through which tfdqn reads and writes files.
_IO_PACKAGES = sys.stdlib_module_names | {
    *("tfdqn", "PIL", "av", "filelock", "h5py", "jinja2", "keras", "matplotlib", "numpy", "onnx"),
    *("optuna", "psutil", "pyarrow", "pygame", "ray", "tensorboard", "tensorflow", "tf2onnx"),
}


class TfdqnError(Exception):
    """An invalid input or a failure whose one-line message names the cause and the fix."""


class CorruptFileError(TfdqnError):
    """A file of a run is missing, truncated or fails its checksum."""


class RunBusyError(TfdqnError):
    """Another process is writing to the run."""


class WorkerError(TfdqnError):
    """An environment worker has timed out or died. The run's state can still be saved."""


class EpisodeLostError(WorkerError):
    """A worker has been restarted, and could not reproduce its episodes."""


class RemoteTraceback(Exception):
    """The `__cause__` of an environment's exception in a worker, with its traceback as text."""


def is_raised_by_user_code(error: BaseException) -> bool:
    """Returns whether `error` propagated through an environment, a callback or a custom part.

    Only the frames below the `except` clause that caught `error` are examined.
    """
    if isinstance(error.__cause__, RemoteTraceback):
        return True
    for frame, _ in traceback.walk_tb(error.__traceback__):
        module_name = frame.f_globals.get("__package__") or frame.f_globals.get("__name__", "")
        if module_name.partition(".")[0] not in _IO_PACKAGES:
            return True
    return False


def format_suggestion(name: str, known: Iterable[str], prefix: str = "") -> str:
    """Returns ' Did you mean ...?' with the most similar `known` names, or '' if there are none."""
    by_lower = {candidate.lower(): candidate for candidate in known}
    nearest = difflib.get_close_matches(name.lower(), by_lower, n=3)
    if not nearest:
        return ""
    return f" Did you mean {' or '.join(prefix + by_lower[match] for match in nearest)}?"


def require_extra(extra: str, *modules: str) -> None:
    """Raises TfdqnError, with the command that installs `extra`, if any of `modules` is missing."""
    for module in modules:
        if importlib.util.find_spec(module) is None:
            raise TfdqnError(
                f"{module} is not installed. In the tfdqn source directory, run: "
                f"pip install '.[{extra}]'"
            )
