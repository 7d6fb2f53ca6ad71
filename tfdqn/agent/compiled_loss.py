"""Compiles a `Loss` and its gradient with XLA, and finds which forward passes it needs.

Tensors travel under flat names: "<network>/<time>/<output>" such as "target/t/outputs",
"inputs/<time>/<entry>", and the names of `LossBatch`'s other fields.
"""

from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfdqn.agent import losses
from tfdqn.agent.loss_interface import Loss, LossBatch, LossOutput, Prediction, Predictions
from tfdqn.common.errors import TfdqnError
from tfdqn.common.specs import RECURRENT_STATE
from tfdqn.networks.q_network import QNetwork
from tfdqn.runtime.compiled_function import Tensors

TIMES = ("t", "tm1")
TRAINED_PASS = "online/tm1/"


class LossGradients(NamedTuple):
    """The result of `CompiledLoss.compute_gradients`."""

    outputs: Tensors  # With respect to the online network's outputs, by flat name.
    variables: list[tf.Tensor]  # With respect to `CompiledLoss.trainable_variables`.
    metrics: Tensors  # Each shaped (B,), including "loss" and "priorities".


class CompiledLoss:
    """A loss on flat, named tensors.

    Attributes:
        required_names: The tensors that the loss reads. The others need not be computed.
        variables: The variables that the loss uses, in order of first use.
    """

    def __init__(self, loss: Loss, network: QNetwork, batch_size: int) -> None:
        self._loss, self._spec, self._distribution = loss, network.spec, network.distribution
        outputs = {k: v.shape[1:] for k, v in network.model.output.items() if k != RECURRENT_STATE}
        self._optional_shapes = {
            f"{source}/{time}/{name}": shape
            for source in ("online", "target")
            for time in TIMES
            for name, shape in outputs.items()
        } | {
            f"inputs/{time}/{name}": entry.input_shape
            for time in TIMES
            for name, entry in network.normalizer.entries.items()
        }
        self.required_names: set[str] = set()
        probe = tf.function(self._probe, autograph=False).get_concrete_function(batch_size)
        self.variables = list(probe.variables)
        self.trainable_variables = [variable for variable in self.variables if variable.trainable]
        self.compute_gradients = tf.function(self._differentiate, jit_compile=True, autograph=False)

    def _probe(self, batch_size: int) -> None:
        """Traces the loss on placeholders, and records which of them it consumes."""
        spec = self._spec
        branch_shape = [len(spec.branch_sizes)] if spec.branch_sizes else []
        tensors = {name: tf.zeros(batch_size) for name in ("r_t", "discount_t", "weights")}
        tensors["a_tm1"] = tf.zeros((batch_size, *branch_shape), tf.int32)
        for name in ("mask_tm1", "mask_t") if spec.mask_source else ():
            tensors[name] = tf.ones((batch_size, spec.num_actions), tf.bool)
        optional = {
            name: tf.identity(tf.zeros((batch_size, *shape)))
            for name, shape in self._optional_shapes.items()
        }
        loss, _ = self._evaluate(tensors | optional)
        self.required_names = {name for name, tensor in optional.items() if tensor.consumers()}
        trained = [optional[f"{TRAINED_PASS}{name}"] for name in ("outputs", "shared_features")]
        if all(gradient is None for gradient in tf.gradients(loss, trained)):
            raise TfdqnError("A loss must depend on online.tm1, through which gradients flow.")

    def _differentiate(self, tensors: Tensors) -> LossGradients:
        trained = {name: x for name, x in tensors.items() if name.startswith(TRAINED_PASS)}
        batch_size = tensors["r_t"].shape[0]
        with tf.GradientTape() as tape:
            tape.watch(trained)
            optional = {
                name: tf.cast(tensors.get(name, tf.zeros((batch_size, *shape))), tf.float32)
                for name, shape in self._optional_shapes.items()
            }
            loss, metrics = self._evaluate(tensors | optional)
        sources = (trained, self.trainable_variables)
        for_outputs, for_variables = tape.gradient(loss, sources, unconnected_gradients="zero")
        return LossGradients(for_outputs, for_variables, metrics)

    def _evaluate(self, tensors: Tensors) -> tuple[tf.Tensor, Tensors]:
        """Returns the total loss, and the metrics broadcast to (B,)."""
        online, target = (
            Predictions(
                **{time: self._get_prediction(tensors, f"{source}/{time}/") for time in TIMES}
            )
            for source in ("online", "target")
        )
        fields: dict[str, Any] = {name: tensors.get(name) for name in LossBatch._fields}
        fields |= {f"inputs_{time}": select_prefix(tensors, f"inputs/{time}/") for time in TIMES}
        batch = LossBatch(**fields)._replace(branch_sizes=self._spec.branch_sizes)
        loss, priorities, metrics = check_loss_output(
            self._loss(online, target, batch), batch.r_t.shape
        )
        metrics = {"q": losses.gather_actions(online.tm1.q, batch.a_tm1), **metrics, "loss": loss}
        metrics["priorities"] = tf.where(batch.weights > 0, priorities, 0.0)
        if batch.mask_tm1 is not None:  # Every loss trains the mask that the network predicts.
            labels, logits = (
                tf.cast(batch.mask_tm1, tf.float32),
                tensors[f"{TRAINED_PASS}legal_logits"],
            )
            errors = tf.nn.sigmoid_cross_entropy_with_logits(labels, logits)
            metrics["legality_loss"] = tf.reduce_mean(errors)
            loss += metrics["legality_loss"]
        shape = batch.r_t.shape
        return loss, {k: tf.broadcast_to(tf.cast(v, tf.float32), shape) for k, v in metrics.items()}

    def _get_prediction(self, tensors: Tensors, prefix: str) -> Prediction:
        outputs = select_prefix(tensors, prefix)
        features, fractions = outputs["shared_features"], outputs.get("fractions")
        return Prediction(outputs["outputs"], features, fractions, self._distribution)


def select_prefix[T](values: dict[str, T], prefix: str) -> dict[str, T]:
    """Returns the items whose names start with `prefix`, without it."""
    return {name.removeprefix(prefix): x for name, x in values.items() if name.startswith(prefix)}


def check_loss_output(output: object, batch_shape: tf.TensorShape) -> LossOutput:
    """Returns a loss's result as a `LossOutput`, or raises TfdqnError if it is malformed."""
    if not (isinstance(output, tuple) and len(output) == 3 and isinstance(output[2], dict)):
        raise TfdqnError(
            "A loss must return (loss, priorities, metrics), with a dict of metrics, but returned "
            f"{type(output).__name__}."
        )
    loss, priorities, metrics = output
    allowed_shapes = {"loss": (loss, [()]), "priorities": (priorities, [batch_shape])}
    allowed_shapes |= {f"metric {k!r}": (v, [(), batch_shape]) for k, v in metrics.items()}
    for key in metrics:
        if not (isinstance(key, str) and key.isprintable()):
            raise TfdqnError(f"A loss's metric names must be printable strings, not {key!r}.")
    for name, (value, shapes) in allowed_shapes.items():
        if not (tf.is_tensor(value) or np.asarray(value).dtype.kind in "biuf"):
            raise TfdqnError(f"A loss's {name} must be a numeric tensor, not {value!r}.")
        if (shape := tf.convert_to_tensor(value).shape) not in shapes:
            expected = " or ".join(str(tuple(allowed)) for allowed in shapes)
            raise TfdqnError(f"A loss's {name} must have shape {expected}, not {shape}.")
    return LossOutput(loss, priorities, metrics)
