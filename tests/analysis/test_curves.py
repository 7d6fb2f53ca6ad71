import numpy as np
from numpy.testing import assert_allclose

from tfdqn.analysis.curves import Curve, aggregate_curves, compute_moving_average, downsample_curve


def test_moving_average_uses_shorter_windows_at_the_start():
    assert_allclose(compute_moving_average(np.array([2.0, 4, 9, 1]), window=2), [2, 3, 6.5, 5])


def test_downsample_curve_averages_bins_and_drops_nan():
    x = np.arange(1200.0)
    curve = downsample_curve(Curve(x, np.where(x < 300, np.nan, 2 * x)))
    assert_allclose(curve.x, np.arange(301, 1200, 3))
    assert_allclose(curve.y, 2 * curve.x)


def test_aggregate_curves_returns_t_interval_over_common_range():
    short = Curve(np.array([0.0, 10]), np.array([0.0, 10]))
    x, y, half_width = aggregate_curves([short, Curve(np.array([0.0, 20]), np.array([2.0, 26]))])
    assert_allclose([x, y, half_width], [[0, 10], [1, 12], [12.706, 25.412]], rtol=1e-4)
