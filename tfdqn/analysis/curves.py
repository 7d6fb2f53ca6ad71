"""Downsampling, smoothing and aggregation of learning curves."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

_MAX_POINTS = 300


class Curve(NamedTuple):
    """A curve with an optional symmetric band. All arrays are shaped (points,)."""

    x: np.ndarray
    y: np.ndarray
    half_width: np.ndarray | None = None  # Of the band, in the units of y.


def downsample_curve(curve: Curve) -> Curve:
    """Drops points whose y is not finite, and averages the rest into at most 300 bins."""
    is_finite = np.isfinite(curve.y)
    point_count = int(is_finite.sum())
    bin_starts = np.arange(0, point_count, max(1, -(-point_count // _MAX_POINTS)))
    bin_sizes = np.diff(bin_starts, append=point_count)

    def average_bins(values: np.ndarray) -> np.ndarray:
        values = values[is_finite]
        return np.add.reduceat(values, bin_starts) / bin_sizes if point_count else values

    half_width = None if curve.half_width is None else average_bins(np.nan_to_num(curve.half_width))
    return Curve(average_bins(curve.x), average_bins(curve.y), half_width)


def compute_moving_average(values: np.ndarray, window: int = 100) -> np.ndarray:
    """Returns the trailing mean over at most `window` values, with the shape of `values`."""
    sums = np.concatenate([[0], values.cumsum()])
    ends = np.arange(1, len(values) + 1)
    starts = np.maximum(ends - window, 0)
    means: np.ndarray = (sums[ends] - sums[starts]) / (ends - starts)
    return means


def aggregate_curves(curves: Sequence[Curve]) -> Curve:
    """Returns the mean of `curves` with its 95% t-interval, over the x range that all cover.

    Runs stop when they succeed, so a mean over only the longest runs would be biased.
    """
    nonempty = [curve for curve in map(downsample_curve, curves) if len(curve.x)]
    if len(nonempty) < 2:
        return nonempty[0] if nonempty else downsample_curve(curves[0])
    x_min, x_max = max(curve.x[0] for curve in nonempty), min(curve.x[-1] for curve in nonempty)
    x = np.unique(np.concatenate([curve.x for curve in nonempty]))
    x = x[(x_min <= x) & (x <= x_max)]
    ys = np.array([np.interp(x, curve.x, curve.y) for curve in nonempty])
    stderr = ys.std(axis=0, ddof=1) / np.sqrt(len(ys))
    return downsample_curve(Curve(x, ys.mean(axis=0), special.stdtrit(len(ys) - 1, 0.975) * stderr))
