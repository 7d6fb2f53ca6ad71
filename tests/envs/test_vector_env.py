"""`VectorEnv` in worker processes: equal results, errors, restarts and cleanup."""

import functools
import os
import subprocess
import sys
import threading
import time
import traceback
from pathlib import Path

import numpy as np
import psutil
import pytest
from numpy.testing import assert_equal

from tests.conftest import ROOT, run_python
from tests.envs.helpers import make_env
from tests.envs.worker_envs import (
    FaultyWalk,
    RandomWalk,
    UnseededWalk,
    is_alive,
    kill_workers,
    list_workers,
    open_envs,
    open_vector_env,
    run_steps,
)
from tfdqn.common.errors import EpisodeLostError, TfdqnError, WorkerError, is_raised_by_user_code
from tfdqn.common.schedules import make_rng
from tfdqn.envs.vector_env import VectorEnv

UNGUARDED_SCRIPT = """
import gymnasium
from tests.envs.worker_envs import *
print("started")
class Outcome:
    pass
class Walk(RandomWalk):
    def step(self, action):
        *result, info = super().step(action)
        return *result, {"outcome": Outcome(), "generator": (x for x in ())}
class Double(gymnasium.RewardWrapper):
    def reward(self, reward):
        return 2 * reward
gymnasium.register("Inner-v0", Walk)
gymnasium.register("Outer-v0", lambda: gymnasium.make("Inner-v0"))
results = []
for count in (0, 2):
    with open_vector_env(game="Outer-v0", wrappers=[f"{__name__}:Double"], env_workers=count) as v:
        outputs, infos = run_steps(v, range(20))
        results.append(outputs)
np.testing.assert_equal(*results)
assert __name__ != "__main__" or isinstance(infos[0]["outcome"], Outcome)
assert "generator" in infos[0]["generator"]
"""
HANGING_SCRIPT = """
import subprocess
from tests.envs.worker_envs import *
class Hanging(RandomWalk):
    def step(self, action):
        self.simulator = subprocess.Popen(["sleep", "3600"])
        os.write(2, b"hanging\\n")
        time.sleep(3600)
with open_vector_env(Hanging, env_workers=2) as vector_env:
    run_steps(vector_env, range(1))
"""


@functools.cache
def compute_expected_outputs(start, stop):
    with open_vector_env(RandomWalk, env_workers=0) as vector_env:
        run_steps(vector_env, range(start))
        return run_steps(vector_env, range(start, stop))[0]


def test_episode_seeds_come_from_one_generator_in_environment_order():
    rng = make_rng(0, "training episodes")
    envs = [make_env(int(rng.integers(2**31)), RandomWalk) for _ in range(4)]
    for index, step in enumerate(compute_expected_outputs(0, 60)[:-1]):
        actions = np.random.default_rng(index).integers(2, size=4).tolist()
        for row, env in enumerate(envs):
            if env.step(actions[row]).done:
                env.reset(int(rng.integers(2**31)))
            assert_equal({name: x[row] for name, x in step["states"].items()}, env.states)


@pytest.mark.parametrize("worker_count", [pytest.param(1, marks=pytest.mark.thorough), 3])
def test_workers_give_the_in_process_transitions_and_state(worker_count):
    with open_vector_env(RandomWalk, env_workers=worker_count) as vector_env:
        outputs, infos = run_steps(vector_env, range(60))
        assert vector_env.render().shape == (8, 8, 3)
        workers = list_workers()
    assert_equal(outputs, compute_expected_outputs(0, 60))
    assert {info["pid"] for info in infos} == {worker.pid for worker in workers}
    assert len(workers) == worker_count
    assert not any(info["has_tensorflow"] for info in infos)
    assert not any(map(is_alive, workers))


def test_workers_give_the_in_process_atari_transitions():
    results = []
    for count in (0, 2):
        settings = {"game": "pong", "num_envs": 2, "max_episode_steps": 15, "sticky_actions": 0.25}
        with open_vector_env(env_workers=count, **settings) as vector_env:
            results.append(run_steps(vector_env, range(20), env_count=2)[0])
    assert_equal(*results)


