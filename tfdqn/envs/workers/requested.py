"""Opens environments in the workers that --env_workers or --ray_address requests."""

import contextlib
import logging
from collections.abc import Iterator

from tfdqn.common.errors import TfdqnError, require_extra
from tfdqn.common.specs import EnvSpec
from tfdqn.config.sections import WorkerConfig
from tfdqn.envs.env import Env
from tfdqn.envs.factory import EnvFactory
from tfdqn.envs.workers.pool import WorkerPool
from tfdqn.envs.workers.processes import ProcessLauncher
from tfdqn.envs.workers.serialization import dump_factory
from tfdqn.envs.workers.supervisor import WorkerSetup
from tfdqn.envs.workers.transport import StartWorker
from tfdqn.runtime import cluster

_log = logging.getLogger(__name__)


def has_requested_workers(config: WorkerConfig) -> bool:
    """Returns whether the settings require workers."""
    return config.env_workers > 0 or bool(config.ray_address)


@contextlib.contextmanager
def open_worker_envs(
    factory: EnvFactory, config: WorkerConfig, env_count: int, render: bool = False
) -> Iterator[list[Env]]:
    """Yields `env_count` environments that run in workers. With `render`, the first one draws."""
    if not config.env_workers:
        raise TfdqnError("--ray_address needs workers. Omit it, or pass --env_workers=N above 0.")
    with factory.open_env() as template:  # It provides the attributes and the fingerprint.
        envs = [Env(template.backend, factory.config) for _ in range(env_count)]
    worker_count = min(config.env_workers if config.env_workers > 0 else config.num_envs, env_count)
    with open_pool(factory, config, envs, worker_count, render) as pool:
        pool.start_workers(worker_count)
        pool.attach_envs()
        kind = "Ray actors" if config.ray_address else "worker processes"
        _log.info("Stepping the environments in %d %s.", worker_count, kind)
        yield envs


@contextlib.contextmanager
def open_pool(
    factory: EnvFactory, config: WorkerConfig, envs: list[Env], worker_count: int, render: bool
) -> Iterator[WorkerPool]:
    """Yields a pool whose workers have not started yet, and ends them on exit."""
    payload = dump_factory(factory)
    with _open_launcher(config.ray_address, envs[0].spec) as start_worker:
        setup = WorkerSetup(start_worker, payload, config.game, config.env_timeout, render)
        with contextlib.closing(WorkerPool(setup, envs, worker_count)) as pool:
            yield pool


@contextlib.contextmanager
def _open_launcher(ray_address: str, spec: EnvSpec) -> Iterator[StartWorker]:
    if not ray_address:
        with contextlib.closing(ProcessLauncher(spec)) as launcher:
            yield launcher.start_worker
        return
    require_extra("sweep", "ray")
    import ray

    from tfdqn.envs.workers.actors import ActorTransport

    # A process has one connection to Ray, and the caller may have opened it.
    with contextlib.nullcontext() if ray.is_initialized() else cluster.connect(ray_address):
        yield lambda env_count: ActorTransport()
