"""The default of --env_workers: times the first steps, and moves slow environments to workers."""

import contextlib
import logging
import math
import statistics
import time
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import psutil

from tfdqn.common.errors import TfdqnError
from tfdqn.config.sections import WorkerConfig
from tfdqn.envs.env import Env
from tfdqn.envs.executor import Calls, EnvExecutor
from tfdqn.envs.factory import EnvFactory
from tfdqn.envs.workers import processes
from tfdqn.envs.workers.pool import WorkerPool, run_requests
from tfdqn.envs.workers.requested import open_pool
from tfdqn.envs.workers.server import Call, Request
from tfdqn.envs.workers.shared_state import analyze_env, find_hazard
from tfdqn.envs.workers.supervisor import Supervisor
from tfdqn.runtime import system

_MIN_SAMPLE_COUNT = 32
_START_SECONDS = 0.5  # Workers take about this long to start, so shorter runs do without.
_MIN_WAIT_SECONDS = 1e-3
_MIN_CPU_SECONDS = 2e-4  # Several times the cost of a message.
_DOMINANT_CPU_SECONDS = 2e-3  # From here on, the learner needs no core of its own.
_MAX_WORKERS = 128

_log = logging.getLogger(__name__)


class StepTime(NamedTuple):
    """The seconds that a step spends computing, and blocked."""

    cpu: float
    wait: float


def choose_worker_count(step_time: StepTime, env_count: int, core_count: int) -> int:
    """Returns the number of workers for `env_count` concurrent environments; 0 is in process."""
    if step_time.wait >= max(_MIN_WAIT_SECONDS, step_time.cpu):
        limit = _MAX_WORKERS
    elif step_time.cpu >= _MIN_CPU_SECONDS:
        limit = core_count if step_time.cpu >= _DOMINANT_CPU_SECONDS else core_count - 1
    else:
        return 0
    if min(limit, env_count) < 2:
        return 0
    # The worker with the most environments determines the duration of a step.
    return math.ceil(env_count / math.ceil(env_count / limit))


@contextlib.contextmanager
def add_workers_if_slow(
    envs: list[Env],
    factory: EnvFactory,
    config: WorkerConfig,
    render: bool = False,
    callbacks: Sequence[object] = (),
) -> Iterator[None]:
    """Lets new in-process `envs` move to workers, if --env_workers is automatic.

    Args:
        envs: Every open environment of `factory`.
        factory: Opens them again in the workers.
        config: `num_envs` is the number that step together.
        render: Whether the first one draws RGB frames.
        callbacks: The caller's objects that run between steps, and may share the envs' state.
    """
    is_automatic = config.env_workers < 0 and processes.IS_SUPPORTED and config.num_envs > 1
    with contextlib.ExitStack() as exit_stack:
        if is_automatic and not (envs[0].spec.is_atari and _count_cores(config) <= 2):
            executor = _MeasuringExecutor(envs, factory, config, render, callbacks, exit_stack)
            for env in envs:
                env.executor = executor
        yield


