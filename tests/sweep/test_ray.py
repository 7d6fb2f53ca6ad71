"""Sweeps on real Ray clusters, which listen only on loopback. Faults wait for events, not time."""

import contextlib
import ipaddress
import json
import os
import signal
import subprocess
import sys
import time
import types

import psutil
import pytest

from tests.conftest import CARTPOLE, ROOT, format_flags, train_agent
from tests.sweep.conftest import SECRET_KEY
from tests.sweep.fault_env import ENV_ID
from tfdqn.config import flag_files
from tfdqn.config.schema import SETTINGS
from tfdqn.runtime import system

TIMEOUT_SECONDS = 1800  # Only ends a test that hangs.
SEARCH_FLAGS = ["--search=lr=1e-4:1e-2:log dueling=true,false", "--confirm_seeds=1"]
CLUSTER_SCRIPT = """
import sys
from tfdqn.runtime.cluster import use_loopback_only
with use_loopback_only():
    from ray.cluster_utils import Cluster
    cluster = Cluster(initialize_head=True, head_node_args={"num_cpus": 0})
    nodes = [cluster.add_node(num_cpus=1) for _ in range(2)]
    print(cluster.address, flush=True)
    if sys.stdin.readline():
        cluster.remove_node(nodes[0], allow_graceful=False)
        print("removed", flush=True)
        sys.stdin.read()
    cluster.shutdown()
"""


def make_sweep_flags(directory, *flags, **changes):
    settings = CARTPOLE | {"game": ENV_ID, "ckpt_dir": directory, "json": True} | changes
    return ["sweep", *format_flags(settings), "--final_episodes=3", "--memory_gb=0.1", *flags]


@contextlib.contextmanager
def start_python(directory, *args, **variables):
    """Yields a Python process, and ends it on exit by closing its input or else interrupting it."""
    variables |= {"PYTHONPATH": str(ROOT), "FAULT_DIRECTORY": str(directory)}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": "0"} | variables
    with psutil.Popen([sys.executable, *args], env=environment, **pipes) as process:
        try:
            yield process
        finally:
            if process.poll() is None and args[0] != "-c":
                process.kill()


def start_sweep(directory, flags, **variables):
    return start_python(directory, "-m", "tfdqn.main", *flags, **variables)


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.5)


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.fixture(scope="module")
def grid_sweep(tmp_path_factory, create_bucket):
    """A local sweep on S3 with a secret, one invalid trial, and a worker that is killed once."""
    directory, bucket = tmp_path_factory.mktemp("grid"), create_bucket()
    (directory / "kill").touch()
    flags = make_sweep_flags(
        directory,
        "--grid=batch_size=9999,16",
        f"--storage_path={bucket.uri}",
        env_kwargs={"api_key": "hunter2"},
        threads=system.count_usable_cores(),  # One worker at a time.
        checkpoint_steps=200,
        eval_steps=0,
    )
    processes, commands, addresses = set(), set(), set()

    def inspect_processes():
        with contextlib.suppress(psutil.Error):
            processes.update([driver, *driver.children(recursive=True)])
        for process in processes:
            with contextlib.suppress(psutil.Error):
                commands.add(" ".join(process.cmdline()))
        process_ids = {process.pid for process in processes}
        # One query for all processes, because each query parses the system's whole socket table.
        for socket in psutil.net_connections("tcp"):
            if socket.pid in process_ids:
                addresses.update(end.ip for end in (socket.laddr, socket.raddr) if end)
        return driver.poll() is not None

    with start_sweep(directory, flags) as driver:
        wait_until(inspect_processes)
        summary = json.loads(driver.stdout.read())
    return types.SimpleNamespace(
        directory=directory,
        bucket=bucket,
        flags=flags,
        summary=summary,
        exit_status=driver.returncode,
        processes=processes,
        commands=commands,
        addresses=addresses,
    )


