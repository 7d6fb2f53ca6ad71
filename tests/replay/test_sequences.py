"""`SequenceReplay` against the naive reference."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from tests.replay.reference import (
    SINGLE_ENTRY_SPEC,
    SPECS,
    ReferenceReplay,
    is_same_state,
    make_config_strategy,
)
from tfdqn.common.specs import RECURRENT_STATE
from tfdqn.config.sections import ReplayConfig
from tfdqn.replay.sequences import SequenceReplay

CONFIGS = make_config_strategy(
    recurrent_units=st.just(2),
    sequence_length=st.integers(1, 5),
    burn_in_steps=st.integers(0, 3),
    batch_size=st.just(3),
)


def assert_matches_reference(batch, reference):
    config, states = reference.config, batch.states
    initial_states = states[RECURRENT_STATE][..., 0, :]
    locations = {
        record.state[RECURRENT_STATE].tobytes(): (env_index, index)
        for env_index, records in enumerate(reference.records)
        for index, record in enumerate(records)
    }
    for sample in np.ndindex(batch.keys.shape):
        env_index, start = locations[initial_states[sample].tobytes()]
        records = reference.records[env_index][start:]
        for time in range(config.burn_in_steps + config.sequence_length + config.n_step):
            assert is_same_state(states, (*sample, time), records[time].state)
        for offset in range(config.sequence_length):
            index, time = (*sample, offset), config.burn_in_steps + offset
            assert batch.index_tm1[index] == time <= batch.index_t[index] <= config.window_steps
            assert (batch.weights[index] > 0) == (records[time].action is not None)
            if records[time].action is not None:
                total, discount, length = reference.compute_return(env_index, start + time)
                assert np.array_equal(batch.a_tm1[index], records[time].action)
                assert abs(batch.r_t[index] - total) < 1e-5
                assert abs(batch.discount_t[index] - discount) < 1e-6
                assert discount == 0 or batch.index_t[index] == time + length


@pytest.mark.usefixtures("small_growth_increment")
@given(CONFIGS, SPECS, st.integers(0, 1000), st.sampled_from([0.05, 0.3, 0.9]))
def test_sequences_match_reference(config, spec, seed, ending_probability):
    reference = ReferenceReplay(SequenceReplay, config, spec.add_recurrent_entries(2), seed)
    for step_count in range(50):
        reference.add_random_step(ending_probability)
        if step_count >= config.window_steps:
            batch = reference.replay.sample(1, 0)
            errors = reference.rng.random(batch.r_t.size)
            reference.replay.update_priorities(batch.keys.ravel(), errors)
            assert_matches_reference(batch, reference)


def test_priority_mixes_maximum_and_mean_error():
    config = ReplayConfig(
        num_envs=1, recurrent_units=2, sequence_length=2, burn_in_steps=0, priority_exponent=1.0
    )
    reference = ReferenceReplay(SequenceReplay, config, SINGLE_ENTRY_SPEC.add_recurrent_entries(2))
    for _ in range(10):
        reference.add_random_step(ending_probability=0)
    reference.replay.update_priorities(np.array([0, 1]), np.array([0.0, 10.0, 2.0, 2.0]))
    priorities = reference.replay.state()["sampler"]["priorities"]
    assert_allclose(priorities[:2], [0.9 * 10 + 0.1 * 5, 2], rtol=1e-5)
