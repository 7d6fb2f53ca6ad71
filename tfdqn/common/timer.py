"""The wall time of a run, in total and by activity."""

import collections
import time

from tfdqn.common.transitions import State


class RunTimer:
    """A lap timer. `start_time` is the `time.monotonic()` at which the command started."""

    def __init__(self, start_time: float) -> None:
        self.profile: dict[str, float] = collections.defaultdict(float)
        self._start_time = self._lap_start_time = start_time
        self._restored_seconds = 0.0

    @property
    def command_seconds(self) -> float:
        """The seconds since this command started."""
        return time.monotonic() - self._start_time

    @property
    def seconds(self) -> float:
        """The seconds of the run, summed over resumes."""
        return self._restored_seconds + self.command_seconds

    def record_lap(self, activity: str) -> None:
        """Adds the time since the previous lap to `profile[activity]`."""
        now = time.monotonic()
        self.profile[activity] += now - self._lap_start_time
        self._lap_start_time = now

    def state(self) -> State:
        return {"seconds": self.seconds}

    def restore(self, state: State) -> None:
        self._restored_seconds = state["seconds"]
