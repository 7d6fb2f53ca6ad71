"""For `make train`: prints Pong's `--success_threshold` flag if it applies to the arguments."""

import contextlib
import re
import sys
from collections.abc import Sequence

from tfdqn.common.errors import TfdqnError
from tfdqn.config import flag_files
from tfdqn.config.schema import SETTINGS

_PONG_ID = re.compile(r"(ale/)?pong(noframeskip|deterministic)?(-v\d+)?", re.IGNORECASE)


def get_threshold_flag(args: Sequence[str]) -> str:
    """Returns the flag if `args` train and evaluate Pong without a threshold, and otherwise ''."""
    with contextlib.suppress(TfdqnError):  # The trainer reports invalid flags.
        values, _ = flag_files.parse_args(args, SETTINGS)
        if values.get("preset"):
            values = flag_files.read_preset(values["preset"].lower(), SETTINGS) | values
        is_pong = _PONG_ID.fullmatch(values.get("game", SETTINGS["game"].default))
        if is_pong and values.get("eval_steps") != 0 and "success_threshold" not in values:
            return "--success_threshold=19"
    return ""


if __name__ == "__main__":
    print(get_threshold_flag(sys.argv[1:]))
