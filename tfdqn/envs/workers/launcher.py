"""A fork server for worker processes, which also ends them when the trainer exits or is killed.

multiprocessing's own fork server would import the caller's script, and remain after `train`.
"""

import contextlib
import mmap
import multiprocessing
import multiprocessing.reduction
import os
import pickle
import signal
import time
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess

import numpy as np

from tfdqn.envs.workers.server import EnvServer, Failure

_POLL_SECONDS = 1
_EXIT_TIMEOUT_SECONDS = 3


def run_launcher(descriptor: int, trainer_pid: int) -> None:
    """Serves "start" and "kill" commands from the connection `descriptor` until it is closed."""
    control, workers = Connection(descriptor), dict[int | None, BaseProcess]()
    try:
        # A process that the trainer has forked keeps the connection open after a SIGKILL.
        while os.getppid() == trainer_pid:
            if not control.poll(_POLL_SECONDS):
                continue
            command, argument = control.recv()
            if command == "start":
                worker = _start_worker(control, argument)
                workers[worker.pid] = worker
                control.send(worker.pid)
            else:
                control.send(_kill_worker(workers.pop(argument)))
    except EOFError, ConnectionError:
        pass
    finally:
        deadline = time.monotonic() + _EXIT_TIMEOUT_SECONDS
        for worker in workers.values():
            worker.join(max(0, deadline - time.monotonic()))
            _kill_worker(worker)


def _start_worker(control: Connection, frame_dtype: np.dtype) -> BaseProcess:
    with (
        Connection(multiprocessing.reduction.recv_handle(control)) as connection,
        os.fdopen(multiprocessing.reduction.recv_handle(control), "r+b") as file,
    ):
        frames = np.frombuffer(mmap.mmap(file.fileno(), 0), frame_dtype)
        worker = multiprocessing.get_context("fork").Process(
            target=_run_worker, args=(control, connection, frames)
        )
        worker.start()
    return worker


def _kill_worker(worker: BaseProcess) -> int | None:
    """Kills `worker` and the simulators that it has started, and returns its exit code."""
    assert worker.pid
    worker.kill()
    with contextlib.suppress(ProcessLookupError, PermissionError):  # The group may be empty.
        os.killpg(worker.pid, signal.SIGKILL)
    worker.join()
    return worker.exitcode


def _run_worker(control: Connection, connection: Connection, frames: np.ndarray) -> None:
    os.setpgid(0, 0)
    control.close()
    os.set_inheritable(connection.fileno(), False)
    np.random.seed()  # Otherwise every fork has the same global generator.
    server = EnvServer()
    with contextlib.closing(server), contextlib.suppress(EOFError, ConnectionError):
        while True:
            response = server.handle_request(connection.recv())
            for row, reply in enumerate([] if isinstance(response, Failure) else response):
                if reply.frame:
                    for name, array in reply.frame.items():
                        frames[name][row] = array
                    reply.frame.clear()
            connection.send_bytes(pickle.dumps(response))
