"""The results of a sweep: statistics over its trials, as tables, text and JSON fields."""

import dataclasses
import functools
import itertools
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from tabulate import tabulate

from tfdqn.analysis import published, statistics
from tfdqn.analysis.page import Table
from tfdqn.analysis.statistics import Estimate

CSV_NAME = "results.csv"
REPORT_NAME = "report.html"

_AGGREGATES = {
    "mean": statistics.compute_mean,
    "median": statistics.compute_median,
    "interquartile mean": statistics.compute_interquartile_mean,
}
_MAX_PAIRWISE_SETTINGS = 6  # With more settings, only the best is compared with each other one.


class TrialResult(NamedTuple):
    """The outcome of one trial. The field names are CSV columns and --json fields."""

    setting: str  # The trial's label.
    game: str
    seed: int
    run_dir: Path
    error: str = ""
    mean: float | None = None  # The score of the last weights, over --final_episodes episodes.
    stderr: float | None = None
    steps: int | None = None
    seconds: float | None = None
    weights_sha256: str = ""


@dataclasses.dataclass(frozen=True)
class Summary:
    """The results of a sweep whose outputs are in `directory`."""

    results: list[TrialResult]
    directory: Path
    best_flags_path: Path | None = None  # The flag file of a search's best variant.
    search_failures: list[str] = dataclasses.field(default_factory=list)

    @property
    def failures(self) -> list[str]:
        """One line for each failed trial and each failed point of a search."""
        lines = [f"{r.run_dir.name}: {r.error}" for r in self.results if r.error]
        return lines + self.search_failures

    @functools.cached_property
    def scores(self) -> dict[str, dict[str, np.ndarray]]:
        """The scores [run_count] of the finished runs, by setting and environment."""
        scores: dict[str, dict[str, Any]] = {}
        for result in self.results:
            if result.mean is not None:
                env_scores = scores.setdefault(result.setting, {})
                env_scores[result.game] = np.append(env_scores.get(result.game, []), result.mean)
        return scores

    @functools.cached_property
    def common_env_ids(self) -> list[str]:
        """The environments on which every setting has a finished run."""
        env_ids = dict.fromkeys(result.game for result in self.results if result.mean is not None)
        return [env_id for env_id in env_ids if all(env_id in s for s in self.scores.values())]

    @functools.cached_property
    def normalized_scores(self) -> dict[str, list[np.ndarray]]:
        """By setting, the human-normalized scores [run_count] of each common Atari-57 game."""
        references = published.load_reference_scores()
        games = [env_id for env_id in self.common_env_ids if env_id in references]
        return {
            setting: [np.array([references[g].normalize(s) for s in scores[g]]) for g in games]
            for setting, scores in self.scores.items()
            if games
        }

    @functools.cached_property
    def aggregates(self) -> dict[str, dict[str, Estimate]]:
        """The aggregates of `normalized_scores`, by setting and statistic."""
        return {
            setting: {
                name: statistics.estimate_aggregate(statistic, scores)
                for name, statistic in _AGGREGATES.items()
            }
            for setting, scores in self.normalized_scores.items()
        }

    @functools.cached_property
    def improvements(self) -> list[tuple[str, str, Estimate]]:
        """Settings a and b, and the probability that a run of a scores higher than a run of b."""
        scores = {
            setting: [env_scores[env_id] for env_id in self.common_env_ids]
            for setting, env_scores in self.scores.items()
        }
        pairs = list(itertools.combinations(scores, 2)) if self.common_env_ids else []
        if pairs and len(scores) > _MAX_PAIRWISE_SETTINGS:
            ranked_scores = self.normalized_scores or scores
            best = max(scores, key=lambda s: float(statistics.compute_mean(ranked_scores[s])))
            pairs = [(best, other) for other in scores if other != best]
        return [
            (a, b, statistics.estimate_improvement_probability(scores[a], scores[b]))
            for a, b in pairs
        ]

    def build_tables(self) -> dict[str, Table]:
        """Returns the tables by title, with text in every cell."""
        rows = [
            [setting, env_id, str(len(s)), *(f"{x:,.2f}" for x in (s.mean(), s.min(), s.max()))]
            for setting, env_scores in self.scores.items()
            for env_id, s in env_scores.items()
        ]
        header = ["Setting", "Environment", "Runs", "Mean", "Min", "Max"]
        tables = {"Final scores": Table(header, rows)}
        if self.aggregates:
            game_count = len(next(iter(self.normalized_scores.values())))
            rows = [[setting, *map(str, e.values())] for setting, e in self.aggregates.items()]
            header = ["Setting", *map(str.capitalize, _AGGREGATES)]
            tables[f"Human-normalized scores (Atari games: {game_count})"] = Table(header, rows)
        if self.improvements:
            rows = [[a, b, str(estimate)] for a, b, estimate in self.improvements]
            title = "Probability that a run of A scores higher than a run of B"
            tables[title] = Table(["A", "B", "Probability"], rows)
        return tables

    def format_text(self) -> str:
        """Returns the tables, the failures and the output files, without absolute paths."""
        lines = []
        for title, table in self.build_tables().items():
            lines += [title, tabulate(table.rows, table.header, disable_numparse=True), ""]
        lines += [f"FAILED {failure}" for failure in self.failures]
        outputs = {"Results": self.directory / CSV_NAME, "Report": self.directory / REPORT_NAME}
        if self.best_flags_path:
            outputs["Best settings, retrained above on new seeds"] = self.best_flags_path
        lines += [f"{title}: {self._format_path(path)}" for title, path in outputs.items()]
        return "\n".join(lines)

    def get_json_fields(self) -> dict[str, Any]:
        """Returns the output of --json. Its paths are absolute."""
        return {
            "trials": [result._asdict() for result in self.results],
            "aggregates": {
                setting: {name: estimate._asdict() for name, estimate in estimates.items()}
                for setting, estimates in self.aggregates.items()
            },
            "improvements": [{"a": a, "b": b, **e._asdict()} for a, b, e in self.improvements],
            "failed": self.failures,
            "winner": self.best_flags_path,
            "folder": self.directory,
        }

    def _format_path(self, path: Path) -> Path:
        if path.is_relative_to(Path.cwd()):
            return path.relative_to(Path.cwd())
        return "<ckpt_dir>" / path.relative_to(self.directory.parent)
