"""Creates Keras optimizers, and applies clipped gradients with them."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import keras
import tensorflow as tf

from tfdqn.agent.preconditioned_rmsprop import PreconditionedRMSprop
from tfdqn.config.sections import OptimizerConfig

_ANNEAL_FACTOR = 0.96
_LARGE_VARIABLE_SIZE = 500_000


class _FlooredExponentialDecay(keras.optimizers.schedules.ExponentialDecay):
    """A staircase decay with a floor, so that an extended run keeps learning."""

    def __init__(self, config: OptimizerConfig) -> None:
        super().__init__(config.lr, config.lr_anneal, _ANNEAL_FACTOR, staircase=True)
        self._floor = config.lr * config.lr_floor

    def __call__(self, step: tf.Tensor) -> tf.Tensor:
        return tf.maximum(super().__call__(step), self._floor)


def make_optimizer(config: OptimizerConfig) -> keras.optimizers.Optimizer:
    """Returns a new optimizer of the type that `config.optimizer` names."""
    options = {
        "learning_rate": _FlooredExponentialDecay(config) if config.lr_anneal else config.lr,
        "epsilon": config.optimizer_epsilon,
    }
    if config.optimizer == "adam":
        return keras.optimizers.Adam(**options)
    centered = config.optimizer == "centered_rmsprop"
    is_preconditioned = config.optimizer == "preconditioned_rmsprop"
    return (PreconditionedRMSprop if is_preconditioned else keras.optimizers.RMSprop)(
        rho=config.decay_rate, momentum=config.momentum, centered=centered, **options
    )


class _ParameterGroup(NamedTuple):
    optimizer: keras.optimizers.Optimizer
    indices: list[int]


class GradientApplier:
    """Clips gradients by their global norm and applies them, compiled with XLA.

    Large variables get a separate optimizer. They belong to dense layers, whose gradients are
    computed first, so their step runs concurrently with the convolutions' backward pass.
    """

    def __init__(
        self,
        optimizer_factory: Callable[[], keras.optimizers.Optimizer],
        variables: Sequence[keras.Variable | tf.Variable],
        max_norm: float,
    ) -> None:
        self._max_norm = max_norm
        optimizer, indices = optimizer_factory(), list(range(len(variables)))
        large = [i for i in indices if math.prod(variables[i].shape) > _LARGE_VARIABLE_SIZE]
        small = [i for i in indices if i not in large]
        # A custom optimizer that clips by the global norm must receive every gradient at once.
        if large and small and not optimizer.global_clipnorm:
            self._groups = [
                _ParameterGroup(optimizer, small),
                _ParameterGroup(optimizer_factory(), large),
            ]
        else:
            self._groups = [_ParameterGroup(optimizer, indices)]
        for group in self._groups:
            group.optimizer.build([variables[index] for index in group.indices])
        self._compiled_step = tf.function(self._step_group, jit_compile=True, autograph=False)

    @property
    def learning_rate(self) -> float:
        return float(self._groups[0].optimizer.learning_rate)

    @property
    def variables(self) -> list[keras.Variable]:
        return [variable for group in self._groups for variable in group.optimizer.variables]

    def get_update_count(self) -> tf.Tensor:
        """Returns the number of updates applied, as a float32 scalar."""
        return tf.cast(self._groups[0].optimizer.iterations, tf.float32)

    def apply(self, gradients: Sequence[tf.Tensor]) -> tf.Tensor:
        """Applies one gradient per variable, and returns their global norm before clipping."""
        norm = tf.linalg.global_norm(gradients)  # Three times slower under XLA.
        scale = self._max_norm / tf.maximum(norm, self._max_norm) if self._max_norm else 1.0
        for group_index, group in enumerate(self._groups):
            self._compiled_step(group_index, [gradients[index] for index in group.indices], scale)
        return norm

    def refresh_preconditioners(self, new_updates: int) -> None:
        """Does the work that a preconditioned optimizer has due after `new_updates` updates."""
        for optimizer, _ in self._groups:
            if isinstance(optimizer, PreconditionedRMSprop):
                optimizer.refresh_bases(new_updates)

    def _step_group(self, group_index: int, gradients: list[tf.Tensor], scale: tf.Tensor) -> None:
        self._groups[group_index].optimizer.apply([scale * gradient for gradient in gradients])
