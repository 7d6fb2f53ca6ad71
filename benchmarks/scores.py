"""Times training to a success threshold, then scores the best checkpoint on 30 fresh episodes.

python -m benchmarks.scores DIRECTORY pong=19 CartPole-v1=475 --seeds 1 2 3 4 5

Other flags, such as --threads=1 or --preset=quick, are passed to training.
"""

import argparse
from collections.abc import Sequence

from benchmarks.processes import PLAY_SEED, run_tfdqn


def parse_target(text: str) -> tuple[str, float]:
    """Returns the environment id and the threshold of "ENV_ID=THRESHOLD"."""
    env_id, threshold = text.split("=")
    return env_id, float(threshold)


def benchmark_target(
    directory: str, env_id: str, threshold: float, seed: int, extra_flags: Sequence[str]
) -> str:
    """Trains one run and returns its line of results. Seconds include start-up and evaluation."""
    run_flags = [f"--game={env_id}", f"--tag={seed}", f"--ckpt_dir={directory}"]
    train_flags = [f"--seed={seed}", f"--success_threshold={threshold}", *extra_flags]
    result = run_tfdqn(*run_flags, *train_flags, "--profile")
    evaluation = run_tfdqn("play", *run_flags, "--episodes=30", f"--seed={PLAY_SEED}")
    profile = result["profile"]
    evaluation_fraction, saving_fraction = (
        profile.get(activity, 0) / sum(profile.values()) for activity in ("evaluation", "saving")
    )
    return (
        f"{env_id} seed {seed}: {result['stop_reason']} at {result['steps']:,} steps, "
        f"{result['seconds']:.0f} s ({evaluation_fraction:.0%} evaluating, "
        f"{saving_fraction:.1%} saving); "
        f"score {evaluation['mean']:.2f} ± {evaluation['stderr']:.2f}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("directory", help="the parent directory of the runs")
    parser.add_argument("targets", nargs="+", type=parse_target, metavar="ENV_ID=THRESHOLD")
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3, 4, 5])
    options, extra_flags = parser.parse_known_args()
    for env_id, threshold in options.targets:
        for seed in options.seeds:
            line = benchmark_target(options.directory, env_id, threshold, seed, extra_flags)
            print(line, flush=True)


if __name__ == "__main__":
    main()
