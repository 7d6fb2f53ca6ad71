"""Environments that worker processes import, and helpers that drive them."""

import contextlib
import os
import signal
import sys
import time

import gymnasium
import numpy as np
import psutil
from gymnasium import spaces

from tests.envs.helpers import make_factory, resolve_settings
from tfdqn.config.sections import WorkerConfig
from tfdqn.envs.vector_env import VectorEnv
from tfdqn.envs.workers.automatic import add_workers_if_slow
from tfdqn.envs.workers.requested import has_requested_workers, open_worker_envs

SLEEP_SECONDS = 0.002
MOVES = [-1, 1]


class RandomWalk(gymnasium.Env):
    """Short random episodes with a Dict observation. The final info describes the process."""

    observation_space = spaces.Dict(
        position=spaces.Box(-99, 99, (2,)), image=spaces.Box(0, 255, (8, 8, 3), np.uint8)
    )
    action_space = spaces.Discrete(2)
    render_mode = "rgb_array"

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = self.np_random.normal(size=2).astype(np.float32)
        return self.get_observation(), {}

    def step(self, action):
        self.position = self.position + MOVES[action]
        info = {"pid": os.getpid(), "has_tensorflow": "tensorflow" in sys.modules}
        terminated = self.np_random.random() < 0.1
        return self.get_observation(), float(self.position[0]), terminated, False, info

    def render(self):
        return self.image

    def get_observation(self):
        self.image = self.np_random.integers(256, size=(8, 8, 3), dtype=np.uint8)
        return {"position": self.position, "image": self.image}


class SlowWalk(RandomWalk):
    def step(self, action):
        time.sleep(SLEEP_SECONDS)
        return super().step(action)


class UnseededWalk(SlowWalk):
    def reset(self, *, seed=None, options=None):
        return super().reset(seed=int.from_bytes(os.urandom(4)))


class FaultyWalk(RandomWalk):
    """Fails in `method` while the file `directory`/<fault>-<method> exists."""

    def __init__(self, directory):
        self.directory = directory

    def reset(self, *, seed=None, options=None):
        self.inject_fault("reset")
        return super().reset(seed=seed)

    def step(self, action):
        self.inject_fault("step")
        return super().step(action)

    def inject_fault(self, method):
        if (self.directory / f"hang-{method}").exists():
            time.sleep(3600)
        if (self.directory / f"exit-{method}").exists():
            os._exit(7)
        if (self.directory / f"raise-{method}").exists():
            raise ConnectionResetError("simulator disconnected")


@contextlib.contextmanager
def open_envs(custom_factory=None, callbacks=(), **settings):
    """Yields `num_envs` environments, opened as a training session does."""
    settings = {"num_envs": 4} | settings
    config = resolve_settings(custom_factory, **settings).get_section(WorkerConfig)
    factory = make_factory(custom_factory, **settings)
    with contextlib.ExitStack() as exit_stack:
        if has_requested_workers(config):
            yield exit_stack.enter_context(open_worker_envs(factory, config, config.num_envs))
        else:
            envs = [exit_stack.enter_context(factory.open_env()) for _ in range(config.num_envs)]
            exit_stack.enter_context(add_workers_if_slow(envs, factory, config, False, callbacks))
            yield envs


@contextlib.contextmanager
def open_vector_env(custom_factory=None, **settings):
    """Yields a `VectorEnv` that has been reset."""
    with open_envs(custom_factory, **settings) as envs:
        vector_env = VectorEnv(envs, seed=0)
        vector_env.reset()
        yield vector_env


def run_steps(vector_env, step_indices, env_count=4):
    """Returns each step without its episodes' info, then the final `state()`; and the infos."""
    outputs, infos = [], []
    for index in step_indices:
        vector_env.step_async(np.random.default_rng(index).integers(2, size=env_count))
        step = vector_env.step_wait()
        infos += [episode.info for episode in step.episodes.values()]
        episodes = {i: vars(episode) | {"info": None} for i, episode in step.episodes.items()}
        outputs.append(step._asdict() | {"episodes": episodes})
    return [*outputs, vector_env.state()], infos


def list_workers(process=None):
    """Returns the children of the fork servers of `process`, by default this one."""
    children = (process or psutil.Process()).children()
    launchers = [c for c in children if is_alive(c) and "run_launcher" in "".join(c.cmdline())]
    return [worker for launcher in launchers for worker in launcher.children()]


def kill_workers(count):
    for worker in list_workers()[:count]:
        worker.send_signal(signal.SIGKILL)


def is_alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False
