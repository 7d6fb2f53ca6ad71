"""The statistics by which observations are normalized. Imports no TensorFlow."""

from typing import NamedTuple

import numpy as np

from tfdqn.common.transitions import State

# A game's moving objects are a few pixels far from the mean. Dividing by several standard
# deviations of the whole screen brings them to a magnitude that suits the initial weights.
_IMAGE_DEVIATIONS = 4.0
_TAIL_FRACTION = 0.01  # Winsorized at each end, so that a rare sentinel does not set the scale.
_MIN_DEVIATION = 1e-30  # Its reciprocal must be finite in float32.
_MAX_RESERVOIR_FRAMES, _MIN_RESERVOIR_FRAMES = 2048, 128
_MAX_RESERVOIR_VALUES = 2**20


class FeatureMoments(NamedTuple):
    """The location, scale and range of each feature of a frame."""

    offset: np.ndarray
    deviation: np.ndarray  # Above 0. For an image, one value per channel.
    minimum: np.ndarray
    maximum: np.ndarray

    @classmethod
    def from_samples(cls, frames: np.ndarray) -> FeatureMoments:
        """Returns the moments of vectors shaped (N, features)."""
        return _compute_vector_moments(frames, frames.min(0), frames.max(0), _is_binary(frames))


def compute_image_moments(frames: np.ndarray, is_bytes: bool) -> FeatureMoments:
    """Returns the mean image and the deviation from it, for float32 frames (N, C, H, W)."""
    # Bytes share one unit. Real-valued channels may not, such as color and depth.
    axes = None if is_bytes else (0, 2, 3)
    mean = frames.mean(axis=0, dtype=np.float32 if is_bytes else np.float64).astype(np.float32)
    # The floor keeps later changes bounded if the screen was static during the warm-up.
    deviation = np.maximum(
        _IMAGE_DEVIATIONS * (frames - mean).std(axes), 0.02 * np.ptp(frames, axes)
    )
    deviation = np.where(deviation > 0, deviation, np.float32(64 if is_bytes else 1))
    return FeatureMoments(mean, np.full(len(mean), deviation), frames.min(0), frames.max(0))


class RunningFeatureStatistics:
    """Tracks the moments of vector features through training, following distributions that drift.

    Location and scale come from a reservoir sample that decays over `horizon_steps`. The range
    covers every frame seen.
    """

    def __init__(self, feature_count: int, horizon_steps: int, rng: np.random.Generator) -> None:
        size = _MAX_RESERVOIR_VALUES // feature_count
        size = min(max(size, _MIN_RESERVOIR_FRAMES), _MAX_RESERVOIR_FRAMES)
        self._reservoir = np.zeros((size, feature_count))
        self._minimum = np.full(feature_count, np.inf)
        self._maximum = np.full(feature_count, -np.inf)
        self._is_binary = np.ones(feature_count, bool)
        self._horizon_steps, self._rng = max(horizon_steps, size), rng
        self._frame_count = 0
        self._pending: list[np.ndarray] = []  # Processed in bulk, to keep `add` cheap.

    def add(self, frames: np.ndarray) -> None:
        """Takes frames shaped (N, features), and keeps a reference to them."""
        if len(frames):
            self._pending.append(frames)

    def compute_moments(self) -> FeatureMoments:
        """Returns the moments of the frames added so far."""
        if self._pending:
            self._merge_frames(np.concatenate(self._pending))
            self._pending = []
        samples = self._reservoir[: self._frame_count]
        return _compute_vector_moments(samples, self._minimum, self._maximum, self._is_binary)

    def state(self) -> State:
        return {
            "reservoir": self._reservoir,
            "minimum": self._minimum,
            "maximum": self._maximum,
            "is_binary": self._is_binary,
            "frame_count": self._frame_count,
            "pending": [np.concatenate(self._pending)] if self._pending else [],
            "rng": self._rng.bit_generator.state,
        }

    def restore(self, state: State) -> None:
        self._reservoir, self._is_binary = state["reservoir"], state["is_binary"]
        self._minimum, self._maximum = state["minimum"], state["maximum"]
        self._frame_count, self._pending = state["frame_count"], state["pending"]
        self._rng.bit_generator.state = state["rng"]

    def _merge_frames(self, frames: np.ndarray) -> None:
        self._minimum = np.minimum(self._minimum, frames.min(axis=0))
        self._maximum = np.maximum(self._maximum, frames.max(axis=0))
        self._is_binary &= _is_binary(frames)
        size, counts = len(self._reservoir), self._frame_count + np.arange(len(frames))
        replaced = self._rng.integers(np.minimum(counts + 1, self._horizon_steps))
        indices = np.where(counts < size, counts, replaced)
        self._reservoir[indices[indices < size]] = frames[indices < size]
        self._frame_count += len(frames)


def _is_binary(frames: np.ndarray) -> np.ndarray:
    return np.asarray(((frames == 0) | (frames == 1)).all(axis=0))


def _compute_vector_moments(
    samples: np.ndarray, minimum: np.ndarray, maximum: np.ndarray, is_binary: np.ndarray
) -> FeatureMoments:
    """Leaves flags and one-hot codes unscaled, since standardizing would inflate a rare one."""
    offset, deviation = np.zeros(len(minimum)), np.ones(len(minimum))
    columns = np.sort(samples[:, ~is_binary].T.astype(np.float64, order="C"))
    tail_count = int(_TAIL_FRACTION * len(samples))
    lower, upper = columns[:, tail_count], columns[:, -1 - tail_count]
    # Subtracting a sample first makes a constant's deviation exactly 0.
    shifted = columns.clip(lower[:, None], upper[:, None]) - lower[:, None]
    extent = (maximum.astype(np.float64) - minimum)[~is_binary]
    spread = np.where(upper > lower, shifted.std(axis=1), extent)
    offset[~is_binary] = lower + shifted.mean(axis=1)
    deviation[~is_binary] = np.where(spread > _MIN_DEVIATION, spread, 1)
    return FeatureMoments(offset, deviation, minimum, maximum)
