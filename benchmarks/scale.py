"""Measures sizes and times at scale: python -m benchmarks.scale TASK DIRECTORY [GAME] [STEPS]"""

import argparse
import contextlib
import inspect
import json
import shutil
import subprocess
import time
import timeit
from pathlib import Path

import numpy as np
import psutil

import tfdqn
from benchmarks.processes import TFDQN_COMMAND, run_tfdqn
from tfdqn.checkpointing.blob_store import BlobStore
from tfdqn.common.records import ProgressRecord
from tfdqn.common.specs import OBSERVATION, EnvSpec
from tfdqn.common.transitions import Step, to_frames
from tfdqn.config.resolution import resolve_config
from tfdqn.config.schema import ResolvedConfig
from tfdqn.config.sections import EnvConfig, ReplayConfig
from tfdqn.envs.atari_backend import AtariBackend
from tfdqn.envs.env import Env
from tfdqn.envs.vector_env import VectorEnv
from tfdqn.replay.buffer import FrameReplay
from tfdqn.runtime import system

TINY_RUN_FLAGS = ["--game=CartPole-v1", "--train_steps=64", "--eval_steps=0"]
REPORT_ROW_COUNTS = {"episodes": 100_000, "progress": 10_000, "evals": 1000}


def get_resident_megabytes(process: psutil.Process | None = None) -> float:
    """Returns the resident set size of `process`; by default, of this one."""
    return (process or psutil.Process()).memory_info().rss / 1e6


def get_disk_megabytes(directory: Path) -> float:
    """Returns the total size of the files under `directory`."""
    return sum(path.stat().st_size for path in directory.rglob("*") if path.is_file()) / 1e6


class MemoryRecorder(tfdqn.Callback):
    """A callback that records resident megabytes at the start and at the latest save."""

    def on_start(self, config: ResolvedConfig, spec: EnvSpec, step: int) -> None:
        self.start_megabytes = get_resident_megabytes()

    def on_save(self, step: int, run_dir: Path) -> None:
        self.save_megabytes = get_resident_megabytes()


class MemoryPrinter(tfdqn.Callback):
    """A callback that prints resident megabytes and the step rate every `log_steps`."""

    def on_progress(self, record: ProgressRecord, q: np.ndarray) -> None:
        megabytes = get_resident_megabytes()
        print(f"{record.step:,}: {megabytes:.0f} MB, {record.steps_per_second:.0f} steps/s")


