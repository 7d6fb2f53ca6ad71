"""Workers as Ray actors. Importing this module imports Ray."""

from typing import Any

import ray

from tfdqn.envs.workers.server import EnvServer, Failure, Reply, Request
from tfdqn.envs.workers.transport import WorkerExitError

# A small reservation excludes nodes without CPUs, and fits on the nodes that survive a failure.
_ServerActor = ray.remote(num_cpus=0.01, scheduling_strategy="SPREAD")(EnvServer)


class ActorTransport:
    """The `Transport` of a new actor, which Ray schedules and ends when the trainer exits."""

    def __init__(self) -> None:
        self._actor: Any = _ServerActor.remote()

    def send(self, request: Request) -> None:
        self._future = self._actor.handle_request.remote(request)

    def receive(self, timeout: float) -> list[Reply] | Failure:
        try:
            response: list[Reply] | Failure = ray.get(self._future, timeout=timeout)
        except ray.exceptions.GetTimeoutError:
            raise TimeoutError from None
        except ray.exceptions.RayError as error:
            raise WorkerExitError(f"Ray's {type(error).__name__}") from error
        return response

    def kill(self) -> None:
        ray.kill(self._actor)
