"""Keeps a command running when its standard streams are closed or broken."""

import contextlib
import errno
import os
import sys
from collections.abc import Iterable, Iterator
from typing import Any, TextIO

# No reader is left: a broken pipe (EINVAL on Windows), a hung-up terminal, a closed descriptor.
DISCONNECTED_ERRNOS = (errno.EPIPE, errno.EINVAL, errno.ECONNRESET, errno.EIO, errno.EBADF)


class FaultTolerantStream:
    """A proxy for a text or binary stream that discards the output that cannot be written."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    @property
    def buffer(self) -> FaultTolerantStream:
        return FaultTolerantStream(self._stream.buffer)

    def write(self, data: str | bytes) -> int:
        with contextlib.suppress(OSError, ValueError):  # A closed file raises ValueError.
            self._stream.write(data)
        return len(data)

    def writelines(self, lines: Iterable[str | bytes]) -> None:
        for line in lines:
            self.write(line)

    def flush(self) -> None:
        with contextlib.suppress(OSError, ValueError):
            self._stream.flush()


def open_missing_streams() -> None:
    """Connects each standard stream that was closed at startup to the null device.

    Otherwise a checkpoint or log file would receive descriptor 1 or 2, and with it the output of
    native libraries.
    """
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:  # The lowest free descriptor.
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
    for descriptor, name, mode in [(0, "stdin", "r"), (1, "stdout", "w"), (2, "stderr", "w")]:
        if getattr(sys, name) is None:
            stream = os.fdopen(descriptor, mode, errors="backslashreplace", closefd=False)
            setattr(sys, name, stream)


@contextlib.contextmanager
def redirect_to_stderr() -> Iterator[None]:
    """Sends sys.stdout and sys.stderr to a fault-tolerant standard error.

    Environments and exporters print to standard output, which is reserved for results.
    """
    stream: Any = FaultTolerantStream(sys.stderr)
    with contextlib.redirect_stderr(stream), contextlib.redirect_stdout(stream):
        yield


def flush_or_discard(stream: TextIO) -> None:
    """Flushes `stream`. A failed flush at interpreter exit would change the exit status to 120."""
    if stream.closed:
        return
    try:
        stream.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
