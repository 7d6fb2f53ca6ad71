"""Keeps the observation normalizer's statistics up to date during training."""

import math
from collections.abc import Callable, Iterable

import numpy as np

from tfdqn.common.schedules import count_intervals_crossed, make_rng
from tfdqn.common.transitions import Arrays, Batch, SequenceBatch, State, to_arrays
from tfdqn.config.sections import ReplayConfig
from tfdqn.networks.feature_statistics import FeatureMoments, RunningFeatureStatistics
from tfdqn.networks.normalization import ObservationNormalizer

_WARMUP_SAMPLE_COUNT = 2048
_REFRESH_STEPS = 500


class NormalizerCalibrator:
    """Calibrates images once, after the warm-up, and running vector features periodically."""

    def __init__(self, config: ReplayConfig, normalizer: ObservationNormalizer) -> None:
        self._config, self._entries = config, normalizer.entries
        self._statistics = {
            name: RunningFeatureStatistics(
                entry.spec.shape[0], config.replay_size, make_rng(config.seed, "normalization")
            )
            for name, entry in normalizer.entries.items()
            if entry.is_running
        }
        self._frozen = {
            name: np.zeros(self._entries[name].spec.shape, bool) for name in self._statistics
        }

    def freeze_loaded_scales(self) -> None:
        """Keeps the offset and scale that loaded weights rely on, for features that varied."""
        for name in self._statistics:
            entry = self._entries[name]
            moments = entry.get_moments()
            self._frozen[name] = (moments.minimum < moments.maximum) & entry.is_calibrated

    def observe(self, frames: Arrays) -> None:
        """Takes the newest frame of each environment."""
        for name, statistics in self._statistics.items():
            statistics.add(frames[name])

    def observe_dataset(self, blocks: Iterable[Arrays]) -> None:
        """Sets the running statistics from a dataset's frames, one block at a time."""
        for frames in blocks if self._statistics else ():
            self.observe(frames)
            self.refresh()

    def calibrate(self, sample_batches: Callable[[int], Batch | SequenceBatch]) -> None:
        """Sets every statistic. Call it once, before the first update."""
        self.refresh()
        pending = {name: entry for name, entry in self._entries.items() if not entry.is_calibrated}
        if not pending:
            return
        config = self._config
        states_per_batch = config.batch_size * (
            config.window_steps if config.recurrent_units else 1
        )
        batches = sample_batches(math.ceil(_WARMUP_SAMPLE_COUNT / states_per_batch))
        states = batches.states if isinstance(batches, SequenceBatch) else to_arrays(batches.s_tm1)
        for name, entry in pending.items():
            entry.calibrate(states[name].reshape(-1, *entry.state_shape))

    def is_refresh_due(self, previous_step: int, step: int) -> bool:
        return count_intervals_crossed(_REFRESH_STEPS, previous_step, step) > 0

    def refresh(self) -> None:
        """Updates the running statistics. No update may be in progress."""
        for name, statistics in self._statistics.items():
            moments, entry = statistics.compute_moments(), self._entries[name]
            if (frozen := self._frozen[name]).any():
                loaded = entry.get_moments()
                widened = loaded._replace(
                    minimum=np.minimum(loaded.minimum, moments.minimum),
                    maximum=np.maximum(loaded.maximum, moments.maximum),
                )
                moments = FeatureMoments(*np.where(frozen, widened, moments))
            entry.assign(moments)

    def state(self) -> State:
        return {
            name: statistics.state() | {"frozen": self._frozen[name]}
            for name, statistics in self._statistics.items()
        }

    def restore(self, state: State) -> None:
        for name, statistics in self._statistics.items():
            statistics.restore(state[name])
            self._frozen[name] = state[name]["frozen"]
