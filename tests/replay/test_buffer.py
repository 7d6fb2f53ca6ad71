"""`FrameReplay` against the naive reference."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_equal

from tests.replay.reference import (
    ENDINGS,
    SINGLE_ENTRY_SPEC,
    SPECS,
    ReferenceReplay,
    is_same_state,
    make_config_strategy,
)
from tfdqn import Config
from tfdqn.checkpointing.blob_store import BlobStore
from tfdqn.common.transitions import Step, to_arrays
from tfdqn.config import resolution
from tfdqn.config.sections import ReplayConfig
from tfdqn.replay.buffer import FrameReplay


def assert_matches_reference(batch, reference):
    s_tm1, s_t = to_arrays(batch.s_tm1), to_arrays(batch.s_t)
    assert s_tm1.keys() == s_t.keys() == reference.spec.entries.keys()
    for index in np.ndindex(batch.keys.shape):
        env_index, start = reference.locations[batch.a_tm1[index].flat[0]]
        records = reference.records[env_index]
        total, discount, length = reference.compute_return(env_index, start)
        assert np.array_equal(batch.a_tm1[index], records[start].action)
        assert is_same_state(s_tm1, index, records[start].state)
        assert abs(batch.r_t[index] - total) < 1e-5
        assert abs(batch.discount_t[index] - discount) < 1e-6
        assert discount == 0 or is_same_state(s_t, index, records[start + length].state)


@pytest.mark.usefixtures("small_growth_increment")
class TestSmallReplay:
    @given(make_config_strategy(), SPECS, st.integers(0, 1000), st.sampled_from([0.05, 0.3, 0.9]))
    def test_samples_match_reference(self, config, spec, seed, ending_probability):
        reference = ReferenceReplay(FrameReplay, config, spec, seed)
        for step_count in range(60):
            reference.add_random_step(ending_probability)
            if step_count >= config.n_step:
                batch = reference.replay.sample(1, 0)
                reference.replay.update_priorities(batch.keys[0], reference.rng.normal(size=8))
                assert_matches_reference(batch, reference)

    @given(make_config_strategy(), st.integers(6, 60))
    def test_valid_slots_are_the_newest_complete_windows(self, config, step_count):
        reference = ReferenceReplay(FrameReplay, config, SINGLE_ENTRY_SPEC)
        for _ in range(step_count):
            reference.add_random_step(endings=ENDINGS[:3])
        actions = set(reference.replay.sample(400, 0).a_tm1.ravel())
        end = (step_count - config.n_step + 1) * config.num_envs
        assert actions == set(range(end - len(actions), end))
        capacity = resolution.compute_replay_capacity(config, step_count * config.num_envs)
        minimum, maximum = (
            min(end, -(-size // config.num_envs) * config.num_envs)
            for size in (config.replay_size, capacity)
        )
        assert minimum <= len(actions) <= maximum

    @given(make_config_strategy(), SPECS, st.integers(0, 30))
    def test_restored_replay_continues_identically(self, tmp_path_factory, config, spec, step):
        original, restored = (ReferenceReplay(FrameReplay, config, spec) for _ in range(2))
        for step_count in range(40):
            if step_count == step:
                store = BlobStore(tmp_path_factory.mktemp("blobs"))
                packed_state = store.pack(restored.replay.state())[0]
                restored.replay = FrameReplay(config, spec)
                restored.replay.restore(store.unpack(packed_state))
            for reference in (original, restored):
                reference.add_random_step()
                if step_count % 8 == 7:
                    keys = reference.replay.sample(1, 0).keys[0]
                    reference.replay.update_priorities(keys, reference.rng.normal(size=8))
        assert_equal(restored.replay.sample(8, 0), original.replay.sample(8, 0))


@pytest.mark.parametrize("priority_exponent", [0.0, 0.6])
def test_retained_step_count_grows_with_steps(priority_exponent):
    env_count = 1000
    config = ReplayConfig(
        num_envs=env_count,
        replay_size=4000,
        replay_growth=0.1,
        history_length=1,
        n_step=1,
        batch_size=1000,
        compress_replay=False,
        priority_exponent=priority_exponent,
    )
    replay, frames = FrameReplay(config, SINGLE_ENTRY_SPEC), np.zeros((env_count, 1, 1, 2))
    replay.begin(np.arange(env_count), frames)
    retained = {}
    for row in range(1, 291):
        zeros = np.zeros(env_count)
        replay.add(Step(zeros + row, zeros, zeros > 0, frames, {}, {}))
        if row % 100 == 90:
            retained[row * env_count] = len(np.unique(replay.sample(1, 0).a_tm1)) * env_count
    assert retained == {90_000: 4000, 190_000: 10_000, 290_000: 20_000}


@pytest.mark.parametrize("train_steps", [500_000, 5_000_000])
def test_default_capacity_is_independent_of_train_steps(train_steps):
    config = resolution.resolve_config(Config(train_steps=train_steps), is_atari=True)
    capacities = [resolution.compute_replay_capacity(config, s) for s in (0, 10**6, 10**9)]
    assert capacities == [40_000, 250_000, 1_000_000]
