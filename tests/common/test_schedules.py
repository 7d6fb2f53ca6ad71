"""Intervals and random generators."""

import pytest

from tfdqn.common.schedules import count_intervals_crossed, make_rng


@pytest.mark.parametrize("stride", [1, 16, 250])
def test_intervals_crossed_are_independent_of_stride(stride):
    counts = [count_intervals_crossed(100, step, step + stride) for step in range(0, 4000, stride)]
    assert sum(counts) == 40
    assert count_intervals_crossed(0, 0, stride) == 0


def test_seeds_purposes_and_indices_give_distinct_streams():
    draws = [
        make_rng(seed, purpose, index).integers(2**62)
        for seed in range(3)
        for purpose in "ab"
        for index in range(3)
    ]
    assert len(set(draws)) == len(draws)
