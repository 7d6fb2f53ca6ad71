"""Selects actions from Q-values. Training, evaluation, `Policy` and export all use this."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from keras import ops

from tfdqn.common.specs import ACTION_MASK, RECURRENT_STATE
from tfdqn.common.transitions import Arrays
from tfdqn.networks.q_network import QNetwork
from tfdqn.networks.shards import concatenate_shards
from tfdqn.runtime.compiled_function import CompiledFunction, Tensors

_ILLEGAL_LOGIT = -2.0  # Without a mask, actions with a legality logit below this are excluded.
_MAX_XLA_IMAGE_BATCH = 5


def select_actions(
    network: QNetwork, inputs: Mapping[str, Any], states: Mapping[str, Any], training: bool = False
) -> dict[str, Any]:
    """Applies the network and selects greedy actions, in Keras operations so that it exports.

    Args:
        network: The Q-network.
        inputs: Its normalized inputs.
        states: Holds `RECURRENT_STATE` and `ACTION_MASK` (B, A) where they apply. In a
            row with no legal action, the mask that the network predicts is used.
        training: Whether to sample weight noise.

    Returns:
        "q_values" (B, A), with -inf for illegal actions; "action", the output indices (B,) or
        (B, branches); and the `RECURRENT_STATE` that follows that action.
    """
    spec, state = network.spec, {}
    if network.config.recurrent_units:
        state[RECURRENT_STATE] = states[RECURRENT_STATE]
    outputs = network({**inputs, **state}, training)
    q = network.distribution.compute_q(outputs["outputs"])
    q_branches, actions, start = [], [], 0
    for size in spec.branch_sizes or (spec.num_actions,):
        columns = np.s_[:, start : start + size]
        branch = q[columns] if spec.branch_sizes else q
        if ACTION_MASK in states:
            mask = states[ACTION_MASK][columns]
            if "legal_logits" in outputs:
                mask = _complete_mask(mask, outputs["legal_logits"][columns])
            branch = ops.where(mask, branch, -np.inf)
        # On floats, Keras's argmax tests sign bits, which neither ONNX nor LiteRT can express.
        is_best = ops.cast(ops.equal(branch, ops.max(branch, axis=1, keepdims=True)), "int32")
        actions.append(ops.argmax(is_best, axis=1) + start)
        q_branches.append(branch)
        start += size
    if state:
        indices = np.arange(spec.num_actions, dtype=np.int32)
        flags = [ops.cast(ops.equal(ops.expand_dims(x, 1), indices), "float32") for x in actions]
        next_state = [outputs[RECURRENT_STATE], sum(flags[1:], flags[0])]
        state[RECURRENT_STATE] = ops.concatenate(next_state, axis=1)
    return {
        "q_values": ops.concatenate(q_branches, axis=1) if spec.branch_sizes else q_branches[0],
        "action": ops.stack(actions, axis=1) if spec.branch_sizes else actions[0],
        **state,
    }


class ActionSelector:
    """`select_actions` on batches of NumPy states. Without noise it changes no variable.

    Args:
        network: The Q-network.
        is_noisy: Whether to sample weight noise.
        omitted: Outputs that the caller does not need.
    """

    def __init__(self, network: QNetwork, is_noisy: bool = False, omitted: Collection[str] = ()):
        def select(states: Tensors) -> Tensors:
            outputs = select_actions(network, network.normalizer(states), states, is_noisy)
            return {name: value for name, value in outputs.items() if name not in omitted}

        def select_in_shards(states: Tensors) -> Tensors:
            shards = [states] if is_noisy else network.split_states(states)
            return concatenate_shards([select(shard) for shard in shards])

        self.make_initial_state = network.make_initial_state
        self._first_entry, self._images = next(iter(network.spec.entries)), network.spec.images
        self._with_xla = CompiledFunction(select, use_xla=True)
        self._with_onednn = CompiledFunction(select_in_shards, use_xla=False)

    def __call__(self, states: Arrays) -> Arrays:
        # oneDNN's convolutions are faster than XLA's, but their setup dominates on a few images.
        is_large = self._images and len(states[self._first_entry]) > _MAX_XLA_IMAGE_BATCH
        return (self._with_onednn if is_large else self._with_xla)(states)


def _complete_mask(mask: Any, legal_logits: Any) -> Any:
    """Replaces each all-false row of `mask` with the predicted mask, which is never all false."""
    threshold = ops.minimum(ops.max(legal_logits, axis=1, keepdims=True), _ILLEGAL_LOGIT)
    is_missing = ops.max(ops.cast(mask, "float32"), axis=1, keepdims=True) < 0.5
    return ops.logical_or(mask, ops.logical_and(is_missing, legal_logits >= threshold))
