"""Handles termination signals, so that a command can save and shut down before it exits."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator
from types import FrameType

from tfdqn.runtime.host_state import preserve_signal_handler

_SIGNAL_NAMES = ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK")  # The last two depend on the platform.


@contextlib.contextmanager
def handle_interrupts(handler: Callable[[int, FrameType | None], object]) -> Iterator[None]:
    """Installs `handler` for every termination signal. Has no effect outside the main thread."""
    with contextlib.ExitStack() as exit_stack:
        if threading.current_thread() is threading.main_thread():
            for number in (getattr(signal, n) for n in _SIGNAL_NAMES if hasattr(signal, n)):
                # Under nohup, a hangup must not stop training.
                if number.name != "SIGHUP" or signal.getsignal(number) != signal.SIG_IGN:
                    exit_stack.enter_context(preserve_signal_handler(number))
                    signal.signal(number, handler)
        yield


@contextlib.contextmanager
def defer_interrupts() -> Iterator[Callable[[], bool]]:
    """Yields a function that returns whether a signal has arrived. The third is not deferred."""
    received: list[signal.Signals] = []

    def record_signal(number: int, frame: object) -> None:
        received.append(signal.Signals(number))
        # One Ctrl-C can arrive twice, from the terminal and from a parent process, and a closing
        # terminal can send any number of hangups.
        if sum(item.name != "SIGHUP" for item in received) == 2:
            exit_stack.close()

    with contextlib.ExitStack() as exit_stack:
        exit_stack.enter_context(handle_interrupts(record_signal))
        yield lambda: bool(received)
