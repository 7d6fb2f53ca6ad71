"""Counters and running means of a run, from which its records are made."""

import math
import numbers
import statistics

import numpy as np

from tfdqn.common.records import EpisodeRecord
from tfdqn.common.schedules import Counts
from tfdqn.common.transitions import Arrays, Episode, State

SCORE_WINDOW = 100
_MAX_INFO_DEPTH = 2
_NUMBER_TYPES = (numbers.Real, np.bool_)
type _Sums = dict[str, float]  # Sums over updates by metric name, and the count as "updates".


class TrainingMetrics:
    """Counts steps, updates and episodes, and averages metrics between log records."""

    def __init__(self, env_count: int) -> None:
        self.steps = self.updates = self.episodes = 0
        self.recent_scores: list[float] = []
        self.running_score = 0.0
        self._sums: _Sums = {}  # Replaced, never modified, so that snapshots can refer to it.
        self._sums_at_log: _Sums = {}
        self._sums_at_episode_start: list[_Sums] = [{}] * env_count
        self._info_sums: dict[str, list[float]] = {}  # [count, sum] since the last log record.

    @property
    def counts(self) -> Counts:
        return Counts(self.steps, self.episodes)

    @property
    def mean_100(self) -> float:
        return statistics.fmean(self.recent_scores)

    def add_updates(self, metrics: Arrays) -> None:
        """Takes metrics shaped (updates, batch_size), including "q"."""
        q = metrics["q"].astype(np.float64)
        totals = np.sum([*metrics.values(), q * q], axis=(1, 2)) / q.shape[1]
        named_totals = zip([*metrics, "q_squared"], totals.tolist(), strict=True)
        self.updates += len(q)
        self._sums = {name: self._sums.get(name, 0.0) + total for name, total in named_totals}
        self._sums["updates"] = self.updates

    def add_episode(self, env_index: int, episode: Episode, step: int) -> EpisodeRecord:
        """Counts an episode that ended at `step`, and returns its record."""
        score = episode.score
        self.running_score = 0.9 * self.running_score + 0.1 * score if self.episodes else score
        self.recent_scores = [*self.recent_scores[1 - SCORE_WINDOW :], score]
        self.episodes += 1
        self._add_info(episode.info, "info")
        means = self._compute_means_since(self._sums_at_episode_start[env_index])
        self._sums_at_episode_start[env_index] = self._sums
        return EpisodeRecord(
            step=step,
            episode=self.episodes,
            score=score,
            length=episode.length,
            train_reward=episode.train_reward,
            successes=episode.successes,
            failures=episode.failures,
            mean_100=self.mean_100,
            running_score=self.running_score,
            loss=means.get("loss"),
            q_mean=means.get("q"),
        )

    def pop_update_means(self) -> dict[str, float]:
        """Returns the update metrics' means since the last call, with "q_mean" and "q_std"."""
        means, self._sums_at_log = self._compute_means_since(self._sums_at_log), self._sums
        if means:
            means["q_mean"] = means.pop("q")
            means["q_std"] = max(means.pop("q_squared") - means["q_mean"] ** 2, 0.0) ** 0.5
        return means

    def pop_info_means(self) -> dict[str, float]:
        """Returns the means of the episodes' final numeric `info` values since the last call."""
        sums, self._info_sums = self._info_sums, {}
        return {name: total / count for name, (count, total) in sums.items()}

    def state(self) -> State:
        return {
            "steps": self.steps,
            "updates": self.updates,
            "episodes": self.episodes,
            "recent_scores": self.recent_scores,
            "running_score": self.running_score,
            "sums": self._sums,
            "sums_at_log": self._sums_at_log,
            "sums_at_episode_start": self._sums_at_episode_start,
            "info_sums": self._info_sums,
        }

    def restore(self, state: State) -> None:
        self.steps, self.updates = state["steps"], state["updates"]
        self.episodes = state["episodes"]
        self.recent_scores, self.running_score = state["recent_scores"], state["running_score"]
        self._sums, self._sums_at_log = state["sums"], state["sums_at_log"]
        self._sums_at_episode_start = state["sums_at_episode_start"]
        self._info_sums = state["info_sums"]

    def _add_info(self, info: dict[str, object], prefix: str) -> None:
        for key, value in info.items():
            name = f"{prefix}/{key}"
            if isinstance(value, dict) and prefix.count("/") < _MAX_INFO_DEPTH:
                self._add_info(value, name)
            elif isinstance(value, _NUMBER_TYPES) and math.isfinite(value) and name.isprintable():
                count, total = self._info_sums.get(name, (0, 0.0))
                self._info_sums[name] = [count + 1, total + float(value)]

    def _compute_means_since(self, snapshot: _Sums) -> dict[str, float]:
        differences = {name: total - snapshot.get(name, 0.0) for name, total in self._sums.items()}
        count = differences.pop("updates", 0)
        return {name: total / count for name, total in differences.items()} if count else {}
