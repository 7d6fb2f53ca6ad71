"""What a loss receives and returns. B is the batch size, A the outputs, K the values per output."""

import dataclasses
from collections.abc import Mapping
from typing import NamedTuple, Protocol

import tensorflow as tf

from tfdqn.networks.distributions import ValueDistribution


@dataclasses.dataclass(frozen=True)
class Prediction:
    """One network's output for one batch of states, in float32."""

    outputs: tf.Tensor  # (B, A, K): Q for K = 1, otherwise logits or quantiles.
    features: tf.Tensor  # (B, F): the deepest layer that all outputs are computed from.
    fractions: tf.Tensor | None  # (B, K): IQN's quantile fractions.
    distribution: ValueDistribution

    @property
    def q(self) -> tf.Tensor:
        """The expected returns (B, A), without any mask."""
        return self.distribution.compute_q(self.outputs)


class Predictions(NamedTuple):
    """One network's outputs before and after each transition.

    Only the forward passes that a loss reads are run. Gradients flow only through `online.tm1`.
    """

    tm1: Prediction
    t: Prediction


class LossBatch(NamedTuple):
    """Transitions to learn from; see `Batch`. Sequences are flattened into B."""

    a_tm1: tf.Tensor  # Output indices: (B,), or (B, branches).
    r_t: tf.Tensor  # (B,)
    discount_t: tf.Tensor  # (B,)
    weights: tf.Tensor  # (B,): multiply each transition's loss by these.
    mask_tm1: tf.Tensor | None  # (B, A): true for legal actions. None without masks.
    mask_t: tf.Tensor | None
    inputs_tm1: dict[str, tf.Tensor]  # The normalized states, by entry name.
    inputs_t: dict[str, tf.Tensor]
    branch_sizes: tuple[int, ...]  # Empty unless the head branches.


class LossOutput(NamedTuple):
    """The result of a loss."""

    loss: tf.Tensor  # The scalar to minimize.
    priorities: tf.Tensor  # (B,): nonnegative errors, for prioritized replay.
    metrics: Mapping[str, tf.Tensor]  # Scalars or (B,), logged as means under train/<name>.


class Loss(Protocol):
    """The interface of a loss. The variables that it uses are trained and checkpointed."""

    def __call__(
        self, online: Predictions, target: Predictions, batch: LossBatch
    ) -> LossOutput: ...
