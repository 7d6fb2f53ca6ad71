"""Runs complete episodes without learning, for periodic evaluation and `play`."""

import collections
import concurrent.futures
import dataclasses
import math
import statistics
import threading
from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np

from tfdqn.agent.exploration import UniformRandom, explore
from tfdqn.common.schedules import make_rng
from tfdqn.common.transitions import Arrays, Episode, record_actions
from tfdqn.config.sections import EvaluationConfig
from tfdqn.envs.backend import Action, StepResult
from tfdqn.envs.env import Env
from tfdqn.envs.executor import run_calls

MAX_EVAL_ENVS = 16


class Selector(Protocol):
    """The interface of `ActionSelector`."""

    def __call__(self, states: Arrays) -> Arrays: ...

    def make_initial_state(self, batch_size: int) -> Arrays: ...


class StepObserver(Protocol):
    """Observes the steps of the first environment."""

    def before_step(self, env: Env, q: np.ndarray, action: Action) -> None: ...

    def after_step(self, env: Env, result: StepResult) -> None:
        """`result.truncated` includes a truncation by `stall_steps`."""


@dataclasses.dataclass(frozen=True)
class Evaluation:
    """The complete episodes of an evaluation, in order of their index."""

    episodes: list[Episode] = dataclasses.field(default_factory=list)
    q_sum: float = 0.0  # Of the actions taken, over all steps.
    return_sum: float = 0.0  # Of the discounted training returns that followed those steps.

    def __add__(self, other: Evaluation) -> Evaluation:
        episodes = self.episodes + other.episodes
        return Evaluation(episodes, self.q_sum + other.q_sum, self.return_sum + other.return_sum)

    def __repr__(self) -> str:
        summary = f"mean={self.mean}, stderr={self.stderr}, " if self.episodes else ""
        return f"Evaluation({summary}scores={self.scores})"

    @property
    def scores(self) -> list[float]:
        """The raw score of each episode."""
        return [episode.score for episode in self.episodes]

    @property
    def mean(self) -> float:
        # `fmean` can round the mean of equal scores to below a threshold that equals them.
        return float(statistics.mean(self.scores))

    @property
    def stderr(self) -> float | None:
        """The standard error of `mean`; None for a single episode."""
        count = len(self.episodes)
        return statistics.stdev(self.scores) / math.sqrt(count) if count > 1 else None

    @property
    def truncated_count(self) -> int:
        return sum(episode.truncated for episode in self.episodes)

    @property
    def step_count(self) -> int:
        return sum(episode.length for episode in self.episodes)


def evaluate_policy(
    envs: Sequence[Env],
    selector: Selector,
    config: EvaluationConfig,
    episode_indices: range,
    stream: tuple[int, ...] = (),
    observers: Sequence[StepObserver] = (),
    should_stop: Callable[[], bool] = lambda: False,
) -> Evaluation:
    """Runs one episode per index, each to its end: keeping the first to finish would bias scores.

    Args:
        envs: Run concurrently. Their number does not affect the result.
        selector: The greedy policy.
        config: Gives the seed, `eval_eps` and `stall_steps`.
        episode_indices: With `stream`, each seeds one episode. Consecutive indices are spread
            evenly over the start conditions.
        stream: Distinguishes evaluations.
        observers: Observe `envs[0]`.
        should_stop: If it returns true, only the episodes that have ended are returned.
    """
    # Two threads alternate on the emulator, so that one's network runs while the other emulates.
    uses_two_threads = (
        config.threads > 1 and envs[0].spec.is_atari and envs[0].executor.is_thread_safe
    )
    worker_count = min(1 + uses_two_threads, len(envs), len(episode_indices))
    cancel_event = threading.Event()
    queue = _RolloutQueue(selector, config, stream, lambda: cancel_event.is_set() or should_stop())
    with concurrent.futures.ThreadPoolExecutor(1, "evaluation") as executor:
        try:
            futures = [
                executor.submit(queue.run, envs[i::worker_count], episode_indices[i::worker_count])
                for i in range(1, worker_count)
            ]
            queue.run(envs[::worker_count], episode_indices[::worker_count], observers)
            for future in futures:
                future.result()
        finally:
            cancel_event.set()
    rollouts = [queue.finished[index] for index in sorted(queue.finished)]
    return Evaluation(
        episodes=[rollout.episode for rollout in rollouts],
        q_sum=sum(rollout.q_sum for rollout in rollouts),
        return_sum=sum(rollout.return_sum for rollout in rollouts),
    )


