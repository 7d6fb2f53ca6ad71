"""The automatic choice of --env_workers."""

import logging
import os
import random
import threading
import types

import gymnasium
import pytest
from numpy.testing import assert_equal

from tests.envs import worker_envs
from tests.envs.helpers import make_factory
from tests.envs.worker_envs import (
    RandomWalk,
    SlowWalk,
    UnseededWalk,
    kill_workers,
    list_workers,
    open_vector_env,
    run_steps,
)
from tfdqn.envs.workers import automatic
from tfdqn.envs.workers.automatic import StepTime, choose_worker_count
from tfdqn.envs.workers.shared_state import find_hazard

TOTALS = {"episodes": 0}
episode_count = 0


@pytest.fixture(autouse=True)
def early_migration(monkeypatch, caplog):
    monkeypatch.setattr(automatic, "_START_SECONDS", 0)
    caplog.set_level(logging.INFO, "tfdqn")
    monkeypatch.setattr(logging.getLogger("tfdqn"), "propagate", True)


class AssignsGlobal(RandomWalk):
    def close(self):
        global episode_count
        episode_count += 1


class ModifiesGlobal(RandomWalk):
    def close(self):
        TOTALS["episodes"] += 1


class AssignsClassAttribute(RandomWalk):
    count = 0

    def close(self):
        type(self).count += 1


class ModifiesArgument(RandomWalk):
    def __init__(self, totals):
        self.statistics = totals

    def close(self):
        self.statistics["episodes"] += 1


class UsesGlobalGenerator(RandomWalk):
    def close(self):
        random.random()


class Curriculum(SlowWalk):
    """Its rewards depend on the instance's earlier episodes."""

    def __init__(self):
        self.step_count = 0

    def step(self, action):
        observation, reward, *rest = super().step(action)
        self.step_count += 1
        return observation, reward + self.step_count, *rest


def make_recording_factory():
    instances = []
    return lambda: instances.append(RandomWalk()) or instances[-1]


def make_locking_factory():
    lock = threading.Lock()
    return lambda: lock and RandomWalk()


def find_factory_hazard(custom_factory, callbacks=(), **settings):
    factory = make_factory(custom_factory, **settings)
    with factory.open_env() as env:
        env.reset(0)
        return find_hazard(factory, callbacks)


@pytest.mark.parametrize(
    ("cpu_ms", "wait_ms", "core_count", "expected"),
    [
        (0.02, 0, 32, 0),
        (0.4, 0, 2, 0),
        (0.4, 0, 8, 6),
        (0.4, 0, 32, 16),
        (5, 0, 1, 0),
        (5, 0, 2, 2),
        (5, 2, 4, 4),
        (0.1, 10, 1, 16),
    ],
)
def test_worker_count_follows_step_time_and_cores(cpu_ms, wait_ms, core_count, expected):
    assert choose_worker_count(StepTime(cpu_ms / 1e3, wait_ms / 1e3), 16, core_count) == expected


@pytest.mark.parametrize(
    ("custom_factory", "expected"),
    [
        (AssignsGlobal, "episode_count"),
        (ModifiesGlobal, "TOTALS"),
        (AssignsClassAttribute, "count"),
        (lambda: ModifiesArgument(TOTALS), "statistics"),
        (lambda: gymnasium.wrappers.TimeLimit(UsesGlobalGenerator(), 9), "random.random"),
        (make_recording_factory(), "instances"),
        (make_locking_factory(), "lock"),
    ],
)
def test_find_hazard_names_state_that_the_first_steps_do_not_touch(custom_factory, expected):
    assert expected in find_factory_hazard(custom_factory)


def test_find_hazard_accepts_constants_and_library_environments():
    assert find_factory_hazard(lambda: Curriculum()) is None
    assert find_factory_hazard(None, game="Taxi") is None
    assert find_factory_hazard(None, game="pong") is None


def test_find_hazard_reports_only_callbacks_that_reach_the_environments_state():
    class Scheduler:
        def on_step(self):
            worker_envs.SLEEP_SECONDS = 1

    class Recorder:
        def on_step(self, step):
            self.step = step
            TOTALS["episodes"] += 1

    options = types.SimpleNamespace(level=1)
    holder = types.SimpleNamespace(options=options)
    assert "SLEEP_SECONDS with a callback" in find_factory_hazard(SlowWalk, [Scheduler()])
    assert "options with a callback" in find_factory_hazard(
        lambda: options and SlowWalk(), [holder]
    )
    assert find_factory_hazard(SlowWalk, [Recorder()]) is None


def test_waiting_environments_move_to_workers_with_unchanged_transitions():
    results = []
    for count in (0, -1):
        with open_vector_env(Curriculum, env_workers=count, threads=1) as vector_env:
            outputs, infos = run_steps(vector_env, range(25))
            results.append(outputs)
            assert len(list_workers()) == (4 if count else 0)
    assert_equal(*results)
    assert infos[0]["pid"] == os.getpid() != infos[-1]["pid"]


def test_worker_restart_after_migration_replays_the_episode():
    results = []
    for count in (0, -1):
        with open_vector_env(SlowWalk, env_workers=count) as vector_env:
            run_steps(vector_env, range(9))
            assert bool(list_workers()) == bool(count)
            kill_workers(4)
            results.append(run_steps(vector_env, range(9, 15))[0])
    assert_equal(*results)


def test_fast_environments_stay_in_process():
    with open_vector_env(game="CartPole-v1") as vector_env:
        run_steps(vector_env, range(30))
        assert not list_workers()


def test_declared_nondeterministic_environment_starts_no_worker(monkeypatch, caplog):
    registration = gymnasium.envs.registration.EnvSpec("Slow-v0", SlowWalk, nondeterministic=True)
    monkeypatch.setitem(gymnasium.registry, "Slow-v0", registration)
    monkeypatch.setattr(automatic, "open_pool", lambda *args: pytest.fail("Started workers."))
    with open_vector_env(game="Slow-v0") as vector_env:
        run_steps(vector_env, range(12))
    assert "registered as nondeterministic" in caplog.text


@pytest.mark.parametrize(
    ("custom_factory", "cause"),
    [(UnseededWalk, "did not reproduce"), (SlowWalk, "SLEEP_SECONDS differs in a worker")],
)
def test_difference_in_a_worker_keeps_environments_in_process(
    custom_factory, cause, monkeypatch, caplog
):
    monkeypatch.setattr(worker_envs, "SLEEP_SECONDS", 0.003)
    with open_vector_env(custom_factory) as vector_env:
        _, infos = run_steps(vector_env, range(20))
        assert not list_workers()
    assert {info["pid"] for info in infos} == {os.getpid()}
    assert cause in caplog.text
