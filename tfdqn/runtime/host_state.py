"""Context managers that restore the process-wide state of the program that calls tfdqn."""

import contextlib
import logging
import os
import random
import signal
import threading
from collections.abc import Iterator, Mapping


@contextlib.contextmanager
def preserve_environ() -> Iterator[None]:
    """Restores os.environ on exit. Importing OpenCV, Gymnasium, joblib or TensorFlow changes it."""
    saved = dict(os.environ)
    try:
        yield
    finally:
        for name in os.environ.keys() - saved.keys():
            del os.environ[name]
        os.environ.update(saved.items() - os.environ.items())


@contextlib.contextmanager
def override_environ(variables: Mapping[str, str]) -> Iterator[None]:
    """Sets environment variables, and restores only those on exit."""
    original = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            os.environ.pop(name, None)
        os.environ.update(original)


def set_environ_defaults(defaults: Mapping[str, str]) -> contextlib.AbstractContextManager[None]:
    """Returns a context that sets the environment variables in `defaults` that are unset."""
    return override_environ({k: value for k, value in defaults.items() if k not in os.environ})


@contextlib.contextmanager
def preserve_random_state() -> Iterator[None]:
    """Restores the state of the `random` module on exit."""
    state = random.getstate()
    try:
        yield
    finally:
        random.setstate(state)


@contextlib.contextmanager
def preserve_signal_handler(number: signal.Signals) -> Iterator[None]:
    """Restores the handler of signal `number` on exit, in the main thread."""
    handler = signal.getsignal(number)  # None if it was not installed from Python.
    try:
        yield
    finally:
        if threading.current_thread() is threading.main_thread():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)


@contextlib.contextmanager
def preserve_root_logger() -> Iterator[None]:
    """Prevents library code from configuring the root logger.

    absl.logging calls logging.basicConfig() for any message if the root logger has no handler, and
    TensorFlow logs through absl at every save. The temporary handler behaves as logging.lastResort.
    """
    if logging.root.handlers:
        yield
        return
    handler = logging.StreamHandler()
    handler.setLevel(logging.WARNING)
    logging.root.addHandler(handler)
    try:
        yield
    finally:
        logging.root.removeHandler(handler)
