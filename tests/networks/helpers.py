"""Specs, settings and networks for unit tests."""

import dataclasses

from tfdqn.common.specs import ACTION_MASK, OBSERVATION, ArraySpec, EnvSpec
from tfdqn.config.sections import NetworkConfig
from tfdqn.networks.normalization import ObservationNormalizer
from tfdqn.networks.q_network import QNetwork


def make_spec(shape, dtype, kind, action_count=3, branch_sizes=(), is_masked=False):
    """Returns the spec of an environment with a single-array observation."""
    actions = tuple(range(sum(branch_sizes) or action_count))
    entries = {OBSERVATION: ArraySpec(shape, dtype, kind)}
    spec = EnvSpec(entries, {"kind": kind}, tuple(map(str, actions)), actions, None, branch_sizes)
    if not is_masked:
        return spec
    entries[ACTION_MASK] = ArraySpec((len(actions),), "bool", "auxiliary")
    return dataclasses.replace(spec, mask_source="info")


IMAGE_SPEC = make_spec((1, 84, 84), "uint8", "image")
VECTOR_SPEC = make_spec((5,), "float32", "vector")


def make_network(spec, **settings):
    """Returns a small float32 `QNetwork` without frame stacking."""
    defaults = {"history_length": 1, "hidden_units": (8,), "precision": "float32"}
    config = NetworkConfig(**defaults | settings)
    return QNetwork(config, spec, ObservationNormalizer(config, spec))
