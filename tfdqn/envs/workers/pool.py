"""The executor that runs environments in workers.

The trainer keeps an `Env` for each, with the frame stack, the statistics and the trace. Only its
backend is remote, so callers run the same code with and without workers.
"""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tfdqn.common.errors import EpisodeLostError
from tfdqn.common.transitions import Arrays
from tfdqn.envs.backend import Action, EnvBackend, StepResult
from tfdqn.envs.env import Env
from tfdqn.envs.executor import Calls, EnvExecutor
from tfdqn.envs.workers.serialization import load_value
from tfdqn.envs.workers.server import Reply, Request
from tfdqn.envs.workers.supervisor import Supervisor, WorkerSetup


class WorkerPool(EnvExecutor):
    """Workers for `envs`, where environment i runs on worker i % `worker_count`."""

    is_thread_safe = False

    def __init__(self, setup: WorkerSetup, envs: Sequence[Env], worker_count: int) -> None:
        self.supervisors: list[Supervisor] = []
        self._setup, self._envs, self._worker_count = setup, envs, worker_count
        self._indices = {env: index for index, env in enumerate(envs)}
        self._exit_stack = contextlib.ExitStack()
        self._submitted: dict[Supervisor, list[Env]] | None = None
        self._replies: dict[Env, Reply] = {}

    def start_workers(self, count: int) -> list[Supervisor]:
        """Starts workers until there are `count`, and returns the new ones once they are ready."""
        first, indexed_envs = len(self.supervisors), list(enumerate(self._envs))
        for number in range(first, count):
            supervisor = Supervisor(self._setup, dict(indexed_envs[number :: self._worker_count]))
            self._exit_stack.callback(supervisor.close)
            self.supervisors.append(supervisor)
        _receive_all(self.supervisors[first:])
        return self.supervisors[first:]

    def attach_envs(self) -> None:
        """Redirects the environments to their workers."""
        for env in self._envs:
            env.backend, env.executor = RemoteBackend(self, env, env.backend), self

    def close(self) -> None:
        self._exit_stack.close()

    def submit(self, method: str, calls: Calls) -> None:
        if self._submitted is not None:
            return
        self._submitted, self._replies = {}, {}
        for env in calls:
            supervisor = self.supervisors[self._indices[env] % self._worker_count]
            self._submitted.setdefault(supervisor, []).append(env)
        for supervisor, envs in self._submitted.items():
            supervisor.send([(method, (self._indices[env], *calls[env])) for env in envs])

    def peek_steps(self) -> list[StepResult]:
        self._wait()
        return [reply.value for reply in self._replies.values()]

    def run(self, method: str, calls: Calls) -> list[Any]:
        self.submit(method, calls)
        self._wait()
        self._submitted = None
        if method == "restore_episode":
            return [self._load_episode(env, *arguments) for env, arguments in calls.items()]
        return super().run(method, calls)

    def get_reply(self, env: Env, method: str, *arguments: Any) -> Reply:
        """Returns the reply that `run` has received for `env`, or else makes the call now."""
        if env not in self._replies:
            self.submit(method, {env: arguments})
            self._wait()
            self._submitted = None
        return self._replies.pop(env)

    def _load_episode(self, env: Env, trace: Any) -> bool:
        env.is_episode_active = False
        if restored := self._replies.pop(env).value:
            env.load_episode(trace, *restored)
        return bool(restored)

    def _wait(self) -> None:
        if self._replies:
            return
        submitted, self._submitted = self._submitted or {}, None
        for envs, replies in zip(submitted.values(), _receive_all(list(submitted)), strict=True):
            self._replies.update(zip(envs, replies, strict=True))
        self._submitted = submitted


class RemoteBackend:
    """The `EnvBackend` of `env` in a pool, with the attributes of `template`.

    The worker applies the backend wrappers.
    """

    def __init__(self, pool: WorkerPool, env: Env, template: EnvBackend) -> None:
        self.spec, self.fps = template.spec, template.fps
        self.time_limit, self.is_replayable = template.time_limit, template.is_replayable
        self._pool, self._env = pool, env

    def reset(self, seed: int, start_index: int | None = None) -> Arrays:
        return self._pool.get_reply(self._env, "reset", seed, start_index).frame or {}

    def step(self, action: Action) -> StepResult:
        reply = self._pool.get_reply(self._env, "step", action)
        result: StepResult = reply.value
        result.frame = reply.frame or {}
        result.info = {key: load_value(value) for key, value in result.info.items()}
        return result

    def render(self) -> np.ndarray:
        rgb_frame: np.ndarray = self._pool.get_reply(self._env, "render").value
        return rgb_frame

    def close(self) -> None:
        pass


def run_requests(requests: Mapping[Supervisor, Request]) -> list[list[Reply]]:
    """Runs one request on each worker concurrently, and returns the replies in order."""
    for supervisor, request in requests.items():
        supervisor.send(request)
    return _receive_all(list(requests))


def _receive_all(supervisors: Sequence[Supervisor]) -> list[list[Reply]]:
    """Returns every worker's replies. It raises only once all are idle, so they remain usable."""
    responses, errors = [], []
    for supervisor in supervisors:
        try:
            responses.append(supervisor.receive())
        except Exception as error:
            errors.append(error)
    if errors:
        raise min(errors, key=lambda error: isinstance(error, EpisodeLostError))
    return responses
