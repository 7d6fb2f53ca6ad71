"""Runs benchmark steps in subprocesses, so that each one starts with a fresh interpreter."""

import json
import statistics
import subprocess
import sys
from collections.abc import Callable, Sequence
from typing import Any

type Keywords = dict[str, Any]

TFDQN_COMMAND = (sys.executable, "-m", "tfdqn.main")
# Play's seed. It differs from the training seeds, so its episodes did not select the checkpoint.
PLAY_SEED = 12345


def run_json_command(command: Sequence[str]) -> Any:
    """Returns the JSON on the last line of `command`'s output. On failure, exits with its error."""
    process = subprocess.run(command, capture_output=True, text=True)
    if process.returncode:
        sys.exit(process.stderr or f"{command} exited with status {process.returncode}.")
    return json.loads(process.stdout.splitlines()[-1])


def run_tfdqn(*args: str) -> dict[str, Any]:
    """Returns the --json result of the tfdqn command with `args`."""
    return run_json_command([*TFDQN_COMMAND, *args, "--json"])


def measure_tfdqn(measurement: str, keywords: Keywords) -> float:
    """Returns the result of one of measure_tfdqn.py's measurements."""
    module = "benchmarks.measure_tfdqn"
    return run_json_command([sys.executable, "-m", module, measurement, json.dumps(keywords)])


def compare_alternately(
    candidates: dict[str, Callable[[], float]],
    baseline_name: str,
    measure_baseline: Callable[[], float],
    round_count: int,
) -> str:
    """Measures each rate once per round. Returns a line per candidate, with a ratio of medians."""
    measures = [measure_baseline, *candidates.values()]
    rounds = [[measure() for measure in measures] for _ in range(round_count)]
    baseline_rates, *candidate_rates = zip(*rounds, strict=True)
    return "\n".join(
        f"{name}: {_format_rates(rates)}, {baseline_name} {_format_rates(baseline_rates)}: "
        f"{statistics.median(rates) / statistics.median(baseline_rates):.2f}x"
        for name, rates in zip(candidates, candidate_rates, strict=True)
    )


def _format_rates(rates: Sequence[float]) -> str:
    """Returns "median (minimum to maximum)"."""
    return f"{statistics.median(rates):,.0f} ({min(rates):,.0f} to {max(rates):,.0f})"
