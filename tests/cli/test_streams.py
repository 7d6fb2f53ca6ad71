"""A command finishes even if its standard streams are closed or broken."""

import os
import subprocess
import sys

import pytest

from tests.conftest import CARTPOLE, ROOT, format_flags

pytestmark = pytest.mark.skipif(os.name != "posix", reason="Needs POSIX shells and terminals.")

# Replaces training with a handler that writes to the console in every way that training can.
FAKE_TRAINING = """
import contextlib, logging, os, sys
from tfdqn import main
from tfdqn.cli import commands, console
from tfdqn.runtime.initialization import suppress_stderr

def train(args):
    with open("checkpoint", "w") as file:
        bar = console.ProgressBar(10, 0, "steps")
        print("ready", flush=True)
        os.read(0, 1)  # Wait until the test has broken the streams.
        for step in range(10):
            print("from the environment" * 1000, flush=True)
            sys.stderr.buffer.write(b"bytes")
            logging.getLogger("tfdqn").warning("message")
            bar.set_count(step)
            with suppress_stderr():
                pass
            for descriptor in (1, 2):
                with contextlib.suppress(OSError):
                    os.write(descriptor, b"native")
        bar.close()
        file.write("saved")
    return commands.CommandResult("result", {})

commands.COMMANDS["train"] = commands.COMMANDS["train"]._replace(handler=train)
main.main()
"""


def run_with_broken_streams(fault, args, directory):
    """Returns the exit status of `python args`, whose standard output and error have `fault`."""
    reader, writer = os.openpty() if fault == "hung_up_terminal" else os.pipe()
    redirections = {"closed": ">&- 2>&-", "full_disk": ">/dev/null 2>/dev/full"}.get(fault, "")
    with subprocess.Popen(
        ["sh", "-c", f'exec "$@" {redirections}', "sh", sys.executable, *args],
        stdin=subprocess.PIPE,
        stdout=writer,
        stderr=writer,
        cwd=directory,
        env=os.environ | {"PYTHONPATH": str(ROOT)},
    ) as process:
        os.close(writer)
        if fault == "hung_up_terminal":
            os.read(reader, 1)  # Wait for the first output.
        os.close(reader)
        process.communicate(timeout=300)
    return process.returncode


@pytest.mark.parametrize("fault", ["closed", "broken_pipe", "hung_up_terminal", "full_disk"])
def test_command_finishes_with_broken_streams(tmp_path, fault):
    if fault == "full_disk" and sys.platform != "linux":
        pytest.skip("Needs /dev/full.")
    assert run_with_broken_streams(fault, ["-c", FAKE_TRAINING], tmp_path) == 0
    assert (tmp_path / "checkpoint").read_text() == "saved"


@pytest.mark.thorough
@pytest.mark.parametrize("fault", ["closed", "broken_pipe", "hung_up_terminal"])
def test_training_finishes_with_broken_streams(tmp_path, fault):
    assert (
        run_with_broken_streams(fault, ["-m", "tfdqn.main", *format_flags(CARTPOLE)], tmp_path) == 0
    )
    assert list(tmp_path.glob("checkpoints/CartPole-v1/latest/*-step-600"))
