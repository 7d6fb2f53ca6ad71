"""Small environments that need masks, several entries, factored actions or memory."""

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.envs.classic_control import CartPoleEnv

LINES = np.array(
    [[0, 1, 2], [3, 4, 5], [6, 7, 8], [0, 3, 6], [1, 4, 7], [2, 5, 8], [0, 4, 8], [2, 4, 6]]
)


class TicTacToe(gymnasium.Env):
    """The agent moves first against a random player. An illegal move raises."""

    observation_space = spaces.Box(-1, 1, (3, 3), np.int8)
    action_space = spaces.Discrete(9)

    def action_masks(self):
        return self.board == 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.board = np.zeros(9, np.int8)
        return self.board.reshape(3, 3).copy(), {}

    def step(self, action):
        if self.board[action]:
            raise ValueError(f"Cell {action} is occupied.")
        self.board[action] = 1
        reward = float((self.board[LINES].sum(axis=1) == 3).any())
        if not reward and not self.board.all():
            self.board[self.np_random.choice(np.flatnonzero(self.board == 0))] = -1
            reward = -float((self.board[LINES].sum(axis=1) == -3).any())
        terminated = bool(reward or self.board.all())
        return (
            self.board.reshape(3, 3).copy(),
            reward,
            terminated,
            False,
            {"is_success": reward > 0},
        )


class MaskedChain(gymnasium.Env):
    """Two steps. In the second, action 2 would earn 5 but is illegal, and action 1 is legal in
    half of the episodes, which the observation does not reveal.
    """

    observation_space = spaces.Discrete(2)
    action_space = spaces.Discrete(3)
    REWARDS = ((0.0, -1.0, -0.5), (-2.0, -1.0, 5.0))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.mask = 0, np.ones(3, np.int8)
        return 0, {"action_mask": self.mask}

    def step(self, action):
        assert self.mask[action]
        reward, terminated = self.REWARDS[self.state][action], self.state == 1
        self.state = 1
        self.mask = np.int8([1, self.np_random.integers(2), 0]) * (not terminated)
        return 1, reward, terminated, False, {"action_mask": self.mask}


class ImageAndVector(gymnasium.Env):
    """One step. The rewarded action combines an image's bright half with a vector's sign."""

    action_space = spaces.Discrete(4)

    def __init__(self, size=64):
        camera = spaces.Box(0, 255, (size, size, 3), np.uint8)
        self.observation_space = spaces.Dict(camera=camera, sensor=spaces.Box(-1e3, 1e3, (2,)))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        camera = np.zeros(self.observation_space["camera"].shape, np.uint8)
        half, side = len(camera) // 2, self.np_random.integers(2)
        y, x = self.np_random.integers(half - 4, size=2)
        camera[2 * y : 2 * y + 4, side * half + x :][:, :4] = 255
        sensor = self.np_random.uniform(-1e3, 1e3, 2).astype(np.float32)
        self.expected = 2 * side + (sensor[0] > 0)
        self.observation = {"camera": camera, "sensor": sensor}
        return self.observation, {}

    def step(self, action):
        return self.observation, float(action == self.expected), True, False, {}


class Dials(gymnasium.Env):
    """Each action dimension that matches its observed target earns an equal part of 1."""

    def __init__(self, sizes=(7,) * 6, length=1):
        self.observation_space = spaces.MultiDiscrete(sizes)
        self.action_space = spaces.MultiDiscrete(sizes)
        self.length = length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.step_count = 0
        return self.sample_targets(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        reward = float(np.mean(action == self.targets))
        self.step_count += 1
        return self.sample_targets(), reward, self.step_count == self.length, False, {}

    def sample_targets(self):
        self.targets = self.np_random.integers(self.action_space.nvec)
        return self.targets


class DelayedCue(gymnasium.Env):
    """Shows one of two cues, then `delay` blank steps, then pays 1 for repeating the cue."""

    observation_space = spaces.Discrete(4)  # Two cues, blank, and the prompt.
    action_space = spaces.Discrete(2)

    def __init__(self, delay=50):
        self.delay = delay

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.step_count = int(self.np_random.integers(2)), 0
        return self.cue, {}

    def step(self, action):
        self.step_count += 1
        terminated = self.step_count == self.delay + 2
        observation = 2 if self.step_count <= self.delay else 3
        return observation, float(terminated and action == self.cue), terminated, False, {}


class Everything(gymnasium.Env):
    """An image, a grid, text and a float64 clock, with masked branching actions."""

    observation_space = spaces.Dict(
        camera=spaces.Box(0, 255, (24, 24, 3), np.uint8),
        board=spaces.Box(-1, 1, (5, 5), np.int8),
        mission=spaces.Text(8),
        sensor=spaces.Box(-1, 1, (2,), np.float64),
    )
    action_space = spaces.MultiDiscrete([5, 4, 4], start=[1, 0, -2])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.observe()

    def step(self, action):
        indices = action - self.action_space.start
        assert all(mask[index] for mask, index in zip(self.masks, indices, strict=True))
        observation, info = self.observe()
        terminated, truncated = (self.np_random.random(2) < 0.05).tolist()
        return observation, float(action[0]) / 5, terminated, truncated, info

    def observe(self):
        rng = self.np_random
        self.masks = tuple(np.int8(rng.permutation(n) > 1) for n in self.action_space.nvec)
        observation = {
            "camera": rng.integers(256, size=(24, 24, 3), dtype=np.uint8),
            "board": rng.integers(-1, 2, size=(5, 5), dtype=np.int8),
            "mission": str(rng.choice(["go left", "go right"])),
            "sensor": rng.uniform(-1, 1, 2),
        }
        return observation, {"action_mask": self.masks}


def make_cartpole_without_velocities():
    space = spaces.Box(-np.inf, np.inf, (2,))
    return gymnasium.wrappers.TransformObservation(CartPoleEnv(), lambda x: x[::2], space)


for name, entry_point in {
    "TicTacToe": TicTacToe,
    "MaskedChain": MaskedChain,
    "ImageAndVector": ImageAndVector,
    "Dials": Dials,
    "DelayedCue": DelayedCue,
    "Everything": Everything,
}.items():
    gymnasium.register(f"{name}-v0", entry_point)
gymnasium.register("CartPoleNoVelocity-v0", make_cartpole_without_velocities, max_episode_steps=500)
