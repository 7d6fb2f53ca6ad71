"""Sequence replay with stored recurrent state and burn-in (Kapturowski et al. 2019)."""

import numpy as np

from tfdqn.common.transitions import SequenceBatch
from tfdqn.replay.buffer import FrameReplay

_MAX_ERROR_WEIGHT = 0.9  # A sequence's priority mixes its largest and its mean error.


class SequenceReplay(FrameReplay):
    """Samples consecutive steps of one environment.

    A sequence may span episodes: `IS_FIRST` marks where the recurrent state resets.
    """

    def gather(self, keys: np.ndarray, weights: np.ndarray) -> SequenceBatch:
        config = self._config
        slots = self._advance(keys[..., None], np.arange(config.window_steps + 1))
        indices = config.burn_in_steps + np.arange(config.sequence_length)
        a_tm1, r_t, discount_t, distance = self._gather_returns(slots[..., indices])
        has_action = self._slots["action"][slots[..., indices]] >= 0
        return SequenceBatch(
            states=self._gather_states(slots),
            index_tm1=np.broadcast_to(indices, r_t.shape).astype(np.int32),
            a_tm1=np.maximum(a_tm1, 0),
            r_t=r_t,
            discount_t=discount_t,
            index_t=(indices + distance).astype(np.int32),
            weights=weights[..., None] * has_action,
            keys=keys,
        )

    def update_priorities(self, keys: np.ndarray, errors: np.ndarray) -> None:
        errors = errors.reshape(len(keys), -1)
        mixed = _MAX_ERROR_WEIGHT * errors.max(1) + (1 - _MAX_ERROR_WEIGHT) * errors.mean(1)
        super().update_priorities(keys, mixed)
