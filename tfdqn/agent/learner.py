"""The learner, which fits the online network to targets from the target network.

It alone decides what XLA compiles and what runs concurrently. XLA fuses small operations well, but
its convolutions are slower than oneDNN's. So it compiles the whole update of a dense network, and
everything but the layers of a convolutional one.
"""

import functools
import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfdqn.agent.augmentation import RandomShift
from tfdqn.agent.batch_views import SequenceView, TransitionView, flatten_batch, merge_leading_axes
from tfdqn.agent.compiled_loss import TIMES, TRAINED_PASS, CompiledLoss, select_prefix
from tfdqn.agent.optimizers import GradientApplier
from tfdqn.checkpointing import tensors as tensor_io
from tfdqn.common.arrays import ensure_aligned
from tfdqn.common.errors import TfdqnError
from tfdqn.common.schedules import count_intervals_crossed
from tfdqn.common.transitions import Arrays, Batch, SequenceBatch
from tfdqn.config.sections import LearnerConfig
from tfdqn.networks.q_network import QNetwork
from tfdqn.runtime.compiled_function import CompiledFunction, Tensors

_EMA_SAMPLES_PER_SPAN = 32  # Consecutive weights are too similar to be worth a pass each.
_MAX_UNROLLED_UPDATES = 4  # Each unrolled update adds tracing time.


class Networks(NamedTuple):
    """The copies of the Q-network, by role."""

    online: QNetwork
    target: QNetwork
    policy: QNetwork  # Evaluated and saved: the EMA of `online`, or `acting` itself.
    acting: QNetwork  # `online` itself or, with `lagged_acting`, a copy of it.


class PreparedBatch(NamedTuple):
    """Batches for `Learner.learn`, with any target outputs that were computed ahead."""

    arrays: Arrays  # Shaped (updates, batch_size, ...), under flat names.
    keys: np.ndarray