def test_local_grid_sweep(grid_sweep, cli, subtests):
    """One test, so that pytest-xdist starts Ray only once."""
    directory, (failed, finished) = grid_sweep.directory, grid_sweep.summary["trials"]

    with subtests.test("Ray uses only loopback, and exits with the command"):
        addresses = [ipaddress.ip_address(a.removeprefix("::ffff:")) for a in grid_sweep.addresses]
        assert addresses and all(address.is_loopback for address in addresses)
        assert not [command for command in grid_sweep.commands if "dashboard.py" in command]
        wait_until(lambda: not any(map(is_alive, grid_sweep.processes)))

    with subtests.test("an invalid trial fails alone"):
        assert (grid_sweep.exit_status, finished["error"]) == (1, "")
        assert "batch_size" in failed["error"]
        assert "Failed: " in (directory / "sweep" / "report.html").read_text()

    with subtests.test("a killed worker's trial resumes from S3 to the same weights"):
        assert not (directory / "kill").exists()
        assert any(m == "GET" and "/objects/" in path for m, path in grid_sweep.bucket.requests)
        threads = system.count_usable_cores()
        expected = train_agent(directory, game=ENV_ID, eval_steps=0, threads=threads)
        assert finished["weights_sha256"] == expected.weights_sha256

    with subtests.test("workers see no GPU"):
        assert (directory / "visible-gpus").read_text() == "-1"

    with subtests.test("shared outputs have no secret and no absolute path"):
        for name in ("results.csv", "report.html"):
            text = (directory / "sweep" / name).read_text()
            assert not [s for s in ("hunter2", SECRET_KEY, str(directory)) if s in text]

    with subtests.test("a second sweep reuses the finished trial"):
        outcome = cli(*[flag.replace("9999,", "") for flag in grid_sweep.flags])
        assert "0 of 1 trials are left" in outcome.stderr
        assert outcome.json["trials"] == [finished]


@pytest.mark.thorough
@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGHUP])
def test_termination_signal_shuts_down_ray_without_a_stack_trace(tmp_path, capfd, signal_number):
    (tmp_path / "pause").touch()
    with start_sweep(tmp_path, make_sweep_flags(tmp_path, eval_steps=0)) as driver:
        wait_until(lambda: driver.poll() or any(tmp_path.glob("paused-*")))
        processes = driver.children(recursive=True)
        driver.send_signal(signal_number)
        assert driver.wait(TIMEOUT_SECONDS) == 130
    wait_until(lambda: not any(map(is_alive, processes)))
    stderr = capfd.readouterr().err
    assert "tfdqn: interrupted." in stderr and "PC: @" not in stderr


@pytest.mark.thorough
def test_search_confirms_its_best_point_on_a_new_seed(tmp_path):
    threads = system.count_usable_cores()
    search_flags = [*SEARCH_FLAGS, "--trials=2", f"--storage_path={(tmp_path / 'store').as_uri()}"]
    flags = make_sweep_flags(
        tmp_path, *search_flags, train_steps=64, eval_steps=32, threads=threads
    )
    with start_sweep(tmp_path, flags) as driver:
        summary = json.loads(driver.communicate(timeout=TIMEOUT_SECONDS)[0])
    tried = json.loads((tmp_path / "sweep" / "search.json").read_text())["tried"]
    finished = [entry for entry in tried if entry["result"].get("is_final")]
    best_point = max(finished, key=lambda entry: entry["result"]["score"])["point"]
    best_flags = flag_files.read(tmp_path / "sweep" / "best.cfg", SETTINGS)
    assert len(tried) == 2
    assert best_flags["lr"] == pytest.approx(best_point["lr"], rel=0.01)
    [confirmation] = summary["trials"]
    assert (confirmation["seed"], confirmation["steps"], summary["failed"]) == (1, 64, [])
    assert f"lr={best_flags['lr']}" in confirmation["setting"]


@pytest.mark.thorough
def test_cluster_sweep_resumes_after_losing_a_node_and_the_driver(tmp_path):
    loopback = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    (tmp_path / "pause").touch()
    with start_python(tmp_path, "-c", CLUSTER_SCRIPT) as cluster:
        address_flag = f"--ray_address={cluster.stdout.readline().strip()}"
        flags = make_sweep_flags(
            tmp_path, "--seeds=0,1", address_flag, checkpoint_steps=200, eval_steps=0
        )
        with start_sweep(tmp_path, flags, **loopback) as driver:
            wait_until(lambda: driver.poll() or len(list(tmp_path.glob("paused-*"))) == 2)
            assert driver.poll() is None
            print(file=cluster.stdin, flush=True)
            assert cluster.stdout.readline() == "removed\n"
        assert not list(tmp_path.glob("*/final.json"))
        worker_ids = [int(path.name.removeprefix("paused-")) for path in tmp_path.glob("paused-*")]
        wait_until(lambda: not any(map(psutil.pid_exists, worker_ids)))

        (tmp_path / "pause").unlink()
        with start_sweep(tmp_path, flags, **loopback) as driver:
            trials = json.loads(driver.communicate(timeout=TIMEOUT_SECONDS)[0])["trials"]
    assert (tmp_path / "visible-gpus").read_text() == "-1"
    for seed, trial in enumerate(trials):
        expected = train_agent(tmp_path, game=ENV_ID, tag=f"alone{seed}", seed=seed, eval_steps=0)
        assert trial["weights_sha256"] == expected.weights_sha256
