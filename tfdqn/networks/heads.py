"""The head, which maps features to K outputs per action: dueling, branching and IQN."""

from typing import Any

import numpy as np
from keras import layers, ops

from tfdqn.common.specs import EnvSpec
from tfdqn.networks.layers import LayerFactory, QuantileFractions, make_even_fractions

_COSINE_COUNT = 64  # The size of IQN's embedding of a fraction.
_LEGALITY_UNITS = 64


def apply_head(
    factory: LayerFactory,
    spec: EnvSpec,
    features: Any,
    widths: tuple[int, ...],
    output_size: int,
    legal_logits: Any = None,
) -> dict[str, Any]:
    """Returns "outputs" (B, A, K), "shared_features" (B, F), and for IQN "fractions" (B, K).

    The shared features are the deepest layer that all of the outputs are computed from.

    Args:
        factory: Creates the layers.
        spec: Gives A and the branches.
        features: (B, F).
        widths: The widths of the hidden layers.
        output_size: K.
        legal_logits: (B, A), from `predict_legality`, if the environment has an action mask.
    """
    # Keras orders variables by a traversal of the sorted output keys, so the checkpoint layout
    # depends on "shared_features" sorting after "outputs".
    config, result = factory.config, {"shared_features": features}
    if config.values == "implicit":
        features, result["fractions"] = _embed_fractions(factory, features, output_size)
    hidden = factory.apply_mlp(features, widths, "hidden")
    if hidden.ndim == 2 and not (config.dueling and config.split_streams):
        result["shared_features"] = hidden
    outputs = _apply_output_layer(factory, hidden, spec.num_actions, output_size, "actions")
    if config.dueling:
        if config.split_streams:
            hidden = factory.apply_mlp(features, widths, "value_hidden")
        value = _apply_output_layer(factory, hidden, 1, output_size, "value")
        outputs = value + outputs - _compute_mean_advantage(spec, outputs, legal_logits)
    return {"outputs": outputs, **result}


def predict_legality(factory: LayerFactory, spec: EnvSpec, features: Any) -> Any:
    """Returns logits (B, A) of the action mask, for callers that have no mask to pass."""
    hidden = layers.Dense(_LEGALITY_UNITS, "relu", **factory.make_options("legality_hidden"))
    options = factory.make_options("legality", gain=0.01) | {"dtype": "float32"}
    return layers.Dense(spec.num_actions, **options)(hidden(features))


def _compute_mean_advantage(spec: EnvSpec, advantages: Any, legal_logits: Any) -> Any:
    """Averages advantages (B, A, K) over the legal actions of each branch.

    It weights by the predicted mask. With the real one, Q would change with a mask that is not a
    function of the state.
    """
    if legal_logits is None and not spec.branch_sizes:
        return ops.mean(advantages, axis=1, keepdims=True)
    weights = ops.ones_like(advantages)
    if legal_logits is not None:
        weights *= ops.expand_dims(ops.stop_gradient(ops.sigmoid(legal_logits)) + 1e-6, 2)
    means, start = [], 0
    for size in spec.branch_sizes or (spec.num_actions,):
        branch, branch_weights = (x[:, start : start + size] for x in (advantages, weights))
        total = ops.sum(branch * branch_weights, axis=1, keepdims=True)
        mean = total / ops.sum(branch_weights, axis=1, keepdims=True)
        means.append(mean + ops.zeros_like(branch))
        start += size
    return ops.concatenate(means, axis=1) if len(means) > 1 else means[0]


def _embed_fractions(factory: LayerFactory, features: Any, count: int) -> tuple[Any, Any]:
    """Returns features (B, K, F) and their K quantile fractions (Dabney et al. 2018)."""
    if factory.is_portable:
        fractions = make_even_fractions(features, count)
    else:
        fractions = QuantileFractions(count, autocast=False)(features)
    frequencies = np.pi * np.arange(1, _COSINE_COUNT + 1, dtype=np.float32)
    cosines = ops.cos(ops.expand_dims(fractions, 2) * frequencies)
    embed = layers.Dense(features.shape[-1], "relu", **factory.make_options("fraction_embedding"))
    features = ops.cast(ops.expand_dims(features, 1), factory.config.precision)
    return features * embed(cosines), fractions


def _apply_output_layer(
    factory: LayerFactory, hidden: Any, action_count: int, output_size: int, name: str
) -> Any:
    """Returns (B, action_count, K) in float32: bfloat16 is too coarse to rank actions."""
    options = factory.make_options(name, gain=0.01) | {"dtype": "float32"}
    if hidden.ndim == 3:  # IQN already has one row per fraction.
        return ops.transpose(factory.make_dense(action_count, options)(hidden), (0, 2, 1))
    outputs = factory.make_dense(action_count * output_size, options)(hidden)
    return layers.Reshape((action_count, output_size), dtype="float32")(outputs)
