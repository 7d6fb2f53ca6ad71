"""Keeps one worker running: enforces the timeout, and restarts it and replays its episodes."""

import logging
import time
from collections.abc import Mapping
from typing import NamedTuple

from tfdqn.common.errors import EpisodeLostError, RemoteTraceback, WorkerError
from tfdqn.envs.env import Env
from tfdqn.envs.workers.serialization import load_value
from tfdqn.envs.workers.server import Failure, Reply, Request
from tfdqn.envs.workers.transport import StartWorker, Transport, WorkerExitError

MAX_RESTARTS = 4  # Within one request, or within the window.
_RESTART_WINDOW_SECONDS = 600
_REPLAY_STEPS_PER_TIMEOUT = 100
_MIN_START_TIMEOUT_SECONDS = 600  # Imports and scheduling are not the environment's time.

_log = logging.getLogger(__name__)


class WorkerSetup(NamedTuple):
    """What the workers of a pool have in common."""

    start_worker: StartWorker
    factory_payload: bytes
    env_id: str
    timeout: float  # Seconds per call.
    render: bool  # Whether environment 0 draws RGB frames.


class Supervisor:
    """One worker, which is started at once. `envs` are the trainer's view of its environments."""

    def __init__(self, setup: WorkerSetup, envs: Mapping[int, Env]) -> None:
        self.envs, self._setup = envs, setup
        self._exit_times: list[float] = []
        self._name = f"The worker of {setup.env_id} environment {min(envs)}"
        self._transport: Transport | None = None
        self._request: Request | None = None  # The outstanding one.
        self._start_worker()
        self._request = []

    def send(self, request: Request) -> None:
        """Submits `request` without waiting."""
        self._request = request
        if self._transport:
            self._send(request)

    def receive(self) -> list[Reply]:
        """Returns the replies to the last request, or raises the environment's exception.

        Raises:
            WorkerError: The worker timed out or keeps dying.
            EpisodeLostError: It was restarted, and an episode could not be reproduced.
        """
        request, attempt_count = self._request, 0
        while True:
            try:
                if not self._transport:
                    self._start_worker()
                    self._wait()
                    self._replay_episodes(request or [])
                    self._send(request or [])
                replies = self._wait()
                self._request = None
                return replies
            except WorkerExitError as error:
                attempt_count += 1
                self._handle_exit(str(error), attempt_count)

    def close(self) -> None:
        """Closes the environments if the worker is idle, and ends the worker."""
        try:
            if self._transport and self._request is None:
                self._send([("close", ())])
                self._wait()
        except WorkerError, WorkerExitError:
            pass
        finally:
            self._kill_worker()

    def _start_worker(self) -> None:
        setup = self._setup
        self._transport = setup.start_worker(len(self.envs))
        request: Request = [("load_factory", (setup.factory_payload,))]
        request += [("open_env", (index, setup.render and index == 0)) for index in self.envs]
        self._send(request)

    def _replay_episodes(self, request: Request) -> None:
        """Restores the episodes in progress, except those that `request` replaces."""
        replaced = {args[0] for method, args in request if method in ("reset", "restore_episode")}
        self._send(
            [
                ("restore_episode", (index, env.get_trace() | {"start_index": env.start_index}))
                for index, env in self.envs.items()
                if env.is_episode_active and index not in replaced
            ]
        )
        if any(reply.value is None for reply in self._wait()):
            for env in self.envs.values():
                env.is_episode_active = False
            self._request = None
            raise EpisodeLostError(
                f"{self._name} died, and its episodes cannot be replayed, because the environment "
                "is not deterministic."
            )

    def _send(self, request: Request) -> None:
        assert self._transport
        self._sent, self._send_time = request, time.monotonic()
        self._transport.send(request)

    def _wait(self) -> list[Reply]:
        assert self._transport
        timeout = sum(self._get_timeout(*call) for call in self._sent) or self._setup.timeout
        try:
            response = self._transport.receive(max(0, self._send_time + timeout - time.monotonic()))
        except TimeoutError:
            self._kill_worker()
            raise WorkerError(
                f"{self._name} did not finish {self._sent[-1][0]}() in {timeout:g} s. If the "
                "environment is that slow, raise --env_timeout."
            ) from None
        if isinstance(response, Failure):
            self._request = None
            error = load_value(response.error)
            error = error if isinstance(error, Exception) else RuntimeError(error)
            raise error from RemoteTraceback(f"\n{response.traceback}")
        return response

    def _get_timeout(self, method: str, arguments: tuple) -> float:
        timeout = self._setup.timeout
        match method:
            case "load_factory":
                return max(timeout, _MIN_START_TIMEOUT_SECONDS)
            case "restore_episode":
                return timeout * (1 + len(arguments[1]["actions"]) / _REPLAY_STEPS_PER_TIMEOUT)
            case "replay_calls":
                return timeout * len(arguments[1])
        return timeout

    def _handle_exit(self, cause: str, attempt_count: int) -> None:
        self._kill_worker()
        now = time.monotonic()
        self._exit_times = [t for t in self._exit_times if now - t < _RESTART_WINDOW_SECONDS]
        self._exit_times.append(now)
        if (exit_count := max(attempt_count, len(self._exit_times))) > MAX_RESTARTS:
            raise WorkerError(
                f"{self._name} died {exit_count} times ({cause}). To debug the environment in "
                "this process, pass --env_workers=0."
            ) from None
        _log.warning("%s died (%s). Restarting it.", self._name, cause)

    def _kill_worker(self) -> None:
        if self._transport:
            self._transport.kill()
            self._transport = None
