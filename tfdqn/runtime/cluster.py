"""Connects to a Ray cluster, or starts a local one that listens only on loopback."""

import contextlib
import logging
import signal
from collections.abc import Iterator

from tfdqn.common.errors import TfdqnError
from tfdqn.runtime import ray_internals, system
from tfdqn.runtime.host_state import override_environ, preserve_signal_handler

type Resources = dict[str, float]  # Ray resources: "CPU", "GPU", and "memory" in bytes.

_TUNE_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_AIR_NEW_OUTPUT": "0",  # The new output engine prints a table even with verbose=0.
    "RAY_CHDIR_TO_TRIAL_DIR": "0",  # Relative paths in flags stay valid.
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",  # Runs write their own logs.
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",  # Progress reports have no score.
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1e9",  # Runs resume from their own checkpoints, not Tune's.
}


@contextlib.contextmanager
def use_loopback_only() -> Iterator[None]:
    """Makes Ray nodes started in this context listen on loopback and contact no other host."""
    # Despite its name, this variable also applies to Linux.
    variables = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}
    with override_environ(variables), ray_internals.restrict_nodes_to_loopback():
        yield


@contextlib.contextmanager
def connect(address: str) -> Iterator[None]:
    """Connects to the cluster at `address`, or to a temporary local one if `address` is empty."""
    address = "" if address == "local" else address  # Ray's name for a new cluster.
    with override_environ(_TUNE_ENVIRONMENT), contextlib.ExitStack() as exit_stack:
        if not address:
            exit_stack.enter_context(use_loopback_only())
        import ray

        exit_stack.callback(ray.shutdown)
        try:
            # Ray installs a SIGTERM handler that prints a native stack trace, and never removes it.
            with preserve_signal_handler(signal.SIGTERM):
                ray.init(
                    address or "local",
                    logging_level=logging.ERROR,
                    log_to_driver=False,
                    num_cpus=None if address else system.count_usable_cores(),
                    include_dashboard=False,
                )
        except (ConnectionError, ValueError) as error:
            raise TfdqnError(f"Cannot connect to --ray_address={address}: {error}") from None
        yield


def check_resources(required: Resources) -> None:
    """Raises TfdqnError if no live node has the resources that one job requires."""
    import ray

    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    if not any(_count_jobs(node, required) for node in nodes):
        raise TfdqnError(
            f"No node has the resources for one trial ({required['CPU']} threads, "
            f"{required['GPU']:g} GPUs, {required['memory'] / 1e9:.1f} GB). "
            "Lower --threads, --gpus or --memory_gb."
        )


def count_concurrent_jobs(required: Resources) -> int:
    """Returns how many jobs the cluster can run at once, and at least 1."""
    import ray

    return max(1, _count_jobs(ray.cluster_resources(), required))


def _count_jobs(available: Resources, required: Resources) -> int:
    return min(int(available.get(name, 0) / amount) for name, amount in required.items() if amount)
