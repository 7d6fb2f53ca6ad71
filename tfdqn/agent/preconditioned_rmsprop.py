"""RMSprop in the eigenbasis of each kernel's gradient covariance (SOAP; Vyas et al. 2024)."""

import math
from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from tfdqn.common.schedules import count_intervals_crossed

_MAX_BASIS_SIZE = 1024  # A rotation's cost is quadratic in this size, and a basis's cubic.
_COVARIANCE_INTERVAL = 4  # In updates. Consecutive gradients are correlated.
_COVARIANCE_DECAY = 0.98
_MIN_BASIS_INTERVAL, _MAX_BASIS_INTERVAL = 8, 256  # In updates.


class PreconditionedRMSprop(keras.optimizers.RMSprop):
    """Normalizes a kernel's gradient per principal direction instead of per weight.

    A kernel is viewed as a matrix (inputs, outputs), with one orthonormal basis per axis. The bases
    start as identities, which gives plain RMSprop, and change only in `refresh_bases`.
    """

    def build(self, variables: Sequence[Any]) -> None:
        if self.built:
            return
        super().build(variables)
        # By variable index and axis.
        self._covariances: dict[tuple[int, int], keras.Variable] = {}
        self._bases: dict[tuple[int, int], keras.Variable] = {}
        for index, variable in enumerate(variables):
            if len(variable.shape) < 2:
                continue
            for axis, size in enumerate((math.prod(variable.shape[:-1]), variable.shape[-1])):
                if 1 < size <= _MAX_BASIS_SIZE:
                    self._covariances[index, axis] = self.add_variable((size, size), "zeros")
                    self._bases[index, axis] = self.add_variable((size, size), "identity")

    def update_step(self, gradient: tf.Tensor, variable: Any, learning_rate: tf.Tensor) -> None:
        index = self._get_variable_index(variable)
        axes = [axis for axis in (0, 1) if (index, axis) in self._bases]
        if not axes:
            super().update_step(gradient, variable, learning_rate)
            return
        matrix = tf.reshape(gradient, (-1, variable.shape[-1]))
        for axis in axes:
            self._accumulate_covariance(self._covariances[index, axis], matrix, axis)
        for axis in axes:
            basis = self._bases[index, axis]
            matrix = matrix @ basis if axis else tf.matmul(basis, matrix, transpose_a=True)
        velocity = self._velocities[index]
        squares = tf.reshape(tf.square(matrix), velocity.shape)
        velocity.assign(self.rho * velocity + (1 - self.rho) * squares)
        matrix *= tf.math.rsqrt(tf.reshape(velocity, matrix.shape) + self.epsilon)
        for axis in axes:
            basis = self._bases[index, axis]
            matrix = tf.matmul(matrix, basis, transpose_b=True) if axis else basis @ matrix
        step = learning_rate * tf.reshape(matrix, variable.shape)
        if self.momentum:
            self._momentums[index].assign(step := self.momentum * self._momentums[index] + step)
        variable.assign_sub(step)

    def refresh_bases(self, new_updates: int) -> None:
        """Sets each basis to its covariance's eigenvectors, if one of the last updates is due.

        Call it eagerly: XLA's eigendecomposition is iterative, and much slower on a CPU.
        """
        count = int(self.iterations.numpy())
        # Covariances change fastest at first. Powers of two keep the intervals aligned.
        interval = min(max(2 ** count.bit_length() // 8, _MIN_BASIS_INTERVAL), _MAX_BASIS_INTERVAL)
        if not count_intervals_crossed(interval, count - new_updates, count):
            return
        for key, covariance in self._covariances.items():
            scaled = covariance / (tf.linalg.trace(covariance) + 1e-30)
            self._bases[key].assign(tf.linalg.eigh(scaled + 1e-7 * tf.eye(scaled.shape[0]))[1])

    def _accumulate_covariance(
        self, covariance: keras.Variable, matrix: tf.Tensor, axis: int
    ) -> None:
        def accumulate() -> None:
            product = tf.matmul(matrix, matrix, transpose_a=bool(axis), transpose_b=not axis)
            covariance.assign(_COVARIANCE_DECAY * covariance + product)

        tf.cond(self.iterations % _COVARIANCE_INTERVAL == 0, accumulate, lambda: None)
