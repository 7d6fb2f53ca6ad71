"""Detects that a run's environment has changed since its checkpoint."""

from tfdqn.common.transitions import State
from tfdqn.envs.factory import EnvFactory
from tfdqn.envs.fingerprint import is_source_edit

_INSTANCE_COUNT = 8  # A random choice between two values passes for a constant 1 time in 256.


def has_env_changed(factory: EnvFactory, stored_fingerprint: State, vector_state: State) -> bool:
    """Returns whether the environment differs from the one that a checkpoint was trained on.

    Args:
        factory: Opens the current environment.
        stored_fingerprint: The checkpoint's fingerprint; empty, which matches any
            environment, before format 4.
        vector_state: The checkpoint's `VectorEnv.state()`.
    """
    with factory.open_env() as env:
        is_replayable = env.is_replayable
    differences = _find_stable_differences(factory, stored_fingerprint)
    if not differences:
        return False
    is_edited = any(is_source_edit(stored_fingerprint[k], v) for k, v in differences.items())
    if not is_replayable:
        return is_edited
    complete = [trace for trace in (*vector_state["extremes"], *vector_state["newest"]) if trace]
    traces = [*complete, *vector_state["envs"]]
    expected = [
        (index < len(complete), len(trace["actions"]), trace["check"])
        for index, trace in enumerate(traces)
    ]
    outcomes = _replay_traces(factory, traces)
    if outcomes == expected:
        return False
    # A replay says nothing about an environment that differs from itself.
    return is_edited or outcomes == _replay_traces(factory, traces[::-1])[::-1]


def _find_stable_differences(factory: EnvFactory, stored: State) -> dict[str, str | None]:
    """Returns the differences from `stored`, except in values that vary between instances."""
    differences = factory.fingerprint.find_differences(stored)
    for _ in range(_INSTANCE_COUNT - 1):
        if differences:
            other = factory.compute_fingerprint().find_differences(stored)
            differences = dict(differences.items() & other.items())
    return differences


def _replay_traces(factory: EnvFactory, traces: list[State]) -> list[tuple[bool, int, str]]:
    """Returns whether each episode ended, its length, and its checksum."""
    with factory.open_env() as env:
        return [
            (env.replay_trace(trace), env.episode.length, env.compute_checksum())
            for trace in traces
        ]
