"""`tfdqn.train`: accepts settings in several forms, and shows progress in a notebook."""

from collections.abc import Iterable, Mapping
from typing import Any

from tfdqn.api import notebook
from tfdqn.common.errors import TfdqnError
from tfdqn.config.schema import Config
from tfdqn.training import train as training
from tfdqn.training.callbacks import Callback, check_callback
from tfdqn.training.parts import Parts
from tfdqn.training.result import Result

_USAGE = 'Call it as train(Config(game="name"), Parts(env=MyEnv), callbacks=[MyCallback()]).'


def train(
    config: Config | Mapping[str, Any] | str | None = None,
    parts: Parts | None = None,
    callbacks: Iterable[Callback] | Callback | None = (),
    *,
    start_time: float | None = None,
    **settings: Any,
) -> Result:
    """Trains the run that the settings name, and resumes it if it exists.

    SIGINT, SIGTERM and SIGHUP save the run and return. Progress is shown only in a notebook.

    Args:
        config: The settings, a dict of them, or only the value of `game`.
        parts: Custom components.
        callbacks: Receive the run's events.
        start_time: The `time.monotonic()` from which seconds are counted; by default, now.
        **settings: Keywords of `Config`, which override `config`.

    Raises:
        TfdqnError: The settings, the environment or the run directory is invalid.
    """
    if misplaced := sorted(settings.keys() & {"env", "network", "replay", "loss"}):
        raise TfdqnError(f"{misplaced[0]} is a part. Pass parts=tfdqn.Parts({misplaced[0]}=...).")
    if not isinstance(parts, Parts | None):
        raise TfdqnError(f"train() cannot take {_describe_type(parts)} as parts. {_USAGE}")
    request = _convert_config(config).replace(**settings)
    if not isinstance(callbacks, Iterable):
        callbacks = [] if callbacks is None else [callbacks]
    callback_list = list(callbacks)
    for callback in callback_list:
        check_callback(callback)
    if not notebook.is_active():
        return training.train(request, parts, callback_list, start_time=start_time)
    progress = notebook.NotebookProgress()
    result = training.train(request, parts, [progress, *callback_list], start_time=start_time)
    progress.show_result(result)
    return result


def _convert_config(config: object) -> Config:
    match config:
        case Config():
            return config
        case str():
            return Config(game=config)
        case Mapping():
            return Config(**config)
        case None:
            return Config()
    raise TfdqnError(f"train() cannot take {_describe_type(config)} as config. {_USAGE}")


def _describe_type(value: object) -> str:
    return f"the class {value.__name__}" if isinstance(value, type) else type(value).__name__
