"""tfdqn's measurements for compare_sb3.py. Prints the result as JSON.

python -m benchmarks.measure_tfdqn MEASUREMENT KEYWORDS_JSON
"""

import contextlib
import json
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import tfdqn
from tfdqn.config.resolution import resolve_config
from tfdqn.config.sections import EnvConfig, WorkerConfig
from tfdqn.envs.factory import EnvFactory
from tfdqn.envs.vector_env import VectorEnv
from tfdqn.envs.workers.requested import open_worker_envs
from tfdqn.rendering.play import play
from tfdqn.training.planning import plan_new_run

# Matches measure_sb3.py: a mean Huber loss, uncentered RMSprop and an epsilon of 0.1.
SB3_SETTINGS = {
    "preset": "nature",
    "accumulator": "mean",
    "optimizer": "rmsprop",
    "optimizer_epsilon": 1e-8,
    "init_eps": 0.1,
}


class StepTimer(tfdqn.Callback):
    """A callback that times the steps after the first `warmup_steps`."""

    def __init__(self, warmup_steps: int) -> None:
        self._warmup_steps = warmup_steps
        self._samples: list[tuple[int, float]] = []

    def on_step(self, step: int, q: np.ndarray, render: Callable[[], np.ndarray]) -> None:
        if step >= self._warmup_steps:
            self._samples.append((step, time.monotonic()))

    @property
    def steps_per_second(self) -> float:
        (first_step, start_time), (last_step, end_time) = self._samples[0], self._samples[-1]
        return (last_step - first_step) / (end_time - start_time)


def measure_preset_rate(
    warmup_steps: int, steps: int, has_loss_part: bool = False, **settings: Any
) -> float:
    """Returns training steps per second. Updates start halfway through the untimed warm-up."""
    replay_start_size = warmup_steps // 2
    config = resolve_config(tfdqn.Config(**settings), is_atari=True)
    if config.recurrent_units:  # Updates are rare, and need a complete sequence per environment.
        warmup_steps += config.num_envs * config.window_steps + round(config.update_freq)
        steps = max(steps, round(2 * config.update_freq))
    timer = StepTimer(warmup_steps)
    request = tfdqn.Config(
        train_steps=warmup_steps + steps,
        replay_size=20_000,
        replay_start_size=replay_start_size,
        random_steps=replay_start_size,
        eval_steps=0,
        **settings,
    )
    tfdqn.train(request, tfdqn.Parts(loss=tfdqn.DQNLoss if has_loss_part else None), [timer])
    return timer.steps_per_second


def measure_training_rate(env_id: str, **settings: Any) -> float:
    """Returns training steps per second, with the network and loss of measure_sb3.py."""
    if env_id != "pong":
        settings |= {"hidden_units": (256, 256), "history_length": 1}
    return measure_preset_rate(game=env_id, **SB3_SETTINGS, **settings)


def measure_predict_rate(**settings: Any) -> float:
    """Returns actions per second, from the median latency of `policy(observation)` on Pong."""
    policy = tfdqn.load(_create_untrained_run(**settings), "latest")
    frame_stack = np.stack([policy.make_env().reset()[0]] * 4)
    latencies = []
    for _ in range(2000):
        start_time = time.perf_counter()
        policy(frame_stack)
        latencies.append(time.perf_counter() - start_time)
    return 1 / statistics.median(latencies)


def measure_play_rate(episodes: int, **settings: Any) -> float:
    """Returns evaluation steps per second, including loading the emulators and the checkpoint."""
    run_directory = _create_untrained_run(**settings)
    start_time = time.monotonic()
    result = play(tfdqn.Config(episodes=episodes, checkpoint="latest", eval_eps=0), run_directory)
    return sum(episode.length for episode in result.episodes) / (time.monotonic() - start_time)


def measure_emulation_rate(steps: int, **settings: Any) -> float:
    """Returns Pong's steps per second with random actions, no network and no replay."""
    metadata, _ = plan_new_run(tfdqn.Config(**settings), tfdqn.Parts())
    config, spec, rng = metadata.config, metadata.spec, np.random.default_rng(0)
    factory = EnvFactory(config.get_section(EnvConfig), None, spec)
    with contextlib.ExitStack() as exit_stack:
        if config.env_workers:
            pool = open_worker_envs(factory, config.get_section(WorkerConfig), config.num_envs)
            envs = exit_stack.enter_context(pool)
        else:
            envs = [exit_stack.enter_context(factory.open_env()) for _ in range(config.num_envs)]
        vector_env = VectorEnv(envs, seed=0)
        vector_env.reset()
        start_time = time.monotonic()
        for actions in rng.integers(spec.num_actions, size=(steps // len(envs), len(envs))):
            vector_env.step_async(actions)
            vector_env.step_wait()
        return steps / (time.monotonic() - start_time)


def _create_untrained_run(**settings: Any) -> Path:
    config = tfdqn.Config(preset="nature", train_steps=1, num_envs=1, eval_steps=0, **settings)
    return tfdqn.train(config).run_dir


MEASUREMENTS = {
    "preset_rate": measure_preset_rate,
    "training_rate": measure_training_rate,
    "emulation_rate": measure_emulation_rate,
    "predict_rate": measure_predict_rate,
    "play_rate": measure_play_rate,
}


def main() -> None:
    measure, keywords = MEASUREMENTS[sys.argv[1]], json.loads(sys.argv[2])
    with tempfile.TemporaryDirectory() as directory:
        print(json.dumps(measure(ckpt_dir=directory, **keywords)))


if __name__ == "__main__":
    main()
