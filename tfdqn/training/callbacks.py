"""Callbacks, through which a program observes, logs to and stops a run."""

import inspect
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from tfdqn.common.errors import TfdqnError, format_suggestion
from tfdqn.common.records import EpisodeRecord, EvaluationRecord, ProgressRecord
from tfdqn.common.specs import EnvSpec
from tfdqn.config.schema import ResolvedConfig

if TYPE_CHECKING:
    from tfdqn.agent.policy import Policy


class StopTraining(Exception):
    """Raise it in a callback to save and return from `train`, with stop_reason "callback"."""


class RunAccess(Protocol):
    """What a callback may do to the run that it is attached to."""

    def log_scalar(self, name: str, value: float) -> None: ...

    def get_policy(self) -> Policy: ...


class Callback:
    """The base class of callbacks. Override the `on_*` methods that you need.

    An exception in one of them stops the run after the current step, saves it, and is raised
    from `train`.
    """

    _tfdqn_run: RunAccess | None = None

    def on_start(self, config: ResolvedConfig, spec: EnvSpec, step: int) -> None:
        """Called when training starts or resumes at `step`, with the resolved settings."""

    def on_step(self, step: int, q: np.ndarray, render: Callable[[], np.ndarray]) -> None:
        """Called after every environment has stepped, with the first one's Q and renderer."""

    def on_episode(self, record: EpisodeRecord) -> None:
        """Called when a training episode has ended."""

    def on_episode_info(self, record: EpisodeRecord, info: dict[str, Any]) -> None:
        """Called after `on_episode`, with the `info` of the episode's final step."""

    def on_progress(self, record: ProgressRecord, q: np.ndarray) -> None:
        """Called every `log_steps`. `q` (updates, batch_size) is that of the newest batches."""

    def on_evaluation(self, record: EvaluationRecord, clip: list[np.ndarray]) -> None:
        """Called after an evaluation. For Atari, `clip` holds RGB frames every `video_steps`."""

    def on_save(self, step: int, run_dir: Path) -> None:
        """Called when `run_dir` holds a complete checkpoint of `step`."""

    def on_stop(self) -> None:
        """Called when training ends, also after an error."""

    def log_scalar(self, name: str, value: float) -> None:
        """Logs a number at the current step, to TensorBoard and scalars.csv."""
        self._get_run().log_scalar(name, value)

    def get_policy(self) -> Policy:
        """Returns the greedy policy with the current weights, which training keeps updating."""
        return self._get_run().get_policy()

    def _get_run(self) -> RunAccess:
        if self._tfdqn_run is None:
            raise TfdqnError(
                "This callback is not attached. Pass it to tfdqn.train(callbacks=...)."
            )
        return self._tfdqn_run


def check_callback(callback: object) -> None:
    """Raises TfdqnError unless `callback` is an instance whose methods accept their events."""
    if isinstance(callback, type) or not hasattr(callback, "on_start"):
        name = getattr(callback, "__name__", type(callback).__name__)
        raise TfdqnError(
            f"train() cannot take {name} as a callback. Subclass tfdqn.Callback, and pass an "
            "instance: callbacks=[MyCallback()]."
        )
    class_name = type(callback).__name__
    events = {name: method for name, method in vars(Callback).items() if name.startswith("on_")}
    has_handler = False
    for name, default in events.items():
        handler = getattr(callback, name, None)
        if handler is None or getattr(handler, "__func__", None) is default:
            continue
        has_handler, parameters = True, list(inspect.signature(default).parameters)
        try:
            inspect.signature(handler, follow_wrapped=False).bind(*parameters[1:])
        except TypeError:
            expected = f"{name}({', '.join(parameters)})"
            raise TfdqnError(f"{class_name}.{name} must be defined as {expected}.") from None
    unknown = [name for name in dir(callback) if name.startswith("on_") and name not in events]
    if unknown and not has_handler:  # Beside a real handler, it may be a helper method.
        hint = format_suggestion(unknown[0], events) or f" The events are {', '.join(events)}."
        raise TfdqnError(f"{class_name}.{unknown[0]} is not an event, so it is never called.{hint}")


class CallbackList:
    """Dispatches events, and defers exceptions until the run is in a state that can be saved.

    Attributes:
        has_requested_stop: Whether a callback raised `StopTraining`.
        has_failed: Whether one raised another exception.
    """

    def __init__(self, callbacks: Sequence[Callback], run: RunAccess) -> None:
        self.has_requested_stop = self.has_failed = False
        self._callbacks, self._run = callbacks, run
        self._started: list[Callback] = []
        self._error: BaseException | None = None

    def start(self, config: ResolvedConfig, spec: EnvSpec, step: int) -> None:
        """Attaches the callbacks and calls their `on_start`."""
        for callback in self._callbacks:
            _attach_run(callback, self._run)
            self._started.append(callback)
            try:
                callback.on_start(config, spec, step)
            except StopTraining:
                self.has_requested_stop = True

    def notify(self, method: str, *args: Any) -> None:
        """Calls the method of that name on every callback."""
        for callback in self._started:
            try:
                if handler := getattr(callback, method, None):
                    handler(*args)
            except StopTraining:
                self.has_requested_stop = True
            except BaseException as error:
                self.has_failed, self._error = True, self._error or error

    def stop(self) -> None:
        """Calls `on_stop`, detaches the callbacks, and raises the first deferred exception."""
        self.notify("on_stop")
        for callback in self._started:
            _attach_run(callback, None)
        if self._error:
            raise self._error


def _attach_run(callback: object, run: RunAccess | None) -> None:
    if isinstance(callback, Callback):
        vars(callback)["_tfdqn_run"] = run  # Also works if the subclass is a frozen dataclass.
