"""Compares tfdqn with itself, in alternate runs: threads, workers and single settings."""

import argparse
import concurrent.futures
import functools
import sys
from collections.abc import Callable
from typing import NamedTuple

from benchmarks.processes import Keywords, compare_alternately, measure_tfdqn


class Comparison(NamedTuple):
    """A measurement of measure_tfdqn.py with two sets of arguments."""

    measurement: str
    keywords: Keywords
    candidate: Keywords
    baseline: Keywords
    baseline_process_count: int = 1  # They run at once, and their rates are added.


PONG = {"warmup_steps": 480, "steps": 4800}
CARTPOLE = {"game": "CartPole-v1", "warmup_steps": 1000, "steps": 6000, "threads": 1}
COMPARISONS = {
    "threads": Comparison("preset_rate", PONG, {"threads": 2}, {"threads": 1}, 2),
    "emulation": Comparison(
        "emulation_rate", {"steps": 12_800}, {"env_workers": 2}, {"env_workers": 0}, 2
    ),
    "downsample": Comparison("preset_rate", PONG, {"downsample": 2}, {"downsample": 1}),
    "lagged_acting": Comparison("preset_rate", PONG, {}, {"lagged_acting": False}),
    "loss_part": Comparison("preset_rate", CARTPOLE, {"has_loss_part": True}, {}),
}


def sum_concurrent_rates(measure: Callable[[], float], process_count: int) -> float:
    """Returns the sum of `process_count` concurrent calls of `measure`."""
    with concurrent.futures.ThreadPoolExecutor(process_count) as executor:
        futures = [executor.submit(measure) for _ in range(process_count)]
    return sum(future.result() for future in futures)


def compare_rates(name: str, round_count: int) -> None:
    """Prints the steps per second of both sides of the comparison `name`, and their ratio."""
    measurement, keywords, candidate, baseline, process_count = COMPARISONS[name]
    measure_candidate = functools.partial(measure_tfdqn, measurement, keywords | candidate)
    measure_baseline = functools.partial(measure_tfdqn, measurement, keywords | baseline)
    print(
        compare_alternately(
            {f"{name} {candidate}": measure_candidate},
            f"{process_count} x {baseline}",
            lambda: sum_concurrent_rates(measure_baseline, process_count),
            round_count,
        )
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", choices=COMPARISONS, help="default: all")
    parser.add_argument("--rounds", type=int, default=3, help="repetitions of each measurement")
    options = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    for name in options.cases or COMPARISONS:
        compare_rates(name, options.rounds)


if __name__ == "__main__":
    main()
