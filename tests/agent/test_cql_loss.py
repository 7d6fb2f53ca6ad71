"""The conservative Q-learning term, against its definition in NumPy."""

from types import SimpleNamespace

import numpy as np
import pytest
import tensorflow as tf
from scipy.special import logsumexp

from tfdqn.agent.cql_loss import CQLLoss
from tfdqn.agent.loss_interface import LossBatch
from tfdqn.config.sections import DatasetConfig

Q = np.random.default_rng(0).normal(size=(4, 5)).astype(np.float32)
WEIGHTS = np.float32([1, 0.5, 0.25, 2])
ACTIONS = np.array([0, 1, 1, 0])
GAPS = logsumexp(Q, axis=1) - Q[range(4), ACTIONS]


def compute_term(actions=ACTIONS, mask=None, branch_sizes=(), accumulator="mean", **settings):
    """Returns what `CQLLoss` adds to a loss of 10, divided by its `cql_weight`."""
    settings = {"dataset": "steps.npz", "offline": True, "batch_size": 4} | settings
    config = DatasetConfig(cql_weight=3, **settings)
    loss = CQLLoss(lambda *_: (10.0, WEIGHTS, {"base": 1.0}), config, accumulator)
    zeros = tf.zeros(4)
    batch = LossBatch(tf.constant(actions), zeros, zeros, WEIGHTS, mask, None, {}, {}, branch_sizes)
    output = loss(SimpleNamespace(tm1=SimpleNamespace(q=tf.constant(Q))), None, batch)
    assert output.priorities is WEIGHTS and output.metrics.keys() == {"base", "cql_penalty"}
    return pytest.approx((float(output.loss) - 10) / 3, rel=1e-5)


def test_term_is_the_weighted_gap_between_logsumexp_and_the_recorded_action():
    assert compute_term() == np.mean(WEIGHTS * GAPS)
    assert compute_term(accumulator="sum") == np.sum(WEIGHTS * GAPS)


def test_term_excludes_illegal_actions():
    gaps = logsumexp(Q[:, :3], axis=1) - Q[range(4), ACTIONS]
    assert compute_term(mask=np.tile(np.arange(5) < 3, (4, 1))) == np.mean(WEIGHTS * gaps)


def test_term_is_averaged_over_branches():
    first = logsumexp(Q[:, :2], axis=1) - Q[range(4), ACTIONS]
    second = logsumexp(Q[:, 2:], axis=1) - Q[range(4), 3 + ACTIONS]
    term = compute_term(np.stack([ACTIONS, 3 + ACTIONS], axis=1), branch_sizes=(2, 3))
    assert term == np.mean(WEIGHTS * (first + second) / 2)


@pytest.mark.parametrize(("batch_size", "row_count"), [(4, 1), (2, 2)], ids=["steps", "sequences"])
def test_online_term_covers_only_demonstration_rows(batch_size, row_count):
    term = compute_term(offline=False, batch_size=batch_size)
    assert term == np.mean((WEIGHTS * GAPS)[:row_count])
