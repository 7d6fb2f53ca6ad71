"""The entry point: `python -m tfdqn.main [COMMAND] [FLAGS]`, or `tfdqn`."""

import contextlib
import gc
import logging
import os
import sys
import time
from collections.abc import Iterator, Sequence

from tfdqn.cli import commands, streams
from tfdqn.cli.console import ConsoleHandler
from tfdqn.common.errors import TfdqnError, is_raised_by_user_code


def run(args: Sequence[str]) -> int:
    """Runs one command and returns its exit status. Exceptions from user code propagate."""
    try:
        with streams.redirect_to_stderr(), _log_to_console():
            output, exit_status = commands.dispatch(args, start_time=time.monotonic())
    except (TfdqnError, OSError) as error:
        if isinstance(error, OSError) and is_raised_by_user_code(error):
            raise
        _print_error(str(error))
        return 1
    except KeyboardInterrupt:
        _print_error("interrupted.")
        return commands.INTERRUPTED_EXIT_STATUS
    try:
        print(output, flush=True)
    except OSError as error:
        if error.errno not in streams.DISCONNECTED_ERRNOS:
            _print_error(f"Cannot write the result to standard output: {error.strerror}.")
            return 1
    return exit_status


def main() -> None:
    """Configures the process, runs the command in sys.argv, and exits."""
    streams.open_missing_streams()
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    sys.path.append("")  # --game=module:Id searches the working directory, as `python -m` does.
    # Importing TensorFlow creates a million long-lived objects, which makes collections slow.
    gc.set_threshold(100_000)
    exit_status = run(sys.argv[1:])
    streams.flush_or_discard(sys.stdout)
    streams.flush_or_discard(sys.stderr)
    sys.exit(exit_status)


@contextlib.contextmanager
def _log_to_console() -> Iterator[None]:
    logger, handler = logging.getLogger("tfdqn"), ConsoleHandler()
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    logger.propagate = False
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.propagate = True


def _print_error(message: str) -> None:
    with streams.redirect_to_stderr():
        print(f"tfdqn: {message}")


if __name__ == "__main__":
    main()
