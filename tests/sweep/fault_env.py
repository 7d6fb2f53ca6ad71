"""CartPole with faults. Importing this module registers it as FaultyCartPole-v0."""

import os
import signal
import time
from pathlib import Path

import gymnasium
from gymnasium.envs.classic_control import CartPoleEnv

ENV_ID = "tests.sweep.fault_env:FaultyCartPole-v0"


class FaultyCartPole(CartPoleEnv):
    """On a Ray worker, communicates with the test through files in $FAULT_DIRECTORY.

    It writes `visible-gpus`. At the process's 450th step, it kills the process if it can delete
    the file `kill`, and creates `paused-<pid>` and blocks while the file `pause` exists.
    """

    process_step_count = 0

    def __init__(self, api_key="", error="", render_mode=None):
        super().__init__(render_mode=render_mode)
        self._error = error and f"{error}: {api_key} in {Path.home() / 'simulator' / 'keys.txt'}"
        self._directory = None
        if "RAY_RAYLET_PID" in os.environ:
            self._directory = Path(os.environ["FAULT_DIRECTORY"])
            (self._directory / "visible-gpus").write_text(os.environ["CUDA_VISIBLE_DEVICES"])

    def step(self, action):
        if self._error:
            raise ValueError(self._error)
        FaultyCartPole.process_step_count += 1
        if self._directory and FaultyCartPole.process_step_count == 450:
            if (self._directory / "kill").exists():
                (self._directory / "kill").unlink()
                os.kill(os.getpid(), signal.SIGKILL)
            (self._directory / f"paused-{os.getpid()}").touch()
            while (self._directory / "pause").exists():
                time.sleep(0.05)
        return super().step(action)


gymnasium.register("FaultyCartPole-v0", FaultyCartPole, max_episode_steps=500)
