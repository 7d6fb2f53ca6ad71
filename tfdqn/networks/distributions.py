"""Value distributions, which define what a network's K outputs per action mean."""

from typing import Any, Protocol

import numpy as np
from keras import ops

from tfdqn.config.sections import NetworkConfig


class ValueDistribution(Protocol):
    """The interpretation of outputs (B, A, K). agent/losses.py has the loss of each."""

    size: int  # K

    def compute_q(self, outputs: Any) -> Any:
        """Returns the expected returns (B, A), in Keras operations so that it exports."""


class ScalarValues:
    """One output per action: Q itself."""

    size = 1

    def compute_q(self, outputs: Any) -> Any:
        return ops.squeeze(outputs, axis=2)


class CategoricalValues:
    """Logits over a fixed, evenly spaced `support` of returns (C51)."""

    def __init__(self, atoms: int, v_min: float, v_max: float) -> None:
        self.size = atoms
        self.support = np.linspace(v_min, v_max, atoms, dtype=np.float32)

    def compute_q(self, outputs: Any) -> Any:
        return ops.sum(ops.softmax(outputs) * self.support, axis=2)


class QuantileValues:
    """Returns at evenly spaced quantiles (QR-DQN), or at those that the network samples (IQN)."""

    def __init__(self, quantile_count: int) -> None:
        self.size = quantile_count

    def compute_q(self, outputs: Any) -> Any:
        return ops.mean(outputs, axis=2)


def compute_midpoints(count: int) -> np.ndarray:
    """Returns the midpoints of `count` equal segments of [0, 1]."""
    return (np.arange(count, dtype=np.float32) + 0.5) / count


def make_distribution(config: NetworkConfig) -> ValueDistribution:
    """Returns the distribution that `config.values` names."""
    if config.values == "scalar":
        return ScalarValues()
    if config.values == "categorical":
        return CategoricalValues(config.atoms, config.v_min, config.v_max)
    return QuantileValues(config.atoms)
