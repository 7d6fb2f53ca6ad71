"""Resolves the `run` argument of the Python API to a directory, custom parts and weights."""

import dataclasses
import os
from pathlib import Path
from typing import NamedTuple

from tfdqn.agent.policy import Policy
from tfdqn.checkpointing.checkpoints import Checkpoint
from tfdqn.checkpointing.run_directory import RunDirectory, find_checkpoint, get_run_directory
from tfdqn.common.errors import TfdqnError
from tfdqn.config.schema import Config
from tfdqn.envs.factory import canonicalize_request
from tfdqn.training.parts import Parts
from tfdqn.training.result import Result
from tfdqn.training.run_policy import RunPolicy

type RunLike = str | os.PathLike[str] | Result | Policy | Config


class RunReference(NamedTuple):
    """A run, and the weights to use: those of `policy` if there is one, else of `checkpoint`."""

    directory: Path  # A run directory or a checkpoint directory.
    parts: Parts
    checkpoint: str = "best"
    policy: RunPolicy | None = None

    def find_weights(self) -> Checkpoint | RunPolicy:
        """Returns the holder of the weights. Either kind has `metadata`."""
        return self.policy or find_checkpoint(self.directory, self.checkpoint)


def resolve_run(
    run: RunLike, parts: Parts | None = None, checkpoint: str | os.PathLike[str] | None = None
) -> RunReference:
    """Returns the reference to `run`. `parts` take precedence over those that it remembers."""
    if not isinstance(parts, Parts | None):
        raise TfdqnError(
            f"parts must be a tfdqn.Parts, not {type(parts).__name__}. Pass, for example, "
            "parts=tfdqn.Parts(env=MyEnv)."
        )
    if not isinstance(checkpoint, str | os.PathLike | None):
        raise TfdqnError(
            f"checkpoint must be 'best', 'latest' or a directory, not {type(checkpoint).__name__}. "
            "Pass custom parts by keyword, as parts=tfdqn.Parts(...)."
        )
    parts, selector = parts or Parts(), os.fspath(checkpoint or "best")
    match run:
        case RunPolicy():
            if checkpoint:
                raise TfdqnError("A Policy has its own weights. Pass checkpoint= to tfdqn.load.")
            return RunReference(run.run_dir, _merge_parts(run.parts, parts), policy=run)
        case Result():
            return RunReference(run.run_dir, _merge_parts(run.parts, parts), selector)
        case Config():
            return RunReference(_find_run_directory(run, parts), parts, selector)
        case str() | os.PathLike():
            return RunReference(_check_not_run_name(Path(run).expanduser()), parts, selector)
    raise TfdqnError(
        f"run must be a path, the Result of tfdqn.train or the Policy of tfdqn.load, not "
        f"{type(run).__name__}."
    )


def _merge_parts(remembered: Parts | None, given: Parts) -> Parts:
    changes = {name: getattr(given, name) for name in given.names}
    return dataclasses.replace(remembered or Parts(), **changes)


def _find_run_directory(request: Config, parts: Parts) -> Path:
    """Returns the run that `game`, `tag` and `ckpt_dir` name."""
    try:
        return get_run_directory(canonicalize_request(request, parts.env is not None))
    except TfdqnError:
        # A run on a custom environment has a name that the registry does not know.
        if RunDirectory(get_run_directory(request)).is_vacant:
            raise
        return get_run_directory(request)


def _check_not_run_name(path: Path) -> Path:
    """Returns `path`, unless it is missing and is the name of a run in the default `ckpt_dir`."""
    candidate = Path(Config().ckpt_dir) / path
    if not os.path.lexists(path) and os.path.lexists(candidate / "run.json"):
        raise TfdqnError(f"There is no run at {path}. Did you mean {candidate}?")
    return path
