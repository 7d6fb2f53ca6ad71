"""Learners and random batches for unit tests."""

import keras
import numpy as np

from tfdqn import Batch, Parts
from tfdqn.config.schema import ResolvedConfig
from tfdqn.training.builder import build_learner

SGD_PARTS = Parts(optimizer=lambda config: keras.optimizers.SGD(config.lr))


def make_learner(spec, parts=SGD_PARTS, **settings):
    """Returns a float32 learner with the nature preset and a batch size of 8."""
    defaults = {"preset": "nature", "precision": "float32", "batch_size": 8}
    return build_learner(ResolvedConfig(**defaults | settings), spec, parts)


def make_random_batches(spec, update_count=1, batch_size=8):
    """Returns random transitions for a history length of 4 and 3 actions."""
    rng, shape = np.random.default_rng(0), (update_count, batch_size)
    scale = 255 if spec.is_image else 1
    s_tm1, s_t = (rng.random((2, *shape, *spec.state_shape(4))) * scale).astype(spec.dtype)
    r_t, weights = np.float32(rng.normal(0, 2, shape)), np.float32(rng.uniform(0.2, 1, shape))
    discount_t = np.float32(0.99 * (rng.random(shape) < 0.7))
    a_tm1 = rng.integers(3, size=shape, dtype=np.int32)
    return Batch(s_tm1, a_tm1, r_t, discount_t, s_t, weights, np.zeros(shape, int))


def run_updates(learner, batches):
    """Returns the metrics of one update per batch."""
    return learner.learn(learner.prepare(batches))
