"""Records episodes and loads them as a dataset, without TensorFlow."""

import contextlib

import numpy as np

from tests.training import feature_envs  # noqa: F401
from tfdqn import Config, Parts
from tfdqn.config.sections import EnvConfig
from tfdqn.envs.factory import EnvFactory, canonicalize_request
from tfdqn.envs.wrappers import get_step_limit
from tfdqn.evaluation.trajectories import open_trajectory_writer
from tfdqn.training.dataset_loading import load_dataset
from tfdqn.training.planning import plan_new_run


@contextlib.contextmanager
def open_run(**settings):
    """Yields the resolved settings of a new run, and one of its environments."""
    metadata, _ = plan_new_run(canonicalize_request(Config(**settings)), Parts())
    factory = EnvFactory(metadata.config.get_section(EnvConfig), None, metadata.spec)
    with factory.open_env() as env:
        yield metadata.config, env


def sample_legal_action(env, rng):
    scores = rng.random(env.spec.num_actions) + env.states.get("action_mask", 0)
    if not env.spec.branch_sizes:
        return int(scores.argmax())
    ends = np.cumsum(env.spec.branch_sizes)
    return [
        int(end - size + scores[end - size : end].argmax())
        for size, end in zip(env.spec.branch_sizes, ends, strict=True)
    ]


def run_episodes(env, episode_count, writer=None, seed=0):
    """Returns (state, action, result, next_state) for each step of seeded random episodes."""
    rng, steps = np.random.default_rng(seed), []
    for index in range(episode_count):
        env.reset(seed + index)
        while True:
            state = {name: array.copy() for name, array in env.states.items()}
            action = sample_legal_action(env, rng)
            if writer:
                writer.before_step(env, np.zeros(env.spec.num_actions, np.float32), action)
            result = env.step(action)
            if writer:
                writer.after_step(env, result)
            steps.append((state, action, result, {k: x.copy() for k, x in env.states.items()}))
            if result.done:
                break
    return steps


def record_dataset(path, episode_count=4, seed=0, **settings):
    """Writes seeded random episodes to `path`, and returns their steps."""
    with open_run(**settings) as (_, env), open_trajectory_writer(path, False, env) as writer:
        return run_episodes(env, episode_count, writer, seed)


def load_replay(path, **settings):
    with open_run(dataset=path, offline=True, **settings) as (config, env):
        return load_dataset(config, env.spec, get_step_limit(config, env.unwrapped.time_limit))


def gather_all(replay):
    """Returns every transition that a uniform `replay` can sample, in order."""
    keys = np.flatnonzero(replay.state()["sampler"]["open"])
    return replay.gather(keys, np.ones(len(keys), np.float32))
