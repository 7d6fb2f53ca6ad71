"""Runs the learner's updates one set of batches at a time, optionally on a second thread."""

import concurrent.futures
import threading

from tfdqn.agent.learner import Learner, PreparedBatch
from tfdqn.common.transitions import Arrays, State


class UpdateRunner:
    """Holds sampled batches until their metrics are collected. Each is learned exactly once.

    Attributes:
        pending: The batches, or None. Assign it only while it is None.
    """

    def __init__(self, learner: Learner) -> None:
        self.pending: PreparedBatch | None = None
        self._learner = learner
        self._future: concurrent.futures.Future[Arrays] | None = None
        self._metrics: Arrays | None = None  # Of `pending`, once its updates have run.

    @property
    def is_thread_done(self) -> bool:
        """Whether updates were started on a thread, and it has completed them."""
        return self._future is not None and self._future.done()

    def start(self, executor: concurrent.futures.Executor) -> None:
        """Starts the pending updates in `executor`, unless they have already started."""
        if not (batches := self.pending) or self._future or self._metrics:
            return
        has_started = threading.Event()

        def learn() -> Arrays:
            has_started.set()
            return self._learner.learn(batches)

        self._future = executor.submit(learn)
        has_started.wait()  # Hands over the GIL, which the environments would not yield.

    def complete(self) -> None:
        """Waits for the pending updates, or runs them now if they have not started."""
        if self._future:
            self._metrics, self._future = self._future.result(), None
        elif self.pending and not self._metrics:
            self._metrics = self._learner.learn(self.pending)

    def collect(self) -> tuple[PreparedBatch, Arrays] | None:
        """Completes and removes the pending batches, and returns them with their metrics."""
        self.complete()
        result = (self.pending, self._metrics) if self.pending and self._metrics else None
        self.pending = self._metrics = None
        return result

    def state(self) -> State:
        if self._future:  # The variables that are saved next must not be in mid-update.
            self.complete()
        return {"pending": self.pending and self.pending._asdict(), "learned": self._metrics}

    def restore(self, state: State) -> None:
        self.pending = state["pending"] and PreparedBatch(**state["pending"])
        self._metrics = state["learned"]
