"""The collector of an offline run, which advances the step count without acting."""

import numpy as np

from tfdqn.common.transitions import Step, to_frames
from tfdqn.training.collector import Collector


class OfflineCollector(Collector):
    """A `Collector` whose steps have no frames and end no episode.

    Each call counts `num_envs` steps, so every interval in steps spans as many updates as it does
    online. Its one environment is reset but never stepped.
    """

    def reset(self) -> None:
        self.envs.reset()
        self._clear_frames()

    def step_async(self, step: int) -> None:
        pass

    def step_wait(self) -> Step:
        zeros = np.zeros(len(self.actor.q), np.int32)
        return Step(zeros, zeros, zeros.astype(bool), to_frames(self.frames), {}, {})

    def resume_episodes(self) -> list[int]:
        if not self.frames:
            self._clear_frames()
        return []

    def _clear_frames(self) -> None:
        entries = self._spec.entries
        self.frames = {name: np.empty((0, *x.shape), x.dtype) for name, x in entries.items()}
