"""Stable-Baselines3's measurements for compare_sb3.py. Prints the result as JSON.

It runs in a separate virtual environment, built from sb3-requirements.txt:
python -m benchmarks.measure_sb3 MEASUREMENT KEYWORDS_JSON
"""

import json
import statistics
import sys
import time
from typing import Any

import ale_py
import gymnasium
import numpy as np
import torch
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import SubprocVecEnv, VecEnv, VecFrameStack, VecNormalize
from torch import nn

RMSPROP = {"optimizer_class": torch.optim.RMSprop, "optimizer_kwargs": {"alpha": 0.95}}
MLP = {"net_arch": [256, 256]}
EVALUATION_WRAPPER_KWARGS = {"terminal_on_life_loss": False, "clip_reward": False}
# From rl-baselines3-zoo, hyperparams/dqn.yml.
ZOO_STEPS = {"CartPole-v1": 50_000, "LunarLander-v3": 100_000}
ZOO_HYPERPARAMETERS = {
    "CartPole-v1": {
        "learning_rate": 2.3e-3,
        "batch_size": 64,
        "buffer_size": 100_000,
        "learning_starts": 1000,
        "target_update_interval": 10,
        "train_freq": 256,
        "gradient_steps": 128,
        "exploration_fraction": 0.16,
        "exploration_final_eps": 0.04,
    },
    "LunarLander-v3": {
        "learning_rate": 6.3e-4,
        "batch_size": 128,
        "buffer_size": 50_000,
        "learning_starts": 0,
        "target_update_interval": 250,
        "train_freq": 4,
        "gradient_steps": -1,
        "exploration_fraction": 0.12,
        "exploration_final_eps": 0.1,
    },
}


class StopOnThreshold(BaseCallback):
    """A callback that stops at a timeout, or when two consecutive evaluations reach `threshold`."""

    def __init__(
        self, env: VecEnv, threshold: float, eval_steps: int, episodes: int, max_minutes: float
    ) -> None:
        super().__init__()
        self._env, self._threshold = env, threshold
        self._eval_steps, self._episodes = eval_steps, episodes
        self._deadline = time.monotonic() + 60 * max_minutes
        self._means: list[float] = []
        self._has_succeeded = False

    def get_result(self) -> dict[str, Any]:
        """Returns whether the threshold was reached, the step count and each evaluation's mean."""
        return {"reached": self._has_succeeded, "steps": self.num_timesteps, "means": self._means}

    def _on_step(self) -> bool:
        if self.num_timesteps // self._eval_steps > len(self._means):
            mean = self._evaluate_policy()
            self._means.append(mean)
            self._has_succeeded = (
                mean >= self._threshold and self._evaluate_policy() >= self._threshold
            )
        return not self._has_succeeded and time.monotonic() < self._deadline

    def _evaluate_policy(self) -> float:
        is_greedy = isinstance(self.model, DQN)  # The Zoo samples PPO's actions on MiniGrid.
        return float(evaluate_policy(self.model, self._env, self._episodes, is_greedy)[0])


class QuickEncoder(BaseFeaturesExtractor):
    """The encoder of tfdqn's quick preset: frame stacks (B, 4, 84, 84) to features (B, 256)."""

    def __init__(self, observation_space: gymnasium.Space) -> None:
        super().__init__(observation_space, 256)
        self.layers = nn.Sequential(
            *(nn.Conv2d(4, 16, 8, 4), nn.ReLU(), nn.Conv2d(16, 32, 4, 2), nn.ReLU()),
            *(nn.Conv2d(32, 32, 3, 2, 1), nn.ReLU(), nn.Flatten()),
            *(nn.Linear(800, 256), nn.LayerNorm(256), nn.ReLU()),
        )

    def forward(self, observations: torch.Tensor) -> torch.Tensor:
        return self.layers(observations)


def make_pong_env(num_envs: int, seed: int = 0, **wrapper_kwargs: Any) -> VecEnv:
    """Returns `num_envs` Pong environments with Atari preprocessing and four stacked frames."""
    env = make_atari_env("PongNoFrameskip-v4", num_envs, seed, wrapper_kwargs=wrapper_kwargs)
    return VecFrameStack(env, 4)


