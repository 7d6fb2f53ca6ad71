"""Trains named tasks with default settings, then scores the best checkpoint on 100 fresh episodes.

python -m benchmarks.tasks DIRECTORY tic_tac_toe taxi --seeds 1 2 3

Other flags, such as --threads=1, are passed to training. The minigrid, minatar and highway tasks
need `pip install minigrid minatar highway-env`.
"""

import argparse
from collections.abc import Sequence
from typing import NamedTuple

from benchmarks.processes import PLAY_SEED, run_tfdqn


class Task(NamedTuple):
    """An environment, and its stop conditions. Only `recurrent_units` affects learning."""

    env_id: str
    success_threshold: float | None = None
    train_steps: int | None = None
    recurrent_units: int | None = None

    def format_flags(self) -> list[str]:
        """Returns the training flags of the settings that are not None, other than `env_id`."""
        settings = self._asdict().items()
        return [f"--{k}={value}" for k, value in settings if k != "env_id" and value is not None]


_TEST_ENVS = "tests.training.feature_envs"
TASKS = {
    "tic_tac_toe": Task(f"{_TEST_ENVS}:TicTacToe-v0", 0.95),
    "taxi": Task("Taxi-v4", 7),
    "image_and_vector": Task(f"{_TEST_ENVS}:ImageAndVector-v0", 0.95),
    "dials": Task(f"{_TEST_ENVS}:Dials-v0", 0.95),
    "delayed_cue": Task(f"{_TEST_ENVS}:DelayedCue-v0", 1, recurrent_units=64),
    "cartpole_no_velocity": Task(
        f"{_TEST_ENVS}:CartPoleNoVelocity-v0", 475, train_steps=100_000, recurrent_units=64
    ),
    "minigrid_door_key": Task("minigrid:MiniGrid-DoorKey-5x5-v0", 0.95),
    "minigrid_unlock": Task("minigrid:MiniGrid-Unlock-v0", 0.95),
    "minigrid_key_corridor": Task("minigrid:MiniGrid-KeyCorridorS3R1-v0", 0.9),
    # The -v0 ids have all six actions, as in MinAtar's published results.
    "minatar_asterix": Task("minatar:MinAtar/Asterix-v0", train_steps=1_000_000),
    "minatar_breakout": Task("minatar:MinAtar/Breakout-v0", train_steps=1_000_000),
    "minatar_freeway": Task("minatar:MinAtar/Freeway-v0", train_steps=1_000_000),
    "minatar_seaquest": Task("minatar:MinAtar/Seaquest-v0", train_steps=1_000_000),
    "minatar_space_invaders": Task("minatar:MinAtar/SpaceInvaders-v0", train_steps=1_000_000),
    "highway": Task("highway_env:highway-fast-v0", train_steps=20_000),
}


def benchmark_task(directory: str, name: str, seed: int, extra_flags: Sequence[str]) -> str:
    """Trains one run and returns its line of results. Seconds include start-up and evaluation."""
    task = TASKS[name]
    run_flags = [f"--game={task.env_id}", f"--tag={seed}", f"--ckpt_dir={directory}"]
    result = run_tfdqn(*run_flags, f"--seed={seed}", *task.format_flags(), *extra_flags)
    evaluation = run_tfdqn("play", *run_flags, "--episodes=100", f"--seed={PLAY_SEED}")
    return (
        f"{name} seed {seed}: {result['stop_reason']} at {result['steps']:,} steps, "
        f"{result['seconds']:.0f} s; score {evaluation['mean']:.3f} ± {evaluation['stderr']:.3f}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("directory", help="the parent directory of the runs")
    parser.add_argument("tasks", nargs="+", choices=TASKS, metavar="TASK", help="%(choices)s")
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3])
    options, extra_flags = parser.parse_known_args()
    for name in options.tasks:
        for seed in options.seeds:
            print(benchmark_task(options.directory, name, seed, extra_flags), flush=True)


if __name__ == "__main__":
    main()
