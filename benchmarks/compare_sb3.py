"""Compares tfdqn with Stable-Baselines3 on identical workloads, in alternate runs: `make bench`."""

import argparse
import functools
import json
import sys
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

from benchmarks.processes import Keywords, compare_alternately, measure_tfdqn, run_json_command
from benchmarks.tasks import TASKS
from tfdqn.config import flag_files
from tfdqn.runtime import system


class Workload(NamedTuple):
    """A measurement that both libraries implement, and its arguments."""

    measurement: str
    keywords: Keywords  # Passed to both libraries.
    sb3_candidates: Sequence[Keywords] = ({},)  # Only the fastest is compared.
    tfdqn_variants: Sequence[Keywords] = ({},)  # Each is reported.


CORE_COUNT = system.count_usable_cores()
PONG = {"env_id": "pong", "batch_size": 32, "update_freq": 4, "warmup_steps": 256, "steps": 512}
CARTPOLE = {"env_id": "CartPole-v1", "batch_size": 64, "update_freq": 2, "warmup_steps": 512}
SLEEPING_ENV_ID = "benchmarks.envs:SleepingCartPole-v0"
PRECISIONS = [{"precision": "float32"}] + [{"precision": "bfloat16"}] * system.has_fast_bfloat16()
WORKLOADS = {
    "pong": Workload("training_rate", PONG | {"num_envs": 16}, tfdqn_variants=PRECISIONS),
    "pong_one_env": Workload("training_rate", PONG | {"num_envs": 1}, tfdqn_variants=PRECISIONS),
    "cartpole": Workload("training_rate", CARTPOLE | {"num_envs": 16, "steps": 4096}),
    "sleeping": Workload(
        "training_rate", CARTPOLE | {"env_id": SLEEPING_ENV_ID, "num_envs": 16, "steps": 4096}
    ),
    "predict": Workload("predict_rate", {}),
    "play": Workload("play_rate", {"episodes": 10}, [{"num_envs": 1}, {"num_envs": 10}]),
}
SLOW_PRESETS = {"der", "drq", "iqn", "pong_three_actions"}
MINIGRID_ZOO_STEPS = {
    "minigrid_door_key": 100_000,
    "minigrid_unlock": 100_000,
    "minigrid_key_corridor": 500_000,
}
ZOO_THRESHOLDS = {"CartPole-v1": 475, "LunarLander-v3": 200}


def measure_sb3(python: str, measurement: str, keywords: Keywords) -> Any:
    """Returns the result of one of measure_sb3.py's measurements, run by interpreter `python`."""
    module = "benchmarks.measure_sb3"
    return run_json_command([python, "-m", module, measurement, json.dumps(keywords)])


def compare_rates(name: str, options: argparse.Namespace) -> None:
    """Prints both libraries' steps per second on the workload `name`, and their ratio."""
    measurement, keywords, sb3_candidates, tfdqn_variants = WORKLOADS[name]

    def measure_sb3_rate(candidate: Keywords) -> float:
        return measure_sb3(options.sb3_python, measurement, keywords | candidate)

    candidates = [c | {"threads": count} for c in sb3_candidates for count in {1, CORE_COUNT}]
    fastest = max(candidates, key=measure_sb3_rate)
    measures = {
        f"{name} {variant}": functools.partial(measure_tfdqn, measurement, keywords | variant)
        for variant in tfdqn_variants
    }
    measure_fastest = functools.partial(measure_sb3_rate, fastest)
    print(compare_alternately(measures, f"SB3 {fastest}", measure_fastest, options.rounds))


def print_preset_rates(options: argparse.Namespace) -> None:
    """Prints the steps per second on Pong of the defaults and of each Atari preset."""
    for preset in ["", *flag_files.get_preset_names()]:
        if preset != "cartpole_double":
            steps = 256 if preset in SLOW_PRESETS else 1024
            keywords = {"preset": preset, "warmup_steps": 160, "steps": steps}
            print(f"{preset or 'default'}: {measure_tfdqn('preset_rate', keywords):.0f}")


def time_sb3_zoo(options: argparse.Namespace) -> None:
    """Prints Stable-Baselines3's time to each of ZOO_THRESHOLDS, with one seed per round."""
    for env_id, threshold in ZOO_THRESHOLDS.items():
        for seed in range(options.rounds):
            _time_sb3_training(
                options.sb3_python, "zoo", env_id=env_id, threshold=threshold, seed=seed, threads=1
            )


def time_sb3_minigrid(options: argparse.Namespace) -> None:
    """Prints PPO's time to the thresholds of tasks.py's MiniGrid tasks, with one seed per round."""
    for name, steps in MINIGRID_ZOO_STEPS.items():
        env_id, threshold = TASKS[name].env_id.partition(":")[2], TASKS[name].success_threshold
        keywords = {"env_id": env_id, "threshold": threshold, "steps": steps, "threads": 1}
        for seed in range(1, options.rounds + 1):
            _time_sb3_training(options.sb3_python, "minigrid", **keywords, seed=seed)


def time_sb3_pong(options: argparse.Namespace) -> None:
    """Prints Stable-Baselines3's time to a score of 19 on Pong."""
    _time_sb3_training(options.sb3_python, "win_pong", max_minutes=30, seed=0, threads=CORE_COUNT)


def _time_sb3_training(python: str, measurement: str, **keywords: Any) -> None:
    start_time = time.monotonic()
    result = measure_sb3(python, measurement, keywords)
    print(f"SB3 {keywords}: {time.monotonic() - start_time:.0f} s {result}")


CASES = {
    **{name: functools.partial(compare_rates, name) for name in WORKLOADS},
    "presets": print_preset_rates,
    "zoo": time_sb3_zoo,
    "minigrid": time_sb3_minigrid,
    "win_pong": time_sb3_pong,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", choices=CASES, help=f"default: {' '.join(WORKLOADS)}")
    parser.add_argument("--sb3_python", required=True, help="a Python with Stable-Baselines3")
    parser.add_argument("--rounds", type=int, default=3, help="repetitions of each measurement")
    options = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    cpu = system.get_provenance()["cpu"]
    print(f"{cpu}, {CORE_COUNT} cores. Steps per second: median (range).")
    for name in options.cases or WORKLOADS:
        CASES[name](options)


if __name__ == "__main__":
    main()
