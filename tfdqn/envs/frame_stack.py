"""The frame history that forms a state."""

import numpy as np

from tfdqn.common.specs import EnvSpec
from tfdqn.common.transitions import Arrays


class FrameStack:
    """The newest `length` frames of an episode, oldest first.

    Attributes:
        states: Each entry's stack, as a view that `reset` and `push` overwrite. An auxiliary entry
            holds its newest value only.
    """

    def __init__(self, spec: EnvSpec, length: int, fill: str) -> None:
        self._repeats_first_frame = fill == "first"
        self._buffers = {
            name: np.zeros((length if name in spec.inputs else 1, *entry.shape), entry.dtype)
            for name, entry in spec.entries.items()
        }
        self.states: Arrays = {
            name: self._buffers[name].reshape(entry.state_shape(length))
            for name, entry in spec.entries.items()
        }

    def reset(self, frame: Arrays) -> None:
        """Starts a new episode with `frame`."""
        for name, buffer in self._buffers.items():
            buffer[:-1] = frame[name] if self._repeats_first_frame else 0
            buffer[-1] = frame[name]

    def push(self, frame: Arrays) -> None:
        for name, buffer in self._buffers.items():
            if len(buffer) > 1:
                buffer[:-1] = buffer[1:]
            buffer[-1] = frame[name]
