"""Adds a sweep's finished runs to docs/results.csv, plots their curves and prints their scores.

python -m benchmarks.table DIRECTORY
"""

import argparse
import csv
import json
import math
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter
from scipy import stats

from tfdqn.analysis import published, statistics
from tfdqn.analysis.runs import read_run
from tfdqn.checkpointing.run_directory import RunDirectory

type Row = dict[str, Any]

DOCS_DIRECTORY = Path(__file__).parents[1] / "docs"
BIN_EDGES = np.arange(0, 1_000_001, 25_000)
CURVE_COLUMNS = [f"training_{edge}" for edge in BIN_EDGES[1:]]
ALLOWED_SETTINGS = {
    *("game", "seed", "tag", "eval_steps", "final_episodes", "downsample", "train_steps")
}
KEY_COLUMNS = ("game", "downsample", "steps", "seed")
PLOT_COLUMN_COUNT = 6


def read_row(run_directory: Path) -> Row:
    """Returns a finished trial's final score, and its mean training score in each bin of steps."""
    result = json.loads((run_directory / "final.json").read_text())
    request = result["asked"]
    if overridden := sorted(request.keys() - ALLOWED_SETTINGS):
        raise SystemExit(
            f"{run_directory} overrides {', '.join(overridden)}; results.csv holds only runs with "
            "default settings, apart from downsample and train_steps."
        )
    episodes = read_run(run_directory).tables["episodes"]
    downsample = RunDirectory(run_directory).read_flags()["downsample"]
    curve = stats.binned_statistic(episodes["step"], episodes["score"], bins=BIN_EDGES).statistic
    return {
        "game": request["game"],
        "downsample": str(downsample),
        "steps": str(result["steps"]),
        "seed": str(request["seed"]),
        **{name: round(result[name], 2) for name in ("mean", "stderr")},
        "median": np.median(result["scores"]),
        **dict(zip(CURVE_COLUMNS, curve.round(1), strict=True)),
    }


def update_table(path: Path, new_rows: list[Row]) -> list[Row]:
    """Merges `new_rows` into the CSV file at `path` by KEY_COLUMNS, and returns every row."""
    rows = [*csv.DictReader(path.read_text().splitlines()), *new_rows]
    rows_by_key = {tuple(row[name] for name in KEY_COLUMNS): row for row in rows}
    rows = [rows_by_key[key] for key in sorted(rows_by_key)]
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0], lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
    return rows


def plot_curves(rows_by_game: dict[str, list[Row]], path: Path) -> None:
    """Writes one subplot per game to `path`, with each run's training curve and final score."""
    row_count = math.ceil(len(rows_by_game) / PLOT_COLUMN_COUNT)
    figure = Figure(figsize=(12, 1.7 * row_count), dpi=100, layout="constrained")
    for index, (game, rows) in enumerate(rows_by_game.items(), 1):
        axes = figure.add_subplot(row_count, PLOT_COLUMN_COUNT, index, title=game)
        axes.spines[["top", "right"]].set_visible(False)
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        for run_rows in group_rows(rows, "downsample", "seed").values():
            # An extended run has one row for each step at which it was scored.
            steps = [int(row["steps"]) for row in run_rows]
            last_row = run_rows[np.argmax(steps)]
            curve = np.array([last_row[name] for name in CURVE_COLUMNS], float)
            is_finite = np.isfinite(curve)  # A bin in which no episode ended is NaN.
            color = "silver" if last_row["downsample"] == "1" else "tab:blue"
            axes.plot(BIN_EDGES[1:][is_finite], curve[is_finite], color=color)
            axes.plot(steps, [float(row["mean"]) for row in run_rows], ".", color=color)
        axes.set_xlim(left=0)
    figure.savefig(path)


def print_scores(rows: list[Row]) -> None:
    """Prints each game's scores, and aggregates the games that have the same number of runs."""
    scores_by_run_count: dict[int, list[np.ndarray]] = {}
    for game, game_rows in group_rows(rows, "game").items():
        scores = np.array([row["mean"] for row in game_rows], float)
        normalized = published.load_reference_scores()[game].normalize(scores)
        print(f"{game}: {scores}, mean {scores.mean():.1f}, normalized {normalized.mean():.2f}")
        scores_by_run_count.setdefault(len(scores), []).append(normalized)
    for run_count, group in scores_by_run_count.items():
        estimate = statistics.estimate_aggregate(statistics.compute_interquartile_mean, group)
        print(f"Interquartile mean (games: {len(group)}, runs per game: {run_count}): {estimate}")


def group_rows(rows: list[Row], *columns: str) -> dict[str, list[Row]]:
    """Returns the rows by their values in `columns`, joined with commas."""
    groups: dict[str, list[Row]] = {}
    for row in rows:
        groups.setdefault(", ".join(row[name] for name in columns), []).append(row)
    return groups


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="the sweep's --ckpt_dir")
    new_rows = [
        read_row(path.parent) for path in parser.parse_args().directory.glob("*/final.json")
    ]
    rows = update_table(DOCS_DIRECTORY / "results.csv", new_rows)
    plot_curves(group_rows(rows, "game"), DOCS_DIRECTORY / "media" / "results.png")
    for label, group in group_rows(rows, "downsample", "steps").items():
        print(f"downsample, steps: {label}")
        print_scores(group)


if __name__ == "__main__":
    main()
