"""A `Policy` that knows its run, so that the functions of the API accept it."""

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING

from tfdqn.agent.policy import Policy
from tfdqn.checkpointing.checkpoints import CheckpointMetadata
from tfdqn.config.sections import EnvConfig
from tfdqn.envs.factory import EnvFactory
from tfdqn.training.parts import Parts

if TYPE_CHECKING:
    from tfdqn.networks.q_network import QNetwork


class RunPolicy(Policy):
    """The policy of a stored or running run.

    Attributes:
        run_dir: The directory that it was loaded from, or is trained in.
        parts: The custom parts that it was loaded or trained with.
    """

    def __init__(
        self, metadata: CheckpointMetadata, network: QNetwork, run_dir: Path, parts: Parts
    ) -> None:
        def make_env_factory() -> EnvFactory:
            parts.check_matches(metadata.parts, relevant=["env"])
            return EnvFactory(metadata.config.get_section(EnvConfig), parts.env, metadata.spec)

        super().__init__(metadata.config, network, metadata.step, make_env_factory)
        self.run_dir, self.parts, self._metadata = run_dir, parts, metadata

    @property
    def metadata(self) -> CheckpointMetadata:
        """What a checkpoint of the current weights would store."""
        return dataclasses.replace(self._metadata, step=self.step)
