"""Environments that step together and reset automatically."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from tfdqn.common.schedules import make_rng
from tfdqn.common.transitions import Arrays, Episode, State
from tfdqn.envs.env import Env
from tfdqn.envs.executor import Calls, run_calls


class VectorStep(NamedTuple):
    """One step of every environment. Arrays have one row per environment."""

    states: Arrays  # After an episode's end, the next episode's first state.
    rewards: np.ndarray  # Training rewards.
    terminal: np.ndarray
    episodes: dict[int, Episode]  # The episodes that ended, by environment index.
    last_frames: dict[int, Arrays]  # Their final frames.


class VectorEnv:
    """A fixed number of environments, in this process or in workers: see `Env.executor`.

    Episode seeds come from one generator in environment order, so the transitions do not depend
    on where the environments run. After a `WorkerError`, `state` is that before the failed step.
    """

    def __init__(self, envs: Sequence[Env], seed: int) -> None:
        self._envs = envs
        self._rng = make_rng(seed, "training episodes")
        self._step_calls: Calls = {}
        self._samples = EpisodeSamples(len(envs))
        self._state_before_step: State | None = None

    def reset(self) -> Arrays:
        """Starts an episode in every environment, and returns their states."""
        self._start_episodes(range(len(self._envs)))
        return self._stack_states()

    def step_async(self, actions: np.ndarray) -> None:
        """Submits one action per environment."""
        self._step_calls = dict(zip(self._envs, zip(actions.tolist()), strict=True))
        self._envs[0].executor.submit("step", self._step_calls)

    def step_wait(self) -> VectorStep:
        """Returns the result of the submitted actions."""
        executor, count = self._envs[0].executor, len(self._envs)
        if any(result.done for result in executor.peek_steps()):
            self._state_before_step = self.state()  # A worker may fail in the resets below.
        rewards, terminal = np.empty(count, np.float32), np.empty(count, bool)
        episodes, last_frames = {}, {}
        for index, result in enumerate(executor.run("step", self._step_calls)):
            rewards[index], terminal[index] = result.train_reward, result.terminal
            if result.done:
                episodes[index], last_frames[index] = self._envs[index].episode, result.frame
                self._samples.add(index, self._envs[index])
        if episodes:
            self._start_episodes(episodes)
            self._state_before_step = None
        return VectorStep(self._stack_states(), rewards, terminal, episodes, last_frames)

    def render(self) -> np.ndarray:
        """Returns the first environment's RGB frame."""
        return self._envs[0].render()

    def state(self) -> State:
        """Returns the seed generator and the traces of current and past episodes."""
        if self._state_before_step:
            return self._state_before_step
        traces = [env.get_trace() for env in self._envs]
        return {"rng": self._rng.bit_generator.state, "envs": traces, **self._samples.state()}

    def resume(self, state: State) -> tuple[Arrays, list[int]]:
        """Replays the saved episodes.

        Returns:
            The states, and the indices of the environments that started a new episode because
            theirs could not be reproduced.
        """
        self._rng.bit_generator.state, self._state_before_step = state["rng"], None
        self._samples.restore(state)
        calls = dict(zip(self._envs, zip(state["envs"]), strict=True))
        is_restored = run_calls("restore_episode", calls)
        diverged = [index for index in range(len(calls)) if not is_restored[index]]
        self._start_episodes(diverged)
        return self._stack_states(), diverged

    def _start_episodes(self, indices: Iterable[int]) -> None:
        run_calls("reset", {self._envs[i]: (int(self._rng.integers(2**31)),) for i in indices})

    def _stack_states(self) -> Arrays:
        envs = self._envs
        return {name: np.array([env.states[name] for env in envs]) for name in envs[0].states}


class EpisodeSamples:
    """Traces of complete episodes, which a resume replays if the environment's code has changed.

    It keeps each environment's newest episode, and the highest and lowest scoring overall, since
    those are the most likely to contain a rare reward.
    """

    def __init__(self, env_count: int) -> None:
        self._newest: list[State | None] = [None] * env_count
        self._extremes: list[State] = []

    def add(self, index: int, env: Env) -> None:
        """Records the episode that `env` has just ended."""
        if env.spec.is_atari:
            return
        self._newest[index] = trace = env.get_trace() | {"score": env.episode.score}
        ranked = sorted([*self._extremes, trace], key=lambda item: item["score"])
        self._extremes = [ranked[0], ranked[-1]]

    def state(self) -> State:
        return {"newest": list(self._newest), "extremes": self._extremes}

    def restore(self, state: State) -> None:
        self._newest, self._extremes = list(state["newest"]), state["extremes"]
