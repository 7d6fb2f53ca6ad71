"""Small environments, some with closed-form Q-values. Importing this module registers three."""

import itertools

import gymnasium
import numpy as np
from gymnasium import spaces

GAMMA = 0.9


class TabularEnv(gymnasium.Env):
    """A deterministic MDP with two actions, whose observation is the state index plus 10.

    `transitions[state][action]` is (reward, next state). A next state of None terminates.
    """

    def __init__(self, transitions, first_action=0):
        self.transitions = transitions
        self.observation_space = spaces.Discrete(len(transitions), start=10)
        self.action_space = spaces.Discrete(2, start=first_action)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = 0
        return 10, {}

    def step(self, action):
        assert self.action_space.contains(action)
        reward, next_state = self.transitions[self.state][action - self.action_space.start]
        self.state = self.state if next_state is None else next_state
        return 10 + self.state, reward, next_state is None, False, {}


def make_fork_env(gap=0.5, first_action=0):
    """Returns an MDP with two branches, whose terminal actions differ in reward by `gap`.

    With `gap=0` only the first action affects the return, so n-step returns are unbiased.
    """
    transitions = [
        [(-1.0, 1), (0.5, 2)],
        [(1.0 - gap, None), (1.0, None)],
        [(0.0, 3), (0.0, 3)],
        [(-1.0, None), (-1.0 - gap, None)],
    ]
    return TabularEnv(transitions, first_action)


def get_fork_q_values(gap=0.5):
    """Returns the optimal Q-values of `make_fork_env(gap)` with discount `GAMMA`, shape (4, 2)."""
    return np.array([[-1 + GAMMA, 0.5 - GAMMA**2], [1 - gap, 1], [-GAMMA, -GAMMA], [-1, -1 - gap]])


def make_loop_env():
    """Returns a nonterminating MDP whose reward is -2 on the first step and 1 on all others."""
    return TabularEnv([[(-2.0, 1)] * 2, [(1.0, 1)] * 2])


class RandomObservationEnv(gymnasium.Env):
    """An environment that samples its observations from `space`. The reward is the action."""

    def __init__(self, space):
        self.observation_space = space
        self.action_space = spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        terminated = self.np_random.random() < 0.1
        return self.observation_space.sample(), float(action), terminated, False, {}


class FaultInjectionEnv(gymnasium.Wrapper):
    """CartPole with a fault from its 300th step on: "crash", "observation", "reward" or "loss"."""

    def __init__(self, fault):
        super().__init__(gymnasium.make("CartPole-v1"))
        self.fault, self.step_count = fault, 0

    def step(self, action):
        observation, reward, *rest = super().step(action)
        self.step_count += 1
        if self.step_count >= 300:
            if self.fault == "crash":
                raise RuntimeError("simulator failure")
            observation = observation * {"observation": np.nan}.get(self.fault, 1)
            reward = {"reward": np.nan, "loss": 1e38}.get(self.fault, reward)
        return observation, reward, *rest


class BarOrientationEnv(gymnasium.Env):
    """One-step image classification: action 1 is correct for a vertical bar, 0 for a horizontal."""

    observation_space = spaces.Box(0, 255, (64, 64, 1), np.uint8)
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.is_vertical = self.np_random.integers(2)
        y, x = self.np_random.integers(4, 52, size=2)
        height, width = (8, 2) if self.is_vertical else (2, 8)
        self.image = np.zeros((64, 64, 1), np.uint8)
        self.image[y : y + height, x : x + width] = 255
        return self.image, {}

    def step(self, action):
        return self.image, float(action == self.is_vertical), True, False, {}


class NondeterministicEnv(gymnasium.Wrapper):
    """CartPole that ignores the `seed` argument of `reset`."""

    seeds = itertools.count()

    def __init__(self):
        super().__init__(gymnasium.make("CartPole-v1"))

    def reset(self, *, seed=None, options=None):
        return super().reset(seed=next(self.seeds))


gymnasium.register("Fork-v0", make_fork_env)
gymnasium.register("Loop-v0", make_loop_env)
gymnasium.register("Shapes-v0", BarOrientationEnv)
