"""The code that runs in every kind of worker: it owns environments and executes calls on them."""

import contextlib
import sys
import traceback
from typing import Any, NamedTuple

import psutil

from tfdqn.common.transitions import Arrays, State
from tfdqn.envs.backend import Action
from tfdqn.envs.env import Env
from tfdqn.envs.workers.serialization import dump_value, load_factory
from tfdqn.envs.workers.shared_state import analyze_env

type Call = tuple[str, tuple[Any, ...]]  # A method's name and arguments.
type Request = list[Call]


class Reply(NamedTuple):
    """The result of one call. The frame is separate, so that shared memory can carry it."""

    value: Any = None
    frame: Arrays | None = None


class Failure(NamedTuple):
    """An exception that ended a request."""

    error: tuple[bytes, str]  # From `dump_value`.
    traceback: str


class WorkerReport(NamedTuple):
    """What the automatic choice verifies about a worker."""

    shared_digests: set[tuple[str, str]]
    has_tensorflow: bool
    private_bytes: int


class EnvServer:
    """A worker's environments. Calls address them by their index in the pool."""

    def __init__(self) -> None:
        self._envs: dict[int, Env] = {}
        self._exit_stack = contextlib.ExitStack()

    def handle_request(self, request: Request) -> list[Reply] | Failure:
        """Executes the calls in order, and stops at the first exception."""
        try:
            return [getattr(self, method)(*arguments) for method, arguments in request]
        except Exception as error:
            return Failure(dump_value(error), traceback.format_exc())

    def load_factory(self, payload: bytes) -> Reply:
        self._factory = load_factory(payload)
        return Reply()

    def open_env(self, index: int, render: bool) -> Reply:
        self._envs[index] = self._exit_stack.enter_context(self._factory.open_env(render))
        return Reply()

    def close(self) -> Reply:
        self._exit_stack.close()
        return Reply()

    def reset(self, index: int, seed: int, start_index: int | None = None) -> Reply:
        return Reply(frame=self._envs[index].reset(seed, start_index))

    def step(self, index: int, action: Action) -> Reply:
        result = self._envs[index].step(action)
        frame, result.frame = result.frame, {}
        # Only the final step's info is used.
        result.info = {k: dump_value(v) for k, v in result.info.items()} if result.done else {}
        return Reply(result, frame)

    def render(self, index: int) -> Reply:
        return Reply(self._envs[index].render())

    def restore_episode(self, index: int, trace: State) -> Reply:
        """Replies with the states and the episode, or with None if the replay diverges."""
        env = self._envs[index]
        is_restored = env.restore_episode(trace)
        return Reply((env.states, env.episode) if is_restored else None)

    def replay_calls(self, index: int, calls: list[Call]) -> Reply:
        """Replies with the checksum after each of `calls`."""
        env, checksums = self._envs[index], []
        for method, arguments in calls:
            getattr(env, method)(*arguments)
            checksums.append(env.compute_checksum())
        return Reply(checksums)

    def get_report(self) -> Reply:
        digests, memory = analyze_env(self._factory).digests, psutil.Process().memory_full_info()
        return Reply(WorkerReport(digests, "tensorflow" in sys.modules, memory.uss))
