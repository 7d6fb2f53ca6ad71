"""final.json: the score of a finished trial, and the request that it answers."""

import json
import logging
from pathlib import Path
from typing import Any

from tfdqn.checkpointing.migrations import migrate_state
from tfdqn.checkpointing.run_directory import RunDirectory
from tfdqn.common.files import write_atomically
from tfdqn.config.formats import FORMAT_VERSION
from tfdqn.config.sections import EnvConfig
from tfdqn.envs.factory import EnvFactory
from tfdqn.sweep.space import Trial
from tfdqn.training.parts import Parts
from tfdqn.training.planning import check_env_unchanged, plan_resume

type FinalResult = dict[str, Any]  # steps, seconds, weights_sha256, mean, stderr and scores.

_log = logging.getLogger(__name__)
_FILE_NAME = "final.json"
_REQUEST_KEY = "asked"


def read_final_result(run_directory: Path, trial: Trial, episode_count: int) -> FinalResult | None:
    """Returns the stored result if it has the settings of `trial` and `episode_count` episodes."""
    try:
        result: FinalResult = json.loads((run_directory / _FILE_NAME).read_bytes())
        return result if result[_REQUEST_KEY] == _describe_request(trial, episode_count) else None
    except FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError:
        return None  # The trial is scored again, which replaces a corrupt file.


def write_final_result(
    run_directory: Path, trial: Trial, episode_count: int, result: FinalResult
) -> None:
    """Atomically stores the `result` of `trial`, scored on `episode_count` episodes."""
    content = {_REQUEST_KEY: _describe_request(trial, episode_count), **result}
    write_atomically(run_directory / _FILE_NAME, [json.dumps(content).encode()])


def check_reusable(run_directory: Path, trial: Trial) -> None:
    """Raises TfdqnError if `train` would refuse to resume the finished `trial`.

    Creates the environment, but imports no TensorFlow.
    """
    run = RunDirectory(run_directory)
    if run.read_info()["format"] < FORMAT_VERSION:
        _log.warning(
            "Reusing the result of %s from an earlier release, whose defaults and presets may "
            "differ. To train it again, use another --tag.",
            run_directory.name,
        )
    if run.latest.list_paths():  # Users may delete finished trials' checkpoints to save space.
        checkpoint = run.latest.load_latest()
        metadata = plan_resume(trial.config, Parts(), run, checkpoint.metadata)
        if not metadata.spec.is_atari:
            factory = EnvFactory(metadata.config.get_section(EnvConfig), None, metadata.spec)
            state = migrate_state(run.latest.load_state(checkpoint), checkpoint)
            check_env_unchanged(factory, state, run)


def _describe_request(trial: Trial, episode_count: int) -> Any:
    ignored = ("ckpt_dir", "threads", "env_workers", "env_timeout")
    settings = {k: v for k, v in trial.settings.items() if k not in ignored}
    return json.loads(json.dumps(settings | {"final_episodes": episode_count}))
