"""Saves and restores the variables and components of a run in progress."""

import dataclasses
import functools
import logging
import time
from collections.abc import Mapping

from tfdqn.checkpointing import tensors
from tfdqn.checkpointing.checkpoints import Checkpoint, CheckpointMetadata, write_checkpoint
from tfdqn.checkpointing.run_directory import RunDirectory
from tfdqn.common import files
from tfdqn.common.errors import CorruptFileError
from tfdqn.common.schedules import count_intervals_crossed
from tfdqn.common.transitions import State, Stateful

_log = logging.getLogger(__name__)


class Checkpointer:
    """The writer of a run's latest, best and evaluated checkpoints.

    Args:
        run: The run directory, whose lock the caller holds.
        metadata: Stored in every checkpoint, with that checkpoint's step and score.
        variables: Variable groups by checkpoint key. Best and evaluated checkpoints hold only
            the "policy" group.
        components: Objects with `state()` and `restore(state)`, by checkpoint key. They are
            restored in this order.
    """

    def __init__(
        self,
        run: RunDirectory,
        metadata: CheckpointMetadata,
        variables: tensors.Variables,
        components: Mapping[str, Stateful],
    ) -> None:
        self.run = run
        self.best_score: float | None = None  # The score of the best checkpoint on disk.
        self.saved_step = 0  # The step of the latest checkpoint on disk.
        self._metadata, self._variables, self._components = metadata, variables, components
        self._write_all = functools.partial(tensors.write_variables, variables)
        policy_variables = {"policy": variables["policy"]}
        self._write_policy = functools.partial(tensors.write_variables, policy_variables)
        self._save_time = time.monotonic()

    def is_save_due(self, step: int) -> bool:
        """Returns whether `checkpoint_seconds` or `checkpoint_steps` passed since the last save."""
        config = self._metadata.config
        if 0 < config.checkpoint_seconds <= time.monotonic() - self._save_time:
            return True
        return count_intervals_crossed(config.checkpoint_steps, self.saved_step, step) > 0

    def save_latest(self, step: int) -> None:
        """Saves all variables and components, from which the run can resume."""
        state = {key: component.state() for key, component in self._components.items()}
        self.run.check_lock()
        self.run.latest.save(self._make_metadata(step, self.best_score), self._write_all, state)
        self.saved_step, self._save_time = step, time.monotonic()

    def save_best(self, step: int, score: float) -> None:
        """Saves the policy as the best checkpoint, whatever the previous best score was."""
        self.run.check_lock()
        self.run.best.save(self._make_metadata(step, score), self._write_policy)
        self.best_score = score

    def save_if_best(self, step: int, score: float | None) -> None:
        """Calls `save_best` if `score` exceeds `best_score`."""
        if score is not None and (self.best_score is None or score > self.best_score):
            self.save_best(step, score)

    def save_evaluated(self, step: int, score: float) -> None:
        """Saves the policy in evaluated/step-<step>, which later saves do not remove."""
        self.run.check_lock()
        path = self.run.evaluated_directory / f"step-{step}"
        with files.convert_os_errors("write", path, files.CHECKPOINTS_INTACT):
            write_checkpoint(path, self._make_metadata(step, score), self._write_policy)

    def load_state(self, checkpoint: Checkpoint) -> State:
        """Returns the components' states by key, as stored in `checkpoint.format_version`."""
        return self.run.latest.load_state(checkpoint)

    def restore(self, checkpoint: Checkpoint, state: State) -> None:
        """Restores the variables from `checkpoint`, and then the components from `state`.

        `state` is the result of `load_state`, migrated to the current format.
        """
        tensors.read_variables(self._variables, checkpoint.tensor_files)
        for key, component in self._components.items():
            component.restore(state[key])
        self.saved_step, self._save_time = checkpoint.metadata.step, time.monotonic()
        if self.run.best.list_paths():
            try:
                self.best_score = self.run.best.load_latest().metadata.score
            except CorruptFileError as error:
                _log.warning("The best checkpoint is corrupt and will be replaced: %s", error)

    def _make_metadata(self, step: int, score: float | None) -> CheckpointMetadata:
        return dataclasses.replace(self._metadata, step=step, score=score)
