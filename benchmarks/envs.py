"""Environments that only benchmarks use."""

import time
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.classic_control import CartPoleEnv

_SLEEP_SECONDS = 0.01


class SleepingCartPole(CartPoleEnv):
    """CartPole with the latency of a remote simulator."""

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        time.sleep(_SLEEP_SECONDS)
        return super().step(action)


gymnasium.register("SleepingCartPole-v0", SleepingCartPole, max_episode_steps=500)
