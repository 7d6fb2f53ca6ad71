"""Builds environments for tests, without TensorFlow."""

import gymnasium
import numpy as np
from gymnasium import spaces

from tfdqn import Config, Parts
from tfdqn.config.resolution import resolve_config
from tfdqn.config.sections import EnvConfig
from tfdqn.envs.factory import EnvFactory, canonicalize_request, is_atari_game
from tfdqn.training.planning import plan_new_run

_open_contexts = []  # A collected context would close its environment.


def resolve_settings(custom_factory=None, **settings):
    """Returns the resolved settings, without the defaults that depend on the observations."""
    request = canonicalize_request(Config(**settings), custom_factory is not None)
    return resolve_config(request, is_atari_game(request.game, custom_factory))


def make_factory(custom_factory=None, spec=None, **settings):
    config = resolve_settings(custom_factory, **settings).get_section(EnvConfig)
    return EnvFactory(config, custom_factory, spec)


def make_env(seed=0, custom_factory=None, **settings):
    """Returns an `Env` that has been reset. `history_length` defaults to 4."""
    context = make_factory(custom_factory, **settings).open_env(settings.get("render", False))
    env = context.__enter__()
    if not env.spec.is_atari:
        _open_contexts.append(context)
    env.reset(seed)
    return env


def play_randomly(env, step_count, seed=0):
    """Returns (train_reward, terminal, done) of each step, up to the episode's end."""
    outcomes = []
    for action in np.random.default_rng(seed).integers(env.spec.num_actions, size=step_count):
        result = env.step(int(action))
        outcomes.append((result.train_reward, result.terminal, result.done))
        if result.done:
            break
    return outcomes


def plan_run(custom_factory=None, **settings):
    """Returns the `CheckpointMetadata` of a new run."""
    request = canonicalize_request(Config(**settings), custom_factory is not None)
    return plan_new_run(request, Parts(env=custom_factory))[0]


class StubEnv(gymnasium.Env):
    """Returns the observation, reward and info in its attributes, and records its actions."""

    def __init__(self, observation_space=None, action_space=None, **attributes):
        self.observation_space = (
            spaces.Discrete(2) if observation_space is None else observation_space
        )
        self.action_space = spaces.Discrete(3) if action_space is None else action_space
        self.reward, self.terminated, self.truncated, self.info = 0.0, False, False, {}
        self.received_actions = []
        vars(self).update(attributes)
        if "observation" not in attributes:
            self.observation = self.observation_space.sample()

    def reset(self, *, seed=None, options=None):
        return self.observation, self.info

    def step(self, action):
        self.received_actions.append(action)
        return self.observation, self.reward, self.terminated, self.truncated, self.info


class DelayedRewardEnv(gymnasium.Env):
    """Declares no time limit, and terminates with a reward of 1 at step 1,500."""

    observation_space = action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.step_count = 0
        return 0, {}

    def step(self, action):
        self.step_count += 1
        return 0, float(self.step_count == 1500), self.step_count == 1500, False, {}