class _EpisodeRollout:
    """One episode in progress. It has its own generator, so other episodes cannot affect it."""

    def __init__(
        self, env: Env, config: EvaluationConfig, rng: np.random.Generator, start_index: int
    ) -> None:
        self.reset_arguments = int(rng.integers(2**31)), start_index
        self.episode = Episode()
        self.q_sum = self.return_sum = 0.0
        self._env, self._config, self._rng = env, config, rng
        self._reward_weight = 0.0  # The next reward's total weight in the earlier steps' returns.
        self._steps_since_reward = 0

    def begin_step(
        self, q: np.ndarray, action: Action, observers: Sequence[StepObserver]
    ) -> Action:
        """Returns `action`, or with probability `eval_eps` a random one."""
        env, config = self._env, self._config
        if self._rng.random() < config.eval_eps:
            actions = explore(UniformRandom(), q[None], env.spec.branch_sizes, 0, self._rng)
            action = actions[0].tolist()
        for observer in observers:
            observer.before_step(env, q, action)
        self._predicted = float(q[action].mean() if isinstance(action, list) else q[action])
        return action

    def end_step(self, result: StepResult, observers: Sequence[StepObserver]) -> bool:
        """Records the result of that action. Returns `done`."""
        env, config, predicted = self._env, self._config, self._predicted
        self.episode = env.episode
        self._steps_since_reward = 0 if result.reward else self._steps_since_reward + 1
        if not result.done and 0 < config.stall_steps <= self._steps_since_reward:
            result.truncated = self.episode.truncated = True
        self._reward_weight = 1 + config.discount * self._reward_weight
        self.q_sum += predicted
        # The return after a truncation is unknown, so the last prediction estimates it.
        needs_estimate = result.truncated and not result.terminal
        self.return_sum += self._reward_weight * (
            predicted if needs_estimate else result.train_reward
        )
        if result.terminal:
            self._reward_weight = 0.0
        for observer in observers:
            observer.after_step(env, result)
        return result.done


class _RolloutQueue:
    """Runs indexed episodes, from one or more threads, and collects them in `finished`."""

    def __init__(
        self,
        selector: Selector,
        config: EvaluationConfig,
        stream: tuple[int, ...],
        should_stop: Callable[[], bool],
    ) -> None:
        self.finished: dict[int, _EpisodeRollout] = {}
        self._selector, self._config = selector, config
        self._stream, self._should_stop = stream, should_stop
        self._start_offset = int(make_rng(config.seed, "start offset", *stream).integers(2**31))
        self._emulator_lock = threading.Lock()

    def run(
        self, envs: Sequence[Env], indices: range, observers: Sequence[StepObserver] = ()
    ) -> None:
        """Runs the episodes `indices`, one at a time in each of `envs`."""
        pending = collections.deque(indices)
        active: dict[int, tuple[int, _EpisodeRollout]] = {}  # By row.
        states = {name: np.array([env.states[name] for env in envs]) for name in envs[0].states}
        memory = self._selector.make_initial_state(len(envs))
        while (active or pending) and not self._should_stop():
            resets = {}
            for row, env in enumerate(envs):
                if row not in active and pending:
                    active[row] = pending[0], self._start_rollout(env, pending.popleft())
                    resets[env] = active[row][1].reset_arguments
                    for array in memory.values():
                        array[row] = 0
            run_calls("reset", resets)
            for row in active:
                for name, array in states.items():
                    array[row] = envs[row].states[name]
            outputs = self._selector(states | memory)
            q, actions = outputs["q_values"], outputs["action"].tolist()
            for row, (_, rollout) in active.items():
                actions[row] = rollout.begin_step(q[row], actions[row], () if row else observers)
            memory = {name: outputs[name] for name in memory}
            memory = record_actions(memory, np.array(actions), q.shape[1])
            steps = {envs[row]: (actions[row],) for row in active}
            with self._emulator_lock:
                results = run_calls("step", steps)
            for (row, (index, rollout)), result in zip(list(active.items()), results, strict=True):
                if rollout.end_step(result, () if row else observers):
                    self.finished[index] = active.pop(row)[1]

    def _start_rollout(self, env: Env, index: int) -> _EpisodeRollout:
        rng = make_rng(self._config.seed, "evaluation", *self._stream, index)
        return _EpisodeRollout(env, self._config, rng, self._start_offset + index)