def measure_training_rate(
    env_id: str, num_envs: int, warmup_steps: int, steps: int, batch_size: int, update_freq: int
) -> float:
    """Returns training steps per second after the warm-up, at an epsilon of 0.1."""
    is_pong = env_id == "pong"
    vec_env_cls = SubprocVecEnv if "Sleeping" in env_id else None
    model = DQN(
        "CnnPolicy" if is_pong else "MlpPolicy",
        make_pong_env(num_envs)
        if is_pong
        else make_vec_env(env_id, num_envs, vec_env_cls=vec_env_cls),
        learning_rate=2.5e-4,
        buffer_size=20_000,
        learning_starts=warmup_steps // 2,
        batch_size=batch_size,
        train_freq=max(1, update_freq // num_envs),
        gradient_steps=max(1, num_envs // update_freq),
        exploration_initial_eps=0.1,
        exploration_final_eps=0.1,
        policy_kwargs=RMSPROP | ({} if is_pong else MLP),
    )
    model.learn(warmup_steps)
    start_time = time.monotonic()
    model.learn(steps, reset_num_timesteps=False)
    return steps / (time.monotonic() - start_time)


def measure_predict_rate() -> float:
    """Returns actions per second, from the median latency of `predict` on Pong."""
    env = make_pong_env(1)
    model, observation = DQN("CnnPolicy", env, buffer_size=100), env.reset()[0]
    latencies = []
    for _ in range(2000):
        start_time = time.perf_counter()
        model.predict(observation, deterministic=True)
        latencies.append(time.perf_counter() - start_time)
    return 1 / statistics.median(latencies)


def measure_play_rate(num_envs: int, episodes: int) -> float:
    """Returns `evaluate_policy`'s steps per second, including creating the emulators and model."""
    start_time = time.monotonic()
    env = make_pong_env(num_envs, **EVALUATION_WRAPPER_KWARGS)
    model, steps = DQN("CnnPolicy", env, buffer_size=100), []
    evaluate_policy(model, env, episodes, callback=lambda *_: steps.append(1))
    return len(steps) / (time.monotonic() - start_time)


def train_zoo_agent(env_id: str, threshold: float, seed: int) -> dict[str, Any]:
    """Trains to `threshold` with the Zoo's hyperparameters and step budget."""
    model = DQN("MlpPolicy", env_id, seed=seed, policy_kwargs=MLP, **ZOO_HYPERPARAMETERS[env_id])
    env = make_vec_env(env_id, 20, seed + 1)
    callback = StopOnThreshold(env, threshold, eval_steps=10_000, episodes=20, max_minutes=30)
    model.learn(ZOO_STEPS[env_id], callback)
    return callback.get_result()


def train_minigrid_agent(env_id: str, threshold: float, steps: int, seed: int) -> dict[str, Any]:
    """Trains PPO to `threshold`, with the Zoo's wrappers and hyperparameters for MiniGrid."""
    from minigrid.wrappers import FlatObsWrapper  # Importing it would slow the other cases.

    def wrap_env(env: gymnasium.Env) -> gymnasium.Env:
        # With a uint8 space, the rollout buffer would truncate the normalized observations.
        return gymnasium.wrappers.DtypeObservation(FlatObsWrapper(env), np.float32)

    env = VecNormalize(make_vec_env(env_id, 8, seed, wrapper_class=wrap_env))
    evaluation_env = make_vec_env(env_id, 20, seed + 99, wrapper_class=wrap_env)
    evaluation_env = VecNormalize(evaluation_env, training=False, norm_reward=False)
    evaluation_env.obs_rms = env.obs_rms
    model = PPO("MlpPolicy", env, n_steps=128, learning_rate=2.5e-4, seed=seed)
    callback = StopOnThreshold(evaluation_env, threshold, 10_000, episodes=20, max_minutes=5)
    model.learn(steps, callback)
    return callback.get_result()


def train_pong_agent(max_minutes: float, seed: int, max_steps: int = 10**7) -> dict[str, Any]:
    """Trains Pong to 19, with the settings of the quick preset that Stable-Baselines3 supports."""
    optimizer = {"optimizer_kwargs": {"alpha": 0.99, "momentum": 0.9, "eps": 1e-6}}
    network = {"features_extractor_class": QuickEncoder, "net_arch": []}
    model = DQN(
        "CnnPolicy",
        make_pong_env(16, seed),
        learning_rate=1e-4,
        buffer_size=40_000,
        learning_starts=4000,
        batch_size=64,
        train_freq=1,
        gradient_steps=2,
        n_steps=5,
        target_update_interval=400,
        exploration_fraction=30_000 / max_steps,
        exploration_final_eps=0.003,
        policy_kwargs=RMSPROP | optimizer | network,
        seed=seed,
    )
    env = make_pong_env(4, seed + 99, **EVALUATION_WRAPPER_KWARGS)
    callback = StopOnThreshold(env, 19, eval_steps=50_000, episodes=4, max_minutes=max_minutes)
    model.learn(max_steps, callback)
    return callback.get_result()


MEASUREMENTS = {
    "training_rate": measure_training_rate,
    "predict_rate": measure_predict_rate,
    "play_rate": measure_play_rate,
    "zoo": train_zoo_agent,
    "minigrid": train_minigrid_agent,
    "win_pong": train_pong_agent,
}


def main() -> None:
    measure, keywords = MEASUREMENTS[sys.argv[1]], json.loads(sys.argv[2])
    gymnasium.register_envs(ale_py)
    torch.set_num_threads(keywords.pop("threads"))
    print(json.dumps(measure(**keywords)))


if __name__ == "__main__":
    main()
