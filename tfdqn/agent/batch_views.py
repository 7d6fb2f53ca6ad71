"""Presents transitions and sequences to the learner in one form: B flat transitions."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tfdqn.agent.compiled_loss import TIMES, select_prefix
from tfdqn.common.specs import ACTION_MASK, IS_FIRST, RECURRENT_STATE
from tfdqn.common.transitions import Arrays, Batch, SequenceBatch, to_arrays
from tfdqn.networks.q_network import RECURRENT_CONTROLS, QNetwork
from tfdqn.networks.shards import concatenate_shards
from tfdqn.runtime.compiled_function import Tensors

_TRANSITION_FIELDS = ("a_tm1", "r_t", "discount_t", "weights")
# Normalizes and augments the states of a time, "tm1" or "t", and returns them in shards.
type Preprocessor = Callable[[Tensors, str], list[Tensors]]


def flatten_batch(batch: Batch | SequenceBatch) -> Arrays:
    """Returns the batch's arrays under flat names, such as "s_tm1/observation"."""
    arrays = {name: getattr(batch, name) for name in _TRANSITION_FIELDS}
    groups: dict[str, Any]
    if isinstance(batch, SequenceBatch):
        groups = {"states": batch.states, "index": {"tm1": batch.index_tm1, "t": batch.index_t}}
    else:
        groups = {"s_tm1": to_arrays(batch.s_tm1), "s_t": to_arrays(batch.s_t)}
    return arrays | {f"{k}/{name}": x for k, group in groups.items() for name, x in group.items()}


class TransitionView:
    """One update's transitions.

    Attributes:
        tensors: The fields of `LossBatch`, under the flat names of `CompiledLoss`.
    """

    def __init__(self, batch: Tensors, preprocess: Preprocessor) -> None:
        states = {time: select_prefix(batch, f"s_{time}/") for time in ("tm1", "t")}
        self._shards = {time: preprocess(states[time], time) for time in states}
        self.tensors = {name: batch[name] for name in _TRANSITION_FIELDS}
        for time in TIMES:
            inputs = concatenate_shards(self._shards[time])
            self.tensors |= {f"inputs/{time}/{k}": x for k, x in inputs.items()}
            if ACTION_MASK in states[time]:
                self.tensors[f"mask_{time}"] = states[time][ACTION_MASK]

    def predict(self, network: QNetwork, time: str, training: bool) -> Tensors:
        """Returns the network's outputs (B, ...) for the states of `time`."""
        return network.apply_to_shards(self._shards[time], {}, training)


class SequenceView:
    """One update's sequences, with the interface of `TransitionView`. Each network unrolls once."""

    def __init__(self, batch: Tensors, preprocess: Preprocessor, burn_in_steps: int) -> None:
        states = select_prefix(batch, "states/")
        is_first = states.pop(IS_FIRST)
        sequence_count, step_count = is_first.shape
        offsets = step_count * np.arange(sequence_count, dtype=np.int32)[:, None]
        self._indices = {
            time: merge_leading_axes(batch[f"index/{time}"] + offsets) for time in TIMES
        }
        states = {name: merge_leading_axes(x) for name, x in states.items()}
        self._shards = preprocess(states, "tm1")
        inputs = concatenate_shards(self._shards)
        has_gradient = np.broadcast_to(np.arange(step_count) > burn_in_steps, is_first.shape)
        controls = tf.cast(tf.stack([~is_first, has_gradient], axis=2), tf.float32)
        self._memory = {RECURRENT_STATE: states[RECURRENT_STATE], RECURRENT_CONTROLS: controls}
        self._unrolled: dict[QNetwork, Tensors] = {}

        self.tensors = {name: merge_leading_axes(batch[name]) for name in _TRANSITION_FIELDS}
        for time, indices in self._indices.items():
            self.tensors |= {f"inputs/{time}/{k}": tf.gather(x, indices) for k, x in inputs.items()}
            if ACTION_MASK in states:
                self.tensors[f"mask_{time}"] = tf.gather(states[ACTION_MASK], indices)

    def predict(self, network: QNetwork, time: str, training: bool) -> Tensors:
        if network not in self._unrolled:
            self._unrolled[network] = network.apply_to_shards(self._shards, self._memory, training)
        return {
            name: tf.gather(x, self._indices[time]) for name, x in self._unrolled[network].items()
        }


def merge_leading_axes(x: tf.Tensor) -> tf.Tensor:
    """Reshapes (M, N, ...) to (M * N, ...)."""
    return tf.reshape(x, (-1, *x.shape[2:]))
