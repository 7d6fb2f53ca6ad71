"""One environment as the agent sees it: a backend, a frame stack and episode statistics."""

import numpy as np
import xxhash

from tfdqn.common.specs import ACTION_MASK
from tfdqn.common.transitions import Arrays, Episode, State
from tfdqn.config.sections import EnvConfig
from tfdqn.envs.backend import Action, EnvBackend, StepResult
from tfdqn.envs.executor import EnvExecutor
from tfdqn.envs.frame_stack import FrameStack
from tfdqn.envs.wrappers import wrap_backend


class Env:
    """A wrapped backend that tracks the current state and episode.

    Attributes:
        states: The current state. `reset` and `step` overwrite its arrays.
        episode: The statistics of the current episode.
        unwrapped: The backend without its wrappers.
        fallback_limit: `fallback_episode_steps` if that is what limits episodes, otherwise None.
        backend: The wrapped backend. A worker pool replaces it, together with `executor`.
        executor: Runs calls on this environment and on those that were opened with it.
        start_index: The argument of the last `reset`.
        is_episode_active: Whether an episode has started and not ended.
    """

    def __init__(self, backend: EnvBackend, config: EnvConfig) -> None:
        self.spec, self.fps, self.is_replayable = backend.spec, backend.fps, backend.is_replayable
        has_limit = config.max_episode_steps or backend.time_limit
        self.fallback_limit = None if has_limit else config.fallback_episode_steps
        self.unwrapped = backend
        self.backend = wrap_backend(backend, config)
        self._stack = FrameStack(backend.spec, config.history_length, config.history_fill)
        self.states: Arrays = self._stack.states
        self.episode = Episode()
        self.executor = EnvExecutor()
        self.start_index: int | None = None
        self.is_episode_active = False
        self._seed = 0
        self._actions: list[Action] = []

    def reset(self, seed: int, start_index: int | None = None) -> Arrays:
        """Starts an episode and returns its first frame; see `EnvBackend.reset`."""
        frame = self.backend.reset(seed, start_index)
        self._stack.reset(frame)
        self.episode, self.start_index, self.is_episode_active = Episode(), start_index, True
        self._seed, self._actions = seed, []
        return frame

    def step(self, action: Action) -> StepResult:
        result = self.backend.step(action)
        self._stack.push(result.frame)
        self._actions.append(action)
        episode, reward = self.episode, result.reward
        episode.score += reward
        episode.train_reward += result.train_reward
        episode.length += 1
        episode.successes += reward > 0
        episode.failures += reward < 0
        if result.done:
            episode.truncated, episode.info = result.truncated, dict(result.info)
            self.is_episode_active = False
        return result

    def render(self) -> np.ndarray:
        """Returns a uint8 RGB frame shaped (height, width, 3)."""
        return self.backend.render()

    def close(self) -> None:
        self.backend.close()

    def get_trace(self) -> State:
        """Returns the current episode's seed and actions, and a checksum of their outcome."""
        actions = np.array(self._actions, np.int32)
        return {"seed": self._seed, "actions": actions, "check": self.compute_checksum()}

    def replay_trace(self, trace: State) -> bool:
        """Replays a trace until its actions or the episode end. Returns whether the episode did.

        With an action mask, it also stops before an illegal action.
        """
        self.reset(trace["seed"], trace.get("start_index"))
        for action in trace["actions"].tolist():
            if not self._is_legal(action) or self.step(action).done:
                return True
        return False

    def restore_episode(self, trace: State) -> bool:
        """Replays the trace of an episode in progress. Returns whether that reproduced it."""
        if not self.is_replayable or self.replay_trace(trace):
            return False
        return bool(self.compute_checksum() == trace["check"])

    def load_episode(self, trace: State, states: Arrays, episode: Episode) -> None:
        """Adopts the outcome of `restore_episode` on the worker that has the backend."""
        for name, array in states.items():
            self.states[name][...] = array
        self.episode, self.start_index, self.is_episode_active = episode, None, True
        self._seed, self._actions = trace["seed"], trace["actions"].tolist()

    def compute_checksum(self) -> str:
        """Returns a digest of the current state and score."""
        digest = xxhash.xxh3_64()
        for array in self.states.values():
            digest.update(array.data)
        return f"{digest.hexdigest()} {self.episode.score}"

    def _is_legal(self, action: Action) -> bool:
        if not self.spec.mask_source:
            return True
        return bool(self.states[ACTION_MASK][action].all())