class _MeasuringExecutor(EnvExecutor):
    """Runs calls in process and records them, until it installs another executor."""

    is_thread_safe = False

    def __init__(
        self,
        envs: list[Env],
        factory: EnvFactory,
        config: WorkerConfig,
        render: bool,
        callbacks: Sequence[object],
        exit_stack: contextlib.ExitStack,
    ) -> None:
        self._envs, self._factory, self._config = envs, factory, config
        self._render, self._callbacks, self._exit_stack = render, callbacks, exit_stack
        self._step_times: list[StepTime] = []
        # Replaying every call also reproduces state that persists across episodes.
        self._calls: dict[Env, list[Call]] = {env: [] for env in envs}
        self._checksums: dict[Env, list[str]] = {env: [] for env in envs}

    def run(self, method: str, calls: Calls) -> list[Any]:
        results = []
        for env, arguments in calls.items():
            results.append(self._measure_call(env, method, arguments))
            self._calls[env].append((method, arguments))
            self._checksums[env].append(env.compute_checksum())
        return results

    def submit(self, method: str, calls: Calls) -> None:
        if method != "step" or len(self._step_times) < _MIN_SAMPLE_COUNT:
            return
        step_time = StepTime(*map(statistics.median, zip(*self._step_times, strict=True)))
        env_count = min(self._config.num_envs, len(self._envs))
        count = choose_worker_count(step_time, env_count, _count_cores(self._config))
        if count and sum(map(sum, self._step_times)) < _START_SECONDS:
            return
        for env in self._envs:
            env.executor = EnvExecutor()
        if count:
            self._try_migration(count, 1000 * sum(step_time))
            self._envs[0].executor.submit(method, calls)

    def _measure_call(self, env: Env, method: str, arguments: tuple[Any, ...]) -> Any:
        switches = system.count_context_switches()
        start, cpu_start = time.perf_counter(), time.thread_time()
        result = getattr(env, method)(*arguments)
        cpu, wall = time.thread_time() - cpu_start, time.perf_counter() - start
        if method == "step":
            # On a busy machine, a step that was only preempted has not waited.
            voluntary, involuntary = system.count_context_switches()
            was_preempted = voluntary == switches[0] and involuntary > switches[1]
            self._step_times.append(StepTime(cpu, 0 if was_preempted else max(0, wall - cpu)))
        return result

    def _try_migration(self, worker_count: int, milliseconds: float) -> None:
        try:
            self._migrate(worker_count)
        except Exception as error:  # The environments in this process are untouched.
            cause = str(error) if isinstance(error, TfdqnError) else repr(error)
            _log.info(
                "A step takes %.1f ms, but the environments stay in this process. %s To require "
                "workers, pass --env_workers=%d.",
                *(milliseconds, cause.partition(". ")[0].rstrip(".") + ".", worker_count),
            )
        else:
            message = "A step takes %.1f ms, so the environments moved to %d worker processes."
            _log.info(message, milliseconds, worker_count)

    def _migrate(self, worker_count: int) -> None:
        if not self._envs[0].is_replayable:
            raise TfdqnError("The environment is registered as nondeterministic")
        if hazard := find_hazard(self._factory, self._callbacks):
            raise TfdqnError(f"The environment {hazard}")
        with contextlib.ExitStack() as exit_stack:
            pool: WorkerPool = exit_stack.enter_context(
                open_pool(self._factory, self._config, self._envs, worker_count, self._render)
            )
            # One worker goes first, so that a failure is cheap.
            self._verify_workers(pool.start_workers(1), worker_count - 1)
            self._verify_workers(pool.start_workers(worker_count), 0)
            pool.attach_envs()
            self._exit_stack.push(exit_stack.pop_all())

    def _verify_workers(self, supervisors: list[Supervisor], remaining_count: int) -> None:
        """Replays the recorded calls in new workers, and raises TfdqnError at any difference."""
        requests: dict[Supervisor, Request] = {
            supervisor: [
                *(("replay_calls", (i, self._calls[env])) for i, env in supervisor.envs.items()),
                ("get_report", ()),
            ]
            for supervisor in supervisors
        }
        digests = analyze_env(self._factory).digests
        for supervisor, replies in zip(supervisors, run_requests(requests), strict=True):
            *checksums, report = (reply.value for reply in replies)
            if checksums != [self._checksums[env] for env in supervisor.envs.values()]:
                raise TfdqnError("A worker did not reproduce the first steps")
            if differences := report.shared_digests ^ digests:
                raise TfdqnError(f"The value of {min(differences)[0]} differs in a worker")
            if report.has_tensorflow:
                raise TfdqnError("The environment imports TensorFlow")
            if remaining_count * report.private_bytes > psutil.virtual_memory().available / 2:
                raise TfdqnError("Workers would need over half of the available memory")


def _count_cores(config: WorkerConfig) -> int:
    if config.threads == 1:  # Counting the cores imports joblib.
        return 1
    return min(system.resolve_thread_count(config.threads), system.count_usable_cores())
