"""Workers as local processes, which return frames through shared memory."""

import contextlib
import json
import mmap
import multiprocessing
import multiprocessing.reduction
import os
import pickle
import select
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import IO, Any

import numpy as np

from tfdqn.common.errors import TfdqnError, WorkerError
from tfdqn.common.specs import EnvSpec
from tfdqn.envs.workers.server import Failure, Reply, Request
from tfdqn.envs.workers.transport import WorkerExitError

IS_SUPPORTED = hasattr(os, "fork")
_MAX_POLL_MILLISECONDS = 2**31 - 1
_LAUNCHER_SCRIPT = """
import json, sys
sys.path[:], *arguments = json.loads(sys.argv.pop())
from tfdqn.envs.workers.launcher import run_launcher
run_launcher(*arguments)
"""


class ProcessLauncher:
    """Starts and kills worker processes, through a fork server that it starts on first use."""

    def __init__(self, spec: EnvSpec) -> None:
        if not IS_SUPPORTED:
            raise TfdqnError("Worker processes need Linux or macOS. Pass --env_workers=0.")
        fields = [(name, entry.dtype, entry.shape) for name, entry in spec.entries.items()]
        self._frame_dtype = np.dtype(fields, align=True)
        self._process: subprocess.Popen[bytes] | None = None
        self._worker_pids: set[int] = set()

    def start_worker(self, env_count: int) -> ProcessTransport:
        """Returns a new worker with shared memory for `env_count` frames."""
        connection, worker_connection = multiprocessing.Pipe()
        with worker_connection, _open_anonymous_file() as file:
            # Unlike truncate, a write fails here if memory is short, and not later with SIGBUS.
            file.write(bytes(env_count * self._frame_dtype.itemsize))
            file.flush()
            frames = np.frombuffer(mmap.mmap(file.fileno(), 0), self._frame_dtype)
            command = ("start", self._frame_dtype)
            if not (pid := self._run_command(command, worker_connection.fileno(), file.fileno())):
                self._start_launcher()
                pid = self._run_command(command, worker_connection.fileno(), file.fileno())
        if not pid:
            raise WorkerError("Cannot start a worker process. Pass --env_workers=0.")
        self._worker_pids.add(pid)
        return ProcessTransport(self, pid, connection, frames)

    def kill_worker(self, pid: int) -> int | None:
        """Kills a worker and its process group, and returns its exit code if that is known."""
        exit_code = self._run_command(("kill", pid)) if pid in self._worker_pids else None
        self._worker_pids.discard(pid)
        if exit_code is None:  # Its fork server has died.
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(pid, signal.SIGKILL)
        return exit_code

    def close(self) -> None:
        """Ends the fork server and any workers that remain."""
        if self._process:
            self._control.close()
            self._process.wait()
            self._process, self._worker_pids = None, set()

    def _start_launcher(self) -> None:
        self.close()
        self._control, launcher_control = multiprocessing.Pipe()
        with launcher_control:
            descriptor = launcher_control.fileno()
            arguments = json.dumps([list(map(str, sys.path)), descriptor, os.getpid()])
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-u", "-c", _LAUNCHER_SCRIPT, arguments],
                stdin=subprocess.DEVNULL,
                stdout=2,  # Standard output is reserved for results.
                pass_fds=[descriptor],
                start_new_session=True,  # Ctrl-C must reach only the trainer, which then saves.
            )

    def _run_command(self, command: tuple[str, Any], *descriptors: int) -> int | None:
        """Returns the fork server's response, or None if it is not running."""
        if not self._process:
            return None
        try:
            self._control.send(command)
            for descriptor in descriptors:
                multiprocessing.reduction.send_handle(self._control, descriptor, self._process.pid)
            response: int = self._control.recv()
        except EOFError, ConnectionError:
            return None
        return response


class ProcessTransport:
    """The `Transport` of a worker process. Row i of `frames` belongs to a request's call i."""

    def __init__(
        self, launcher: ProcessLauncher, pid: int, connection: Any, frames: np.ndarray
    ) -> None:
        self._launcher, self._pid, self._connection = launcher, pid, connection
        self._frames = {name: frames[name] for name in frames.dtype.names or ()}
        self._poller = select.poll()  # Connection.poll would build a selector at every step.
        self._poller.register(connection, select.POLLIN)

    def send(self, request: Request) -> None:
        with contextlib.suppress(ConnectionError):
            self._connection.send_bytes(pickle.dumps(request))

    def receive(self, timeout: float) -> list[Reply] | Failure:
        if not self._poller.poll(min(1000 * timeout, _MAX_POLL_MILLISECONDS)):
            raise TimeoutError
        try:
            response: list[Reply] | Failure = self._connection.recv()
        except EOFError, OSError:
            self._connection.close()
            raise WorkerExitError(_describe_exit(self._launcher.kill_worker(self._pid))) from None
        for row, reply in enumerate([] if isinstance(response, Failure) else response):
            if reply.frame is not None:
                reply.frame.update({name: x[row].copy() for name, x in self._frames.items()})
        return response

    def kill(self) -> None:
        if not self._connection.closed:
            self._connection.close()
            self._launcher.kill_worker(self._pid)


def _open_anonymous_file() -> IO[bytes]:
    """Returns a file that has no name, so that its memory is freed however its users exit."""
    return tempfile.TemporaryFile(dir="/dev/shm" if Path("/dev/shm").is_dir() else None)


def _describe_exit(exit_code: int | None) -> str:
    if exit_code is None:
        return "exit status unknown"
    if exit_code < 0:
        return f"signal {-exit_code}: {signal.strsignal(-exit_code)}"
    return f"exit status {exit_code}"
