"""Backend wrappers for time limits and for the reward that the agent learns from."""

import numpy as np

from tfdqn.common.specs import OBSERVATION
from tfdqn.common.transitions import Arrays
from tfdqn.config.sections import EnvConfig
from tfdqn.envs.backend import Action, EnvBackend, StepResult


class BackendWrapper:
    """The base class of wrappers, which forwards everything to the inner backend."""

    def __init__(self, inner: EnvBackend) -> None:
        self._inner = inner
        self.spec, self.fps = inner.spec, inner.fps
        self.time_limit, self.is_replayable = inner.time_limit, inner.is_replayable

    def reset(self, seed: int, start_index: int | None = None) -> Arrays:
        return self._inner.reset(seed, start_index)

    def step(self, action: Action) -> StepResult:
        return self._inner.step(action)

    def render(self) -> np.ndarray:
        return self._inner.render()

    def close(self) -> None:
        self._inner.close()


class TimeLimit(BackendWrapper):
    """Truncates episodes after `max_steps` steps."""

    def __init__(self, inner: EnvBackend, max_steps: int) -> None:
        super().__init__(inner)
        self._max_steps, self._step_count = max_steps, 0

    def reset(self, seed: int, start_index: int | None = None) -> Arrays:
        self._step_count = 0
        return self._inner.reset(seed, start_index)

    def step(self, action: Action) -> StepResult:
        result = self._inner.step(action)
        self._step_count += 1
        if self._step_count >= self._max_steps and not result.terminated:
            result.truncated = True
        return result


class ClipReward(BackendWrapper):
    """Clips the training reward to [-1, 1]."""

    def step(self, action: Action) -> StepResult:
        result = self._inner.step(action)
        result.train_reward = min(max(result.train_reward, -1.0), 1.0)
        return result


class RewardPenalty(BackendWrapper):
    """Subtracts `weights @ |observation|` from the training reward."""

    def __init__(self, inner: EnvBackend, weights: np.ndarray) -> None:
        super().__init__(inner)
        self._weights = weights

    def step(self, action: Action) -> StepResult:
        result = self._inner.step(action)
        result.train_reward -= float(self._weights @ np.abs(result.frame[OBSERVATION]))
        return result


class TerminalOnLifeLoss(BackendWrapper):
    """Stops bootstrapping at a lost life. The episode continues."""

    def step(self, action: Action) -> StepResult:
        result = self._inner.step(action)
        result.terminal |= result.life_lost
        return result


def get_step_limit(config: EnvConfig, declared_limit: int | None) -> int:
    """Returns the episode length at which training and evaluation truncate."""
    return config.max_episode_steps or declared_limit or config.fallback_episode_steps


def wrap_backend(backend: EnvBackend, config: EnvConfig) -> EnvBackend:
    """Applies the wrappers that `config` enables."""
    backend = TimeLimit(backend, get_step_limit(config, backend.time_limit))
    if config.clip_rewards:
        backend = ClipReward(backend)
    if config.reward_penalty:
        weights = np.divide(config.reward_penalty, config.observation_scale or 1.0)
        backend = RewardPenalty(backend, weights)
    return TerminalOnLifeLoss(backend) if config.terminal_on_life_loss else backend
