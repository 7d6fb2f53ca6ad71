"""Stops training when a metric from the environment's `info` reaches a threshold."""

import gymnasium

import tfdqn


class SuccessInfo(gymnasium.Wrapper):
    def step(self, action):
        observation, reward, terminated, truncated, info = self.env.step(action)
        return observation, reward, terminated, truncated, info | {"is_success": reward > 0}


class StopOnSuccessRate(tfdqn.Callback):
    success_rate = 0.0  # An exponential moving average over training episodes.

    def on_episode_info(self, record, info):
        self.success_rate += 0.05 * (info["is_success"] - self.success_rate)
        self.log_scalar("success_rate", self.success_rate)
        if self.success_rate >= 0.8:
            raise tfdqn.StopTraining


parts = tfdqn.Parts(env=lambda: SuccessInfo(gymnasium.make("FrozenLake-v1", is_slippery=False)))
result = tfdqn.train("lake", parts, callbacks=[StopOnSuccessRate()])
print(f"{result.stop_reason} after {result.steps} steps; score {tfdqn.evaluate(result).mean}")
