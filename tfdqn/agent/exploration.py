"""Exploration policies, which turn Q-values into training actions. Imports no TensorFlow."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from tfdqn.common.errors import TfdqnError
from tfdqn.common.schedules import LinearSchedule
from tfdqn.common.transitions import State
from tfdqn.config.sections import ExplorationConfig

# The paper's exponent of 2 reaches MountainCar's goal a fifth as often.
_REPEAT_EXPONENT = 1.5
_MAX_REPEAT_STEPS = 30


class Exploration(Protocol):
    """The interface of an exploration policy. One with memory also has `state` and `restore`."""

    def level(self, step: int) -> float:
        """Returns the epsilon or temperature at `step`, for the logs."""

    def select(self, q: np.ndarray, step: int, rng: np.random.Generator) -> np.ndarray:
        """Returns a column index for each row of `q` (rows, actions), using only `rng`.

        There is a row per environment and action branch. Illegal actions have a Q of -inf; one
        that is selected anyway is replaced by a uniformly random legal action.
        """


class EpsilonGreedy:
    """Epsilon-greedy. With a `temperature` above 0, greedy actions are sampled from a softmax."""

    def __init__(self, epsilon: LinearSchedule, temperature: float = 0.0) -> None:
        self._epsilon, self._temperature = epsilon, temperature

    def level(self, step: int) -> float:
        return self._epsilon(step)

    def select(self, q: np.ndarray, step: int, rng: np.random.Generator) -> np.ndarray:
        is_random = rng.random(len(q)) < self.level(step)
        greedy = _sample_softmax(q, self._temperature, rng)
        return np.where(is_random, rng.integers(q.shape[1], size=len(q)), greedy)


class HeldEpsilonGreedy(EpsilonGreedy):
    """Repeats each random action for a Zipf-distributed number of steps (Dabney et al. 2021)."""

    def __init__(self, epsilon: LinearSchedule, row_count: int, temperature: float = 0.0) -> None:
        super().__init__(epsilon, temperature)
        self._actions = np.zeros(row_count, np.int64)
        self._steps_left = np.zeros(row_count, np.int64)

    def select(self, q: np.ndarray, step: int, rng: np.random.Generator) -> np.ndarray:
        is_starting = (self._steps_left == 0) & (rng.random(len(q)) < self.level(step))
        if count := is_starting.sum():
            self._actions[is_starting] = rng.integers(q.shape[1], size=count)
            durations = rng.zipf(_REPEAT_EXPONENT, count)
            self._steps_left[is_starting] = np.minimum(durations, _MAX_REPEAT_STEPS)
        is_repeating = self._steps_left > 0
        self._steps_left -= is_repeating
        return np.where(is_repeating, self._actions, _sample_softmax(q, self._temperature, rng))

    def state(self) -> State:
        return {"held": self._actions, "steps_left": self._steps_left}

    def restore(self, state: State) -> None:
        self._actions, self._steps_left = state["held"], state["steps_left"]


class Boltzmann:
    """Samples actions from the softmax of Q divided by a scheduled temperature."""

    def __init__(self, temperature: LinearSchedule) -> None:
        self._temperature = temperature

    def level(self, step: int) -> float:
        return self._temperature(step)

    def select(self, q: np.ndarray, step: int, rng: np.random.Generator) -> np.ndarray:
        return _sample_softmax(q, self.level(step), rng)


class UniformRandom:
    """Samples actions uniformly."""

    def level(self, step: int) -> float:
        return 1.0

    def select(self, q: np.ndarray, step: int, rng: np.random.Generator) -> np.ndarray:
        return rng.integers(q.shape[1], size=len(q))


def make_exploration(config: ExplorationConfig, branch_count: int = 1) -> Exploration:
    """Returns the policy that `config.exploration` names."""
    timing = config.eps_decay_steps, config.random_steps
    if config.exploration == "boltzmann":
        return Boltzmann(LinearSchedule(config.init_temperature, config.final_temperature, *timing))
    epsilon = LinearSchedule(config.init_eps, config.final_eps, *timing)
    if config.exploration == "held":
        return HeldEpsilonGreedy(epsilon, config.num_envs * branch_count, config.greedy_temperature)
    return EpsilonGreedy(epsilon, config.greedy_temperature)


def explore(
    exploration: Exploration,
    q: np.ndarray,
    branch_sizes: Sequence[int],
    step: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """Returns legal output indices (B,) or (B, branches), for Q (B, A) with -inf where illegal."""
    rows = q
    if branch_sizes:  # One row per branch, padded with illegal actions.
        is_action = np.arange(max(branch_sizes)) < np.array(branch_sizes)[:, None]
        rows = np.full((len(q), *is_action.shape), -np.inf, q.dtype)
        rows[:, is_action] = q
        rows = rows.reshape(-1, is_action.shape[1])
    actions = np.array(exploration.select(rows, step, rng))
    is_integer = actions.shape == (len(rows),) and actions.dtype.kind in "iu"
    if not is_integer or actions.min() < 0 or actions.max() >= rows.shape[1]:
        raise TfdqnError(
            f"The exploration policy must return {len(rows)} integer actions from 0 to "
            f"{rows.shape[1] - 1}, not {actions}."
        )
    if (is_illegal := rows[np.arange(len(rows)), actions] == -np.inf).any():
        is_legal = rows[is_illegal] > -np.inf
        actions[is_illegal] = (is_legal + rng.random(is_legal.shape)).argmax(axis=1)
    if branch_sizes:
        return np.asarray(actions.reshape(len(q), -1) + np.cumsum([0, *branch_sizes[:-1]]))
    return actions


def _sample_softmax(q: np.ndarray, temperature: float, rng: np.random.Generator) -> np.ndarray:
    # The Gumbel-max trick needs no exponential, so it cannot overflow.
    perturbed = q + rng.gumbel(scale=temperature, size=q.shape) if temperature else q
    actions: np.ndarray = perturbed.argmax(axis=1)
    return actions