def measure_bytes_per_step(directory: Path, game: str, steps: int = 100_000) -> None:
    """Replay's bytes per step of a random policy, in memory and on disk."""
    config = resolve_config(tfdqn.Config(game=game, replay_size=steps), is_atari=True)
    env_config = config.get_section(EnvConfig)
    envs = [Env(AtariBackend(env_config), env_config) for _ in range(config.num_envs)]
    vector_env, spec, rng = VectorEnv(envs, seed=0), envs[0].spec, np.random.default_rng(0)
    states = vector_env.reset()

    start_megabytes = get_resident_megabytes()
    replay = FrameReplay(config.get_section(ReplayConfig), spec)
    replay.begin(np.arange(len(envs)), states[OBSERVATION][:, -1:])
    for _ in range(steps // len(envs)):
        actions = rng.integers(spec.num_actions, size=len(envs))
        vector_env.step_async(actions)
        states, rewards, terminal, episodes, last_frames = vector_env.step_wait()
        last_frames = {index: to_frames(frame) for index, frame in last_frames.items()}
        frames = states[OBSERVATION][:, -1:]
        replay.add(Step(actions, rewards, terminal, frames, episodes, last_frames))
    memory_bytes = (get_resident_megabytes() - start_megabytes) * 1e6 / steps

    BlobStore(directory / game).pack(replay.state())
    disk_bytes = get_disk_megabytes(directory / game) * 1e6 / steps
    print(f"{game}: {memory_bytes:.0f} bytes per step in memory, {disk_bytes:.0f} on disk")


def measure_full_replay(directory: Path, game: str, steps: int = 1_000_000) -> None:
    """Memory, disk, and the time to save, resume and sample, with a full replay."""
    replays, recorder = [], MemoryRecorder()

    def make_replay(config: ResolvedConfig, spec: EnvSpec) -> FrameReplay:
        replays.append(FrameReplay(config.get_section(ReplayConfig), spec))
        return replays[-1]

    def fill_replay(capacity: int) -> tfdqn.Result:
        config = tfdqn.Config(
            game=game,
            ckpt_dir=str(directory),
            tag=str(capacity),
            train_steps=capacity,
            replay_size=capacity,
            replay_start_size=capacity,
            random_steps=capacity,
            frame_skip=1,  # Fills replay faster, with frames of the same size.
            eval_steps=0,
            threads=1,
        )
        return tfdqn.train(config, tfdqn.Parts(replay=make_replay), [recorder])

    result = fill_replay(steps)
    memory, disk = (
        recorder.save_megabytes - recorder.start_megabytes,
        get_disk_megabytes(result.run_dir),
    )
    print(f"{game}: {memory:.0f} MB in memory, {disk:.0f} MB on disk")
    print(f"saving: {result.profile['saving'] / result.seconds:.1%} of the run")
    print(f"resuming, without importing TensorFlow: {fill_replay(steps).profile['start-up']} s")
    fill_replay(steps // 10)
    large, small = map(_measure_sampling_milliseconds, replays[-2:])
    print(f"sampling and priorities: {large:.2f} ms; {small:.2f} ms at a tenth of the capacity")


def _measure_sampling_milliseconds(replay: FrameReplay) -> float:
    rng = np.random.default_rng(0)

    def sample_and_update() -> None:
        keys = replay.sample(1, 0).keys[0]
        replay.update_priorities(keys, rng.random(len(keys)))

    return 1000 * min(timeit.repeat(sample_and_update, number=100, repeat=5)) / 100


def measure_memory_growth(directory: Path, game: str, steps: int = 40_000) -> None:
    """Resident memory and step rate, from a full replay to ten times that many steps."""
    # The default intervals are scaled down with the replay, and episodes are truncated.
    config = tfdqn.Config(
        game=game,
        ckpt_dir=str(directory),
        train_steps=steps,
        replay_size=steps // 10,
        log_steps=steps // 10,
        replay_start_size=steps // 100,
        eval_steps=steps // 16,
        video_steps=steps // 4,
        eval_episodes=2,
        max_episode_steps=400,
    )
    tfdqn.train(config, callbacks=[MemoryPrinter()])


def measure_report(directory: Path) -> None:
    """The time and size of a report on 50 runs of 100,000 episodes."""
    template = Path(run_tfdqn(*TINY_RUN_FLAGS, f"--ckpt_dir={directory}/source")["run_dir"])
    rng = np.random.default_rng(0)
    for seed in range(50):
        run_directory = shutil.copytree(template, directory / "runs" / str(seed))
        with (run_directory / "flags.cfg").open("a") as file:
            file.write(f"--seed={seed}\n--n_step={seed % 5 + 1}\n")
        for name, row_count in REPORT_ROW_COUNTS.items():
            path = run_directory / f"{name}.csv"
            header = path.read_text().splitlines()[0]
            rows = rng.random((row_count, header.count(",") + 1))
            rows[:, :2] = np.linspace(100, 10**7, row_count)[:, None]  # Step and seconds.
            np.savetxt(path, rows, "%.9g", ",", header=header, comments="")
    start_time = time.monotonic()
    report_path = Path(run_tfdqn("report", f"{directory}/runs")["report"])
    print(f"{time.monotonic() - start_time:.1f} s, {report_path.stat().st_size / 1e6:.1f} MB")


def measure_core_scaling(directory: Path) -> None:
    """The step rate of a sweep with one trial, and with one trial per core."""
    rates = []
    for trial_count in (1, system.count_usable_cores()):
        flags = ["--train_steps=20000", "--eval_steps=0", "--final_episodes=1"]
        flags += [_format_seeds_flag(trial_count), f"--ckpt_dir={directory}/{trial_count}"]
        trials = run_tfdqn("sweep", *flags)["trials"]
        rates.append(sum(trial["steps"] for trial in trials) / max(t["seconds"] for t in trials))
    single, total = rates
    print(f"{single:.0f} steps/s on one core, {total:.0f} on all cores: {total / single:.2f}x")


def measure_sweep_memory(directory: Path) -> None:
    """The resident memory of a sweep's driver and workers over 200 short trials."""
    flags = [*TINY_RUN_FLAGS, "--final_episodes=1", _format_seeds_flag(200), "--json"]
    command = [*TFDQN_COMMAND, "sweep", *flags, f"--ckpt_dir={directory}/trials"]
    directory.mkdir(parents=True, exist_ok=True)
    driver_megabytes, max_worker_megabytes, output_path = {}, 0.0, directory / "trials.json"
    with (
        output_path.open("w") as file,
        psutil.Popen(command, stdout=file, stderr=subprocess.DEVNULL) as driver,
    ):
        while driver.poll() is None:
            finished_count = len(list(directory.glob("trials/*/final.json")))
            with contextlib.suppress(psutil.NoSuchProcess):
                megabytes = round(get_resident_megabytes(driver))
                driver_megabytes.setdefault(finished_count // 25 * 25, megabytes)
                for worker in driver.children(recursive=True):
                    max_worker_megabytes = max(max_worker_megabytes, get_resident_megabytes(worker))
            time.sleep(0.5)
    failures = json.loads(output_path.read_text())["failed"]
    print(f"driver MB by finished trials: {driver_megabytes}; failed: {failures}")
    print(f"largest worker: {max_worker_megabytes:.0f} MB")


def _format_seeds_flag(seed_count: int) -> str:
    return f"--seeds={','.join(map(str, range(seed_count)))}"


ATARI_TASKS = {
    "size": measure_bytes_per_step,
    "replay": measure_full_replay,
    "memory": measure_memory_growth,
}
TASKS = ATARI_TASKS | {
    "report": measure_report,
    "cores": measure_core_scaling,
    "trials": measure_sweep_memory,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    subparsers = parser.add_subparsers(dest="task", required=True)
    for name, measure in TASKS.items():
        subparser = subparsers.add_parser(name, help=inspect.getdoc(measure))
        subparser.add_argument("directory", type=Path, help="the output directory")
        if name in ATARI_TASKS:
            subparser.add_argument("game", help="an Atari ROM name")
            subparser.add_argument("steps", nargs="?", type=int, help="the total step count")
    arguments = {k: value for k, value in vars(parser.parse_args()).items() if value is not None}
    TASKS[arguments.pop("task")](**arguments)


if __name__ == "__main__":
    main()