def test_resume_in_workers_continues_an_in_process_state():
    with open_envs(RandomWalk, env_workers=2) as envs:
        vector_env = VectorEnv(envs, seed=0)
        assert vector_env.resume(compute_expected_outputs(0, 30)[-1])[1] == []
        assert_equal(run_steps(vector_env, range(30, 60))[0], compute_expected_outputs(30, 60))


@pytest.mark.parametrize(
    "args", [["script.py"], pytest.param(["-c", "import script"], marks=pytest.mark.thorough)]
)
def test_workers_accept_definitions_from_an_unguarded_script(tmp_path, args):
    (tmp_path / "script.py").write_text(UNGUARDED_SCRIPT)
    assert run_python(*args, cwd=tmp_path) == (0, "started\n", "")


def test_unpicklable_factory_raises_a_one_line_error():
    lock = threading.Lock()
    with (
        pytest.raises(TfdqnError, match=r"cannot pickle.*--env_workers=0"),
        open_envs(lambda: lock and RandomWalk(), env_workers=1),
    ):
        pass


def test_worker_exceptions_keep_their_type_message_and_traceback(tmp_path):
    class BadReward(FaultyWalk):
        def step(self, action):
            observation, _, *rest = super().step(action)
            return observation, None, *rest

    with open_vector_env(lambda: BadReward(tmp_path), env_workers=2) as vector_env:
        with pytest.raises(TfdqnError, match=r"^step\(\) of custom must return one finite number"):
            run_steps(vector_env, range(1))
        (tmp_path / "raise-step").touch()
        with pytest.raises(ConnectionResetError, match="simulator disconnected") as caught:
            run_steps(vector_env, range(1))
    assert "in inject_fault" in "".join(traceback.format_exception(caught.value))
    assert is_raised_by_user_code(caught.value.with_traceback(None))


def test_killed_workers_and_fork_server_are_restarted(caplog):
    with open_vector_env(RandomWalk, env_workers=2) as vector_env:
        run_steps(vector_env, range(15))
        kill_workers(1)
        run_steps(vector_env, range(15, 30))
        launcher = list_workers()[0].parent()
        kill_workers(2)
        launcher.kill()
        assert_equal(run_steps(vector_env, range(30, 60))[0], compute_expected_outputs(30, 60))
    assert "died (signal 9" in caplog.text


def test_restart_reports_an_episode_that_cannot_be_replayed():
    with open_vector_env(UnseededWalk, env_workers=2) as vector_env:
        run_steps(vector_env, range(3))
        kill_workers(1)
        with pytest.raises(EpisodeLostError, match="not deterministic"):
            run_steps(vector_env, range(1))
        assert vector_env.resume(vector_env.state())[1] == [0, 1, 2, 3]
        run_steps(vector_env, range(3))


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("hang-step", r"did not finish step\(\) in 2 s.*--env_timeout"),
        ("exit-reset", r"died 5 times \(exit status 7\)"),
    ],
)
def test_worker_failure_leaves_the_state_before_the_step(tmp_path, fault, message):
    timeout = 1 if fault == "hang-step" else 600
    with open_vector_env(lambda: FaultyWalk(tmp_path), env_workers=2, env_timeout=timeout) as envs:
        (tmp_path / fault).touch()
        with pytest.raises(WorkerError, match=message):
            for index in range(60):
                expected = envs.state()
                run_steps(envs, [index])
        assert_equal(envs.state(), expected)
    assert not list_workers()


def test_sigkill_of_the_trainer_ends_hanging_workers_and_their_simulators():
    command, variables = [sys.executable, "-c", HANGING_SCRIPT], {"PYTHONPATH": str(ROOT)}
    with psutil.Popen(command, stderr=subprocess.PIPE, env=os.environ | variables) as trainer:
        try:
            assert [trainer.stderr.readline() for _ in range(2)] == [b"hanging\n"] * 2
            descendants = trainer.children(recursive=True)
            mappings = Path(f"/proc/{trainer.pid}/maps").read_text().splitlines()
        finally:
            trainer.kill()
        trainer.stderr.read()  # Every descendant has inherited the pipe.
    assert len(descendants) == 5
    shared = [line for line in mappings if "/dev/shm/" in line]
    assert len(shared) == 2 and all(line.endswith("(deleted)") for line in shared)
    deadline = time.monotonic() + 300
    while any(map(is_alive, descendants)):
        assert time.monotonic() < deadline
        time.sleep(0.05)
