"""The only uses of Ray's private API. setup.cfg limits Ray to the releases tested with them."""

import contextlib
from collections.abc import Iterator


@contextlib.contextmanager
def restrict_nodes_to_loopback() -> Iterator[None]:
    """Makes Ray nodes started in this context listen on loopback and contact no other host.

    The caller must also set RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0, which child processes read.
    """
    from ray._private import ray_constants
    from ray._private.node import Node

    original = ray_constants.ENABLE_RAY_CLUSTER, Node.start_api_server
    # Ray reads the environment variable once, on import, which the host may have done already.
    ray_constants.ENABLE_RAY_CLUSTER = False
    # With the dashboard and usage statistics disabled, Ray still starts this server, which then
    # probes the metadata addresses of three cloud providers. No public setting prevents that.
    Node.start_api_server = lambda *args, **kwargs: None  # type: ignore[method-assign]
    try:
        yield
    finally:
        ray_constants.ENABLE_RAY_CLUSTER, Node.start_api_server = original  # type: ignore[method-assign]