class Learner:
    """Runs updates. `prepare` and `learn` share no mutable state, so they may overlap."""

    def __init__(
        self,
        config: LearnerConfig,
        networks: Networks,
        loss: CompiledLoss,
        applier: GradientApplier,
        burn_in_steps: int = 0,
    ) -> None:
        self.online, self.target, self.policy, self.acting = networks
        self.applier = applier
        self._config, self._loss, self._burn_in_steps = config, loss, burn_in_steps
        self._is_image = is_image = self.online.spec.is_image
        shift_pixels = math.ceil(config.random_shift / self.online.normalizer.downsample_factor)
        self._shift = RandomShift(shift_pixels) if shift_pixels and is_image else None
        # A dense update uses only one core, so its target pass runs ahead on another.
        self._runs_target_ahead = not is_image and not config.recurrent_units
        self._metric_names: list[str] = []
        self._copy_policy_weights()
        self._run_target = CompiledFunction(self._compute_target_outputs, use_xla=True)
        self._run_updates = CompiledFunction(self._update_on_each_batch, use_xla=not is_image)
        self._move_target, self._move_policy, self._move_acting = (
            CompiledFunction(functools.partial(self._polyak_update, network), use_xla=True)
            for network in (self.target, self.policy, self.acting)
        )

    def prepare(self, batches: Batch | SequenceBatch, is_deferred: bool = False) -> PreparedBatch:
        """Does the work on sampled batches that does not depend on the online network.

        With `is_deferred`, `learn` runs the target pass instead. The result is the same if the
        target network and the normalizer have not changed by then.
        """
        arrays = flatten_batch(batches)
        if not is_deferred or self.target.is_noisy:  # Noise must be drawn in a fixed order.
            arrays = self._add_target_outputs(arrays)
        # A copy in `learn` would release the GIL before the updates have started.
        return PreparedBatch({k: ensure_aligned(x) for k, x in arrays.items()}, batches.keys)

    def learn(self, batches: PreparedBatch) -> Arrays:
        """Runs one update per batch, in order.

        Returns:
            The loss's metrics, "loss", "priorities" and "gradient_norm", each shaped (updates, B).
        """
        metrics = self._run_updates(self._add_target_outputs(batches.arrays))["metrics"]
        if not np.isfinite(metrics).all():
            raise TfdqnError(
                "The loss or its gradient became NaN or infinite. Try a lower --lr, "
                "--clip_delta=1 or --max_grad_norm=10, with a new --tag."
            )
        self.applier.refresh_preconditioners(len(metrics))
        return dict(zip(self._metric_names, metrics.transpose(1, 0, 2), strict=True))

    def sync_target(self, count: int = 1) -> None:
        """Applies `count` Polyak updates with `target_tau` to the target network."""
        self._move_target({"tau": np.array(1 - (1 - self._config.target_tau) ** count, np.float32)})

    def sync_acting_network(self) -> None:
        """Copies the online weights to the acting network, if that is a separate one."""
        if self.acting is not self.online:
            self._move_acting({"tau": np.array(1, np.float32)})

    def update_ema(self, new_updates: int, total_updates: int) -> None:
        """Averages the online weights into the policy network, after `new_updates` updates."""
        # The span starts short, or the average would be dominated by the initial weights.
        span = min(self._config.average_steps / self._config.update_freq, total_updates / 8)
        period = int(span / _EMA_SAMPLES_PER_SPAN) + 1
        if span and count_intervals_crossed(period, total_updates - new_updates, total_updates):
            tau = min(1.0, max(new_updates, period) / span)
            self._move_policy({"tau": np.array(tau, np.float32)})

    def load_initial_weights(self, tensor_files: Mapping[str, bytes]) -> None:
        """Initializes every network with the policy of another run's checkpoint."""
        tensor_io.read_variables({"policy": self.policy.variables}, tensor_files)
        self._copy_policy_weights()

    @property
    def variables(self) -> dict[str, list[tf.Variable]]:
        """The variable groups, by checkpoint key."""
        keras_groups = {
            "online": [] if self.online is self.policy else self.online.model.variables,
            "target": self.target.model.variables,
            "optimizer": self.applier.variables,
            "shifts": self._shift.variables if self._shift else [],
        }
        if self.acting not in (self.online, self.policy):
            keras_groups["acting"] = self.acting.model.variables
        groups = {key: [v.value for v in group] for key, group in keras_groups.items()}
        return {"policy": self.policy.variables, "loss": self._loss.variables, **groups}

    def _update(self, batch: Tensors) -> tf.Tensor:
        """Runs one gradient step, and returns its metrics stacked as (names, B)."""
        view: TransitionView | SequenceView
        if self._config.recurrent_units:
            view = SequenceView(batch, self._preprocess, self._burn_in_steps)
        else:
            view = TransitionView(batch, self._preprocess)
        tensors = view.tensors | {k: x for k, x in batch.items() if k.startswith("target/")}
        if not self._runs_target_ahead:
            tensors |= self._predict(view, "target", self.target)
        with tf.GradientTape() as tape:
            tensors |= self._predict(view, "online", self.online)
            regularizers = [tf.cast(loss, tf.float32) for loss in self.online.model.losses]
        loss_gradients = self._loss.compute_gradients(self._drop_unused(tensors))

        # The loss is differentiated inside XLA; this continues the chain rule through the network.
        gradients = tape.gradient(
            [*(tensors[name] for name in loss_gradients.outputs), *regularizers],
            self.online.model.trainable_variables,
            output_gradients=[*loss_gradients.outputs.values(), *map(tf.ones_like, regularizers)],
            unconnected_gradients="zero",
        )
        norm = self.applier.apply([*gradients, *loss_gradients.variables])
        metrics = loss_gradients.metrics | {"gradient_norm": tf.fill(tensors["r_t"].shape, norm)}
        self._metric_names = list(metrics)
        return tf.stack(list(metrics.values()))

    def _update_on_each_batch(self, batches: Tensors) -> Tensors:
        update_count = batches["r_t"].shape[0]
        if not self._is_image or update_count > _MAX_UNROLLED_UPDATES:
            return {"metrics": tf.map_fn(self._update, batches, fn_output_signature=tf.float32)}
        metrics: list[tf.Tensor] = []
        for values in zip(*map(tf.unstack, batches.values()), strict=True):
            # Update i depends on update i - 1, so that its target and online forward passes run
            # concurrently.
            with tf.control_dependencies(metrics[-1:]):
                metrics.append(
                    self._update(dict(zip(batches, map(tf.identity, values), strict=True)))
                )
        return {"metrics": tf.stack(metrics)}

    def _predict(
        self, view: TransitionView | SequenceView, source: str, network: QNetwork
    ) -> Tensors:
        """Runs the forward passes of `network` that the loss reads."""
        tensors: Tensors = {}
        for time in self._get_required_times(source):
            prefix = f"{source}/{time}/"
            outputs = view.predict(network, time, network.is_noisy or prefix == TRAINED_PASS)
            tensors |= {prefix + name: x for name, x in outputs.items()}
        return tensors

    def _add_target_outputs(self, arrays: Arrays) -> Arrays:
        """Runs a dense network's target pass, unless `arrays` already holds its outputs."""
        if not self._runs_target_ahead or any(name.startswith("target/") for name in arrays):
            return arrays
        prefixes = tuple(f"s_{time}/" for time in self._get_required_times("target"))
        states = {name: x for name, x in arrays.items() if name.startswith(prefixes)}
        return arrays | self._run_target(states) if states else arrays

    def _compute_target_outputs(self, batches: Tensors) -> Tensors:
        """Runs the target network on the states of all updates at once."""
        leading_shape, tensors = next(iter(batches.values())).shape[:2], {}
        for time in self._get_required_times("target"):
            states = select_prefix(batches, f"s_{time}/")
            inputs = self.target.normalizer({k: merge_leading_axes(x) for k, x in states.items()})
            for name, x in self.target(inputs, self.target.is_noisy).items():
                tensors[f"target/{time}/{name}"] = tf.reshape(x, (*leading_shape, *x.shape[1:]))
        return self._drop_unused(tensors)

    def _preprocess(self, states: Tensors, time: str) -> list[Tensors]:
        # A custom torso may normalize across the batch.
        shards = [states] if self.online.torso else self.online.split_states(states)
        return [self._preprocess_shard(shard, time) for shard in shards]

    def _preprocess_shard(self, states: Tensors, time: str) -> Tensors:
        """Normalizes states, and applies random shifts to their images."""
        config, inputs = self._config, self.online.normalizer(states)
        if not self._shift or (time == "t" and not config.shift_next_states):
            return inputs
        delay = config.shift_delay_steps / config.update_freq
        probability = self.applier.get_update_count() / delay - 1 if delay else 1.0
        return {
            name: self._shift(x, probability=probability) if x.shape.rank == 4 else x
            for name, x in inputs.items()
        }

    def _get_required_times(self, source: str) -> list[str]:
        names = self._loss.required_names
        return [time for time in TIMES if any(n.startswith(f"{source}/{time}/") for n in names)]

    def _drop_unused(self, tensors: Tensors) -> Tensors:
        return {k: x for k, x in tensors.items() if "/" not in k or k in self._loss.required_names}

    def _polyak_update(self, network: QNetwork, inputs: Tensors) -> Tensors:
        tau = inputs["tau"]
        for old, new in zip(network.model.weights, self.online.model.weights, strict=True):
            old.assign((1 - tau) * old + tau * new)
        return inputs

    def _copy_policy_weights(self) -> None:
        for network in {self.online, self.target, self.acting} - {self.policy}:
            network.model.set_weights(self.policy.model.get_weights())
