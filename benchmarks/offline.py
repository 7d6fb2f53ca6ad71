"""Records a noisy policy, learns offline from its steps, and scores the result on fresh episodes.

python -m benchmarks.offline DIRECTORY cartpole lunar_lander pong --seeds 1 2 3

Other flags, such as --threads=1, are passed to offline training. With --d3rlpy_python, it compares
update rates with d3rlpy instead.
"""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.processes import (
    PLAY_SEED,
    compare_alternately,
    measure_tfdqn,
    run_json_command,
    run_tfdqn,
)
from tfdqn.runtime import system


class OfflineTask(NamedTuple):
    """A dataset's recipe, and the budgets for learning from it."""

    env_id: str
    epsilon: float
    recorded_episodes: int
    train_steps: int
    scored_episodes: int
    timed_updates: int
    source_steps: int = 0  # Of training for the recorded policy; 0 uses the bundled one.


TASKS = {
    "cartpole": OfflineTask("CartPole-v1", 0.6, 2400, 20_000, 100, 2000),
    "lunar_lander": OfflineTask("LunarLander-v3", 0.3, 155, 20_000, 100, 2000, 170_000),
    "pong": OfflineTask("pong", 0.1, 80, 25_000, 30, 100),
}
# The networks of measure_d3rlpy.py, one update per step.
SPEED_FLAGS = {"preset": "nature", "double_q": True, "accumulator": "mean", "optimizer": "rmsprop"}
SPEED_VECTOR_FLAGS = {"hidden_units": (128, 128), "history_length": 1, "batch_size": 128}


def record_dataset(directory: Path, name: str) -> Path:
    """Returns the path of the dataset of task `name`, which it records if it does not exist."""
    task, path = TASKS[name], directory / f"{name}.npz"
    if not path.exists():
        source_flags = [f"--game={task.env_id}", f"--ckpt_dir={directory}"]
        if not task.source_steps:
            source_flags.append("--pretrained")
        else:
            run_tfdqn(*source_flags, f"--train_steps={task.source_steps}", "--seed=100")
        flags = [f"--eval_eps={task.epsilon}", f"--episodes={task.recorded_episodes}"]
        run_tfdqn("play", *source_flags, *flags, f"--trajectories={path}")
    with np.load(path) as arrays:
        rewards, episode_count = arrays["rewards"], arrays["ended"].sum()
    print(f"{name}: {len(rewards):,} steps, mean score {rewards.sum() / episode_count:.1f}")
    return path


def benchmark_score(path: Path, task: OfflineTask, seed: int, extra_flags: Sequence[str]) -> str:
    """Trains one run, without evaluation, and returns the line of results of its last weights."""
    tag = "".join(extra_flags).replace("=", "")
    run_flags = [f"--game={task.env_id}", f"--tag={seed}{tag}", f"--ckpt_dir={path.parent}"]
    flags = [f"--dataset={path}", "--offline", f"--train_steps={task.train_steps}"]
    result = run_tfdqn(*run_flags, *flags, f"--seed={seed}", "--eval_steps=0", *extra_flags)
    flags = [f"--episodes={task.scored_episodes}", f"--seed={PLAY_SEED}", "--checkpoint=latest"]
    evaluation = run_tfdqn("play", *run_flags, *flags)
    return (
        f"seed {seed}: {result['updates']:,} updates, {result['seconds']:.0f} s; "
        f"score {evaluation['mean']:.1f} ± {evaluation['stderr']:.1f}"
    )


def compare_update_rates(path: Path, task: OfflineTask, python: str, round_count: int) -> str:
    """Returns both libraries' updates per second; d3rlpy's with its fastest thread count."""

    def measure_d3rlpy(thread_count: int) -> float:
        arguments = map(str, (path, thread_count, task.timed_updates))
        return run_json_command([python, "-m", "benchmarks.measure_d3rlpy", *arguments])

    keywords = SPEED_FLAGS | ({} if task.env_id == "pong" else SPEED_VECTOR_FLAGS)
    keywords |= {"game": task.env_id, "dataset": str(path), "offline": True, "update_freq": 1}
    keywords |= {"num_envs": 4, "warmup_steps": 20, "steps": task.timed_updates}
    thread_count = max({1, system.count_usable_cores()}, key=measure_d3rlpy)
    candidates = {"tfdqn": lambda: measure_tfdqn("preset_rate", keywords)}
    return compare_alternately(
        candidates, "d3rlpy", lambda: measure_d3rlpy(thread_count), round_count
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("directory", type=Path, help="the directory of the datasets and runs")
    parser.add_argument("tasks", nargs="+", choices=TASKS, metavar="TASK", help="%(choices)s")
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3])
    parser.add_argument("--d3rlpy_python", help="a Python with d3rlpy")
    parser.add_argument("--rounds", type=int, default=3, help="repetitions of each timing")
    options, extra_flags = parser.parse_known_args()
    for name in options.tasks:
        path, task = record_dataset(options.directory, name), TASKS[name]
        if options.d3rlpy_python:
            print(compare_update_rates(path, task, options.d3rlpy_python, options.rounds))
            continue
        for seed in options.seeds:
            print(benchmark_score(path, task, seed, extra_flags), flush=True)


if __name__ == "__main__":
    main()
