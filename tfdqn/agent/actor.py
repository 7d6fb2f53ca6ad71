"""The actor, which selects training actions with the acting network."""

import numpy as np

from tfdqn.agent.action_selection import ActionSelector
from tfdqn.agent.exploration import Exploration, UniformRandom, explore
from tfdqn.common.schedules import make_rng
from tfdqn.common.specs import ACTION_MASK
from tfdqn.common.transitions import Arrays, State, Stateful, record_actions
from tfdqn.config.sections import ExplorationConfig
from tfdqn.networks.q_network import QNetwork


class Actor:
    """Combines a network, an exploration policy and the recurrent state.

    Attributes:
        q: The Q-values (envs, actions) of the last states.
        memory: The recurrent entry for the next states; empty for a feedforward network.
    """

    def __init__(self, config: ExplorationConfig, network: QNetwork, exploration: Exploration):
        self.exploration = exploration
        self._selector = ActionSelector(network, network.is_noisy, omitted=["action"])
        self._branch_sizes, self._random_steps = network.spec.branch_sizes, config.random_steps
        self._rng = make_rng(config.seed, "exploration")
        self.q = np.zeros((config.num_envs, network.spec.num_actions), np.float32)
        self.memory = self._selector.make_initial_state(config.num_envs)

    def select_actions(self, states: Arrays, step: int) -> np.ndarray:
        """Returns output indices shaped (envs,) or (envs, branches)."""
        is_warmup = step < self._random_steps
        if not is_warmup or self.memory:
            outputs = self._selector(states | self.memory)
            self.q, self.memory = outputs.pop("q_values"), outputs
        elif ACTION_MASK in states:
            self.q = np.where(states[ACTION_MASK], np.float32(0), -np.inf)
        exploration = UniformRandom() if is_warmup else self.exploration
        actions = explore(exploration, self.q, self._branch_sizes, step, self._rng)
        self.memory = record_actions(self.memory, actions, self.q.shape[1])
        return actions

    def reset_memory(self, env_indices: list[int]) -> None:
        """Zeroes the recurrent state of environments that start an episode."""
        self.memory = {name: array.copy() for name, array in self.memory.items()}
        for array in self.memory.values():
            array[env_indices] = 0

    def state(self) -> State:
        exploration = self.exploration.state() if isinstance(self.exploration, Stateful) else None
        rng = self._rng.bit_generator.state
        return {"rng": rng, "exploration": exploration, "memory": self.memory}

    def restore(self, state: State) -> None:
        self._rng.bit_generator.state, self.memory = state["rng"], state["memory"]
        if isinstance(self.exploration, Stateful):
            self.exploration.restore(state["exploration"])
