"""Creates or resumes a run, and trains it."""

import contextlib
import time
from collections.abc import Sequence

from tfdqn.checkpointing.run_directory import RunDirectory, get_run_directory
from tfdqn.common.timer import RunTimer
from tfdqn.config.schema import Config
from tfdqn.envs.factory import canonicalize_request
from tfdqn.training.callbacks import Callback, CallbackList
from tfdqn.training.interrupts import defer_interrupts
from tfdqn.training.parts import Parts
from tfdqn.training.result import Result
from tfdqn.training.session import Session


def train(
    config: Config,
    parts: Parts | None = None,
    callbacks: Sequence[Callback] = (),
    *,
    start_time: float | None = None,
) -> Result:
    """Trains the run that `config` names, and resumes it if it exists. See `tfdqn.train`."""
    timer = RunTimer(start_time or time.monotonic())
    parts = parts or Parts()
    request = canonicalize_request(config, has_custom_env=parts.env is not None)
    run = RunDirectory(get_run_directory(request))
    with contextlib.ExitStack() as exit_stack:
        session = Session(request, parts, run, timer, exit_stack, callbacks)
        trainer, callback_list = session.trainer, CallbackList(callbacks, session)
        exit_stack.callback(callback_list.stop)
        callback_list.start(session.config, session.spec, trainer.metrics.steps)
        with defer_interrupts() as is_interrupted:
            stop_reason = trainer.run(session.checkpointer, callback_list, is_interrupted)
    metrics, seconds = trainer.metrics, timer.seconds
    return Result(
        steps=metrics.steps,
        updates=metrics.updates,
        seconds=round(seconds, 2),
        steps_per_second=round(metrics.steps / seconds, 1),
        best_score=session.checkpointer.best_score,
        weights_sha256=trainer.learner.policy.compute_sha256(),
        stop_reason=stop_reason,
        episodes=metrics.episodes,
        run_dir=run.path,
        profile={activity: round(spent, 2) for activity, spent in timer.profile.items()},
        custom_parts=parts,
    )
