"""Calls one method on many environments. Subclasses in `workers` do so concurrently."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tfdqn.envs.backend import StepResult
    from tfdqn.envs.env import Env

type Calls = Mapping[Env, tuple[Any, ...]]  # The arguments for each environment.


class EnvExecutor:
    """Runs `Env.reset`, `Env.step` or `Env.restore_episode` in turn, in this process.

    Attributes:
        is_thread_safe: Whether threads may call `run` concurrently, on different environments.
    """

    is_thread_safe = True

    def submit(self, method: str, calls: Calls) -> None:
        """Lets workers start on `calls`. The next `run` must have the same arguments."""

    def peek_steps(self) -> list[StepResult]:
        """Waits for the steps that workers have started. No `Env` changes until `run`."""
        return []

    def run(self, method: str, calls: Calls) -> list[Any]:
        """Returns the result of each call, in order."""
        return [getattr(env, method)(*arguments) for env, arguments in calls.items()]


def run_calls(method: str, calls: Calls) -> list[Any]:
    """Calls `method` on environments that were opened together, and returns the results."""
    if not calls:
        return []
    env = next(iter(calls))
    env.executor.submit(method, calls)  # It may replace `env.executor`.
    return env.executor.run(method, calls)
