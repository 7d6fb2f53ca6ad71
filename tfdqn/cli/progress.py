"""The training callback that reports progress on standard error."""

import logging
from collections.abc import Callable

import gymnasium
import numpy as np

from tfdqn.cli.console import ProgressBar, format_score
from tfdqn.common.records import EpisodeRecord, EvaluationRecord
from tfdqn.common.specs import EnvSpec
from tfdqn.config.schema import Config
from tfdqn.training.callbacks import Callback

_log = logging.getLogger(__name__)


class ConsoleProgress(Callback):
    """A callback that shows a progress bar and logs each evaluation."""

    def on_start(self, config: Config, spec: EnvSpec, step: int) -> None:
        self._limits = _format_episode_limits(config)
        self._counts_episodes = bool(config.train_episodes)
        if self._counts_episodes:
            self._bar = ProgressBar(config.train_episodes, 0, "episodes")
        else:
            self._bar = ProgressBar(config.train_steps, step, "steps")
        _log.info(
            "%d actions, %d environments, %d threads, %s",
            *(spec.num_actions, config.num_envs, config.threads, config.precision),
        )

    def on_step(self, step: int, q: np.ndarray, render_frame: Callable[[], np.ndarray]) -> None:
        if not self._counts_episodes:
            self._bar.set_count(step)

    def on_episode(self, record: EpisodeRecord) -> None:
        self._bar.set_postfix(f"running score {record.running_score:.1f}")
        if self._counts_episodes:
            self._bar.set_count(record.episode)

    def on_evaluation(self, record: EvaluationRecord, clip: list[np.ndarray]) -> None:
        score = format_score(record.mean, record.stderr, record.episodes, record.cut, self._limits)
        if record.confirmation is not None:
            score += f"; {record.confirmation:.2f} on confirmation episodes"
        _log.info("Step %s, %.0f s: evaluation %s", f"{record.step:,}", record.seconds, score)

    def on_stop(self) -> None:
        self._bar.close()


def _format_episode_limits(config: Config) -> str:
    """Returns the limits that can truncate an evaluation episode under the resolved `config`."""
    env_spec = gymnasium.registry.get(config.game.rpartition(":")[2])
    max_steps = config.max_episode_steps or (env_spec and env_spec.max_episode_steps)
    limits = f"max_episode_steps={max_steps}" if max_steps else "max_episode_steps"
    return f"{limits} or stall_steps={config.stall_steps}" if config.stall_steps else limits
