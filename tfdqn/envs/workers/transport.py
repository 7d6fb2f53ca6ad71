"""The interface between the pool and a worker process or actor."""

from collections.abc import Callable
from typing import Protocol

from tfdqn.envs.workers.server import Failure, Reply, Request


class WorkerExitError(Exception):
    """A worker has died. The message is the cause."""


class Transport(Protocol):
    """A running `EnvServer`, with at most one outstanding request."""

    def send(self, request: Request) -> None:
        """Submits `request` without waiting. If the worker has died, `receive` reports it."""

    def receive(self, timeout: float) -> list[Reply] | Failure:
        """Returns the response within `timeout` seconds, or raises TimeoutError.

        Raises:
            WorkerExitError: The worker has died.
        """

    def kill(self) -> None:
        """Ends the worker and releases its resources."""


type StartWorker = Callable[[int], Transport]  # Takes the worker's number of environments.
