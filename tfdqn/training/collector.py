"""The collector, which steps the training environments with the actor's actions."""

import logging

import numpy as np

from tfdqn.agent.actor import Actor
from tfdqn.common.specs import IS_FIRST, EnvSpec
from tfdqn.common.transitions import Arrays, State, Step, to_frames
from tfdqn.envs.vector_env import VectorEnv

_log = logging.getLogger(__name__)


class Collector:
    """Owns the vector environment and the actor, and produces the steps that replay stores.

    Attributes:
        frames: The newest frame of each environment, with any recurrent entries.
    """

    def __init__(self, envs: VectorEnv, actor: Actor, spec: EnvSpec) -> None:
        self.envs, self.actor, self._spec = envs, actor, spec
        self.frames: Arrays = {}
        self._states: Arrays = {}
        self._actions = np.empty(0)
        self._is_step_pending = False  # `_actions` are selected, and their step is incomplete.
        self._restored_env_state: State | None = None

    def reset(self) -> None:
        """Starts the first episode of every environment."""
        self._set_states(self.envs.reset(), list(range(len(self.actor.q))))

    def step_async(self, step: int) -> None:
        """Selects actions with the acting network, and submits them."""
        if not self._is_step_pending:
            self._actions = self.actor.select_actions(self._states, step)
        self._is_step_pending = True
        self.envs.step_async(self._actions)

    def step_wait(self) -> Step:
        """Returns the transitions of the submitted actions."""
        result, memory = self.envs.step_wait(), self.actor.memory
        self._is_step_pending, last_frames = False, {}
        for index, frame in result.last_frames.items():
            if memory:
                frame = frame | {name: x[index] for name, x in memory.items()}
                frame[IS_FIRST] = np.array(False)
            last_frames[index] = to_frames(frame)
        self._set_states(result.states, list(result.episodes))
        frames = to_frames(self.frames)
        return Step(
            self._actions, result.rewards, result.terminal, frames, result.episodes, last_frames
        )

    def resume_episodes(self) -> list[int]:
        """Replays restored episodes, if there are any. Returns the indices that had to restart.

        `restore` defers this, so that opening a finished run does not step its environment.
        """
        if self._restored_env_state is None:
            return []
        states, restarted = self.envs.resume(self._restored_env_state)
        self._restored_env_state = None
        self._set_states(states, restarted)
        if restarted:
            self._is_step_pending = False
            _log.warning(
                "%d of %d environments are not deterministic, so they start new episodes. No data "
                "is lost, but the run will differ from an uninterrupted one.",
                *(len(restarted), len(self.actor.q)),
            )
        return restarted

    def state(self) -> State:
        return {
            "envs": self._restored_env_state or self.envs.state(),
            "actor": self.actor.state(),
            "pending_actions": self._actions if self._is_step_pending else None,
        }

    def restore(self, state: State) -> None:
        self._restored_env_state = state["envs"]
        self.actor.restore(state["actor"])
        if state["pending_actions"] is not None:
            self._actions, self._is_step_pending = state["pending_actions"], True

    def _set_states(self, states: Arrays, started_indices: list[int]) -> None:
        self._states = states
        self.frames = {
            name: states[name][:, -entry.shape[0] :] for name, entry in self._spec.entries.items()
        }
        if self.actor.memory:
            self.actor.reset_memory(started_indices)
            is_first = np.zeros(len(self.actor.q), bool)
            is_first[started_indices] = True
            self.frames |= self.actor.memory | {IS_FIRST: is_first}
