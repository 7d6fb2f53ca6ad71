"""Trains on a custom environment, in which the agent must reach the end of a corridor."""

import gymnasium

import tfdqn


class Corridor(gymnasium.Env):
    observation_space = gymnasium.spaces.Discrete(8)
    action_space = gymnasium.spaces.Discrete(2)  # Left, right.

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = 0
        return self.position, {}

    def step(self, action):
        self.position = max(0, self.position + (1 if action else -1))
        return self.position, -1.0, self.position == 7, False, {}


config = tfdqn.Config(game="corridor", max_episode_steps=50, success_threshold=-7, eval_steps=2500)
result = tfdqn.train(config, tfdqn.Parts(env=Corridor))
print(f"{result.stop_reason} after {result.steps} steps, best score {result.best_score}")
