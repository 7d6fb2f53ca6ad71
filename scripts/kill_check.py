"""Kills training runs at random times, and compares them with uninterrupted runs.

python -m scripts.kill_check DIRECTORY [--kills=200]
"""

import argparse
import collections
import concurrent.futures
import dataclasses
import json
import math
import multiprocessing
import os
import random
import signal
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import tfdqn
from tfdqn.runtime import system

type Settings = dict[str, Any]

# Children fork from a server that has imported TensorFlow, which saves seconds on each.
_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["tensorflow", "keras"])
_PHASES = ("start-up", "training", "saving", "training", "saving")
_MAX_STARTUP_SECONDS, _MAX_TRAINING_SECONDS = 2.0, 0.2  # Before a kill in that phase.

# The defaults and the rainbow preset, scaled down so that replay wraps and episodes end.
_COMMON: Settings = {"threads": 1, "checkpoint_seconds": 0.15, "eval_episodes": 1}
_ATARI = _COMMON | {"max_episode_steps": 150, "replay_start_size": 500, "random_steps": 500}
_ATARI |= {"stall_steps": 100}
_DEFAULT = _ATARI | {"train_steps": 7000, "replay_size": 3000, "eval_steps": 3000}
_DEFAULT |= {"shift_delay_steps": 2000, "lr_anneal": 15}
_RAINBOW = _ATARI | {"preset": "rainbow", "train_steps": 1600, "replay_size": 1000}
_RAINBOW |= {"eval_steps": 1000, "target_update_steps": 400, "num_envs": 4}
_BREAKOUT = {"game": "breakout", "sticky_actions": 0.25}
_CARTPOLE = _COMMON | {"game": "CartPole-v1", "replay_size": 20_000, "train_steps": 50_000}
# Each case's settings, and its percentage of the kills.
_CASES: dict[str, tuple[Settings, int]] = {
    "pong": (_DEFAULT, 10),
    "pong-rainbow": (_RAINBOW, 7),
    "breakout-sticky": (_DEFAULT | _BREAKOUT, 10),
    "breakout-sticky-rainbow": (_RAINBOW | _BREAKOUT, 8),
    "cartpole-growing-replay": (_CARTPOLE | {"replay_size": 5000, "replay_growth": 0.5}, 25),
    "cartpole-rainbow": (_CARTPOLE | {"preset": "rainbow", "replay_start_size": 500}, 25),
    "taxi-masked-recurrent": (_CARTPOLE | {"game": "Taxi", "recurrent_units": 8}, 15),
}


class _StepNotifier(tfdqn.Callback):
    """Sets a flag in shared memory at the first step."""

    def __init__(self, has_stepped: Any) -> None:
        self._has_stepped = has_stepped

    def on_step(self, step: int, q: object, render: object) -> None:
        self._has_stepped.value = True


class _TrainingProcess:
    """A training run in a child process."""

    def __init__(self, settings: Settings) -> None:
        self._directory: Path = settings["ckpt_dir"]
        self._has_stepped = _CONTEXT.RawValue("b")
        self._process = _CONTEXT.Process(target=_run_training, args=(settings, self._has_stepped))
        self._process.start()

    def kill_during(self, phase: str, rng: random.Random) -> str | None:
        """Sends SIGKILL. Returns the phase that it hit, or None if the run had completed."""
        if phase == "start-up":
            time.sleep(rng.uniform(0, _MAX_STARTUP_SECONDS))
        else:
            self._wait_until(lambda: self._has_stepped.value, poll_seconds=0.02)
            time.sleep(rng.uniform(0, _MAX_TRAINING_SECONDS))
        if phase == "saving":  # A partial checkpoint may remain from the previous kill.
            self._wait_until(lambda: not self._is_saving(), poll_seconds=0.002)
            self._wait_until(self._is_saving, poll_seconds=0.002)
        self._process.kill()
        self._process.join()
        assert self._process.exitcode in (0, -signal.SIGKILL)
        if self._process.exitcode == 0:
            return None
        if not self._has_stepped.value:
            return "start-up"
        return "saving" if self._is_saving() else "training"

    def wait_for_summary(self) -> dict[str, Any]:
        """Returns the results and logs of the completed run, without timings."""
        self._process.join()
        assert self._process.exitcode == 0
        result = json.loads((self._directory / "result.json").read_text())
        run_dir = Path(result["run_dir"])
        evaluations = [line.split(",") for line in (run_dir / "evals.csv").read_text().splitlines()]
        return {
            **{name: result[name] for name in ("weights_sha256", "updates", "best_score")},
            "episodes": (run_dir / "episodes.csv").read_text().splitlines(),
            "evaluations": [[step, *rest] for step, _seconds, *rest in evaluations],
        }

    def _is_saving(self) -> bool:
        return any(self._directory.glob("*/latest/.partial"))

    def _wait_until(self, condition: Callable[[], bool], poll_seconds: float) -> None:
        while self._process.is_alive() and not condition():
            time.sleep(poll_seconds)


def _run_training(settings: Settings, has_stepped: Any) -> None:
    result = tfdqn.train(tfdqn.Config(**settings), callbacks=[_StepNotifier(has_stepped)])
    summary = json.dumps(dataclasses.asdict(result), default=str)
    (settings["ckpt_dir"] / "result.json").write_text(summary)


def check_kills(directory: Path, settings: Settings, kill_count: int) -> collections.Counter[str]:
    """Asserts that a run that is killed up to `kill_count` times equals an uninterrupted run.

    Returns:
        The number of kills in each phase.
    """
    rng, phase_counts = random.Random(0), collections.Counter[str]()
    killed_settings = settings | {"ckpt_dir": directory / "killed"}
    for index in range(kill_count):
        phase = _TrainingProcess(killed_settings).kill_during(_PHASES[index % len(_PHASES)], rng)
        if phase is None:
            break
        phase_counts[phase] += 1
    expected, actual = (
        _TrainingProcess(settings | {"ckpt_dir": path, "checkpoint_seconds": 0}).wait_for_summary()
        for path in (directory / "uninterrupted", directory / "killed")
    )
    assert actual == expected, directory
    assert expected["updates"] and len(expected["episodes"]) > 2
    return phase_counts


def main() -> None:
    """Checks every case, two at a time."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="a new directory for the runs")
    parser.add_argument("--kills", type=int, default=200, help="the total over all cases")
    args = parser.parse_args()
    if args.directory.exists():  # Completed runs in it would pass without being killed.
        parser.error(f"{args.directory} already exists.")
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    if system.has_avx2():  # The fork server imports TensorFlow before tfdqn can set this.
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")

    def check_case(name: str) -> None:
        settings, percentage = _CASES[name]
        kill_count = math.ceil(args.kills * percentage / 100)
        counts = check_kills(args.directory / name, settings, kill_count)
        print(f"{name}: identical after {counts.total()} kills {dict(counts)}", flush=True)

    with concurrent.futures.ThreadPoolExecutor(2) as executor:
        list(executor.map(check_case, _CASES))


if __name__ == "__main__":
    main()
