"""Loads a run's policy."""

import os

from tfdqn.agent.policy import Policy
from tfdqn.checkpointing.checkpoints import Checkpoint
from tfdqn.config.sections import NetworkConfig
from tfdqn.inference.run_reference import RunLike, RunReference, resolve_run
from tfdqn.runtime import initialization, system
from tfdqn.training.parts import Parts
from tfdqn.training.run_policy import RunPolicy


def load(
    run_dir: RunLike, checkpoint: str | os.PathLike[str] | None = None, parts: Parts | None = None
) -> Policy:
    """Returns a run's greedy policy, in float32.

    Args:
        run_dir: A run directory, a checkpoint directory or a `Result`. For a `Policy`, such as a
            callback's, the result is a copy that training does not update.
        checkpoint: "best" (the default), "latest" or a checkpoint directory.
        parts: The run's custom network, if any; `Policy.make_env` also needs its custom `env`.
    """
    run = resolve_run(run_dir, parts, checkpoint)
    return load_policy(run, run.find_weights())


def load_policy(run: RunReference, weights: Checkpoint | RunPolicy, threads: int = 0) -> RunPolicy:
    """Returns a new float32 policy with a copy of `weights`, from `run.find_weights()`."""
    metadata = weights.metadata
    run.parts.check_matches(metadata.parts, relevant=["network"])
    initialization.initialize_tensorflow(system.resolve_thread_count(threads))
    from tfdqn.checkpointing.tensors import read_variables
    from tfdqn.networks.normalization import ObservationNormalizer
    from tfdqn.networks.q_network import QNetwork

    config = metadata.config.replace(precision="float32").get_section(NetworkConfig)
    with initialization.seed_keras(config.seed):
        normalizer = ObservationNormalizer(config, metadata.spec)
        network = QNetwork(config, metadata.spec, normalizer, run.parts.network)
    if isinstance(weights, Checkpoint):
        read_variables({"policy": network.variables}, weights.tensor_files)
    else:
        for variable, source in zip(network.variables, weights.network.variables, strict=True):
            variable.assign(source)
    return RunPolicy(metadata, network, run.directory, run.parts)
