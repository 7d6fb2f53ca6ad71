"""The compiled learner against DQN in plain Keras."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from scipy import special

from tests.agent.helpers import make_learner, make_random_batches, run_updates
from tests.networks.helpers import IMAGE_SPEC, VECTOR_SPEC, make_spec
from tfdqn import Parts, TfdqnError
from tfdqn.common.specs import ACTION_MASK, OBSERVATION

SMALL_IMAGE_SPEC = make_spec((1, 8, 8), "uint8", "image")
SMALL_NETWORK = {"conv_layers": ("16x3s1",), "hidden_units": (16,)}


def make_reference_model(network):
    """Returns the Nature network in plain Keras, with the weights of `network`."""
    layers = [keras.Input(network.spec.state_shape(4))]
    if network.spec.is_image:
        layers += [keras.layers.Rescaling(1 / 255), keras.layers.Permute((2, 3, 1))]
        for filters, size, stride in [(32, 8, 4), (64, 4, 2), (64, 3, 1)]:
            layers.append(keras.layers.Conv2D(filters, size, stride, activation="relu"))
        layers.append(keras.layers.Flatten())
    model = keras.Sequential([*layers, keras.layers.Dense(512, "relu"), keras.layers.Dense(3)])
    model.set_weights(network.model.get_weights())
    return model


def scale_weights(network, factor):
    network.model.set_weights([factor * weights for weights in network.model.get_weights()])


@pytest.mark.parametrize(
    ("spec", "update_count", "double_q", "accumulator", "precision", "tolerance"),
    [
        (IMAGE_SPEC, 1, False, "sum", "float32", 1e-3),
        (IMAGE_SPEC, 2, True, "mean", "float32", 1e-3),
        (IMAGE_SPEC, 1, False, "mean", "bfloat16", 0.2),
        (VECTOR_SPEC, 3, True, "mean", "float32", 1e-3),
        (VECTOR_SPEC, 1, False, "sum", "float32", 1e-3),
    ],
)
def test_losses_and_gradients_equal_plain_keras(
    spec, update_count, double_q, accumulator, precision, tolerance
):
    learner = make_learner(
        spec, double_q=double_q, accumulator=accumulator, precision=precision, lr=0.1
    )
    scale_weights(learner.target, -2)
    initial_weights = learner.online.model.get_weights()
    online, target = make_reference_model(learner.online), make_reference_model(learner.target)
    batches = make_random_batches(spec, update_count)

    metrics = run_updates(learner, batches)

    for index, batch in enumerate(zip(*batches, strict=True)):
        s_tm1, a_tm1, r_t, discount_t, s_t, weights, _ = batch
        a_t = np.argmax((online if double_q else target)(s_t), axis=1)
        y = r_t + discount_t * target(s_t).numpy()[np.arange(8), a_t]
        with tf.GradientTape() as tape:
            q = tf.gather(online(s_tm1), a_tm1, batch_dims=1)
            loss = tf.reduce_sum(weights * keras.losses.huber(y[:, None], q[:, None], delta=1.0))
            loss /= 8 if accumulator == "mean" else 1
        gradients = tape.gradient(loss, online.trainable_variables)
        for variable, gradient in zip(online.trainable_variables, gradients, strict=True):
            variable.assign_sub(0.1 * gradient)
        norm = tf.linalg.global_norm(gradients)
        assert_allclose(metrics["loss"][index], loss, rtol=tolerance / 10)
        assert_allclose(metrics["q"][index], q, atol=tolerance / 10)
        assert_allclose(metrics["td_error"][index], abs(y - q), atol=tolerance / 10)
        assert_allclose(metrics["priorities"][index], abs(y - q), atol=tolerance / 10)
        assert_allclose(metrics["gradient_norm"][index], norm, rtol=tolerance)
    for initial, actual, expected in zip(
        initial_weights, learner.online.model.get_weights(), online.get_weights(), strict=True
    ):
        assert np.linalg.norm(actual - expected) <= tolerance * np.linalg.norm(expected - initial)
    assert_equal(learner.target.model.get_weights(), target.get_weights())


@pytest.mark.parametrize(
    ("spec", "source"), [(IMAGE_SPEC, "target"), (VECTOR_SPEC, "target"), (VECTOR_SPEC, "online")]
)
def test_munchausen_targets_equal_paper(spec, source):
    learner = make_learner(spec, munchausen=0.9, munchausen_network=source)
    scale_weights(learner.target, -2)
    online, target = make_reference_model(learner.online), make_reference_model(learner.target)
    batches = make_random_batches(spec)
    s_tm1, a_tm1, r_t, discount_t, s_t = (field[0] for field in batches[:5])
    taken, temperature = (np.arange(8), a_tm1), 0.03
    q_tm1 = (target if source == "target" else online)(s_tm1)
    log_policy = special.log_softmax(q_tm1 / temperature, axis=1)[taken]
    value_t = temperature * special.logsumexp(target(s_t) / temperature, axis=1)
    y = r_t + 0.9 * np.clip(temperature * log_policy, -1, 0) + discount_t * value_t
    expected = abs(y - online(s_tm1).numpy()[taken])
    assert_allclose(run_updates(learner, batches)["td_error"][0], expected, atol=1e-4)


def test_target_uses_mask_of_next_state():
    learner = make_learner(make_spec((5,), "float32", "vector", is_masked=True))
    batches = make_random_batches(VECTOR_SPEC)
    only_a_t = (batches.a_tm1 + 1) % 3
    masks = np.eye(3, dtype=bool)
    masked_batches = batches._replace(
        s_tm1={OBSERVATION: batches.s_tm1, ACTION_MASK: masks[batches.a_tm1]},
        s_t={OBSERVATION: batches.s_t, ACTION_MASK: masks[only_a_t]},
    )
    q_t = learner.target.model(batches.s_t[0])["outputs"].numpy()[np.arange(8), only_a_t, 0]
    metrics = run_updates(learner, masked_batches)
    expected = abs(batches.r_t + batches.discount_t * q_t - metrics["q"])
    assert_allclose(metrics["td_error"], expected, atol=1e-5)
    assert_allclose(metrics["legality_loss"], np.log(2), atol=0.2)


def test_optimizer_state_persists_across_updates_of_clipped_gradients():
    learner = make_learner(VECTOR_SPEC, Parts(), optimizer="adam", max_grad_norm=0.5, lr=1e-9)
    for update_count in (1, 2):
        assert run_updates(learner, make_random_batches(VECTOR_SPEC))["gradient_norm"].min() > 1
        momenta = [v.value for v in learner.applier.variables if "momentum" in v.path]
        assert_allclose(tf.linalg.global_norm(momenta), 0.5 * (1 - 0.9**update_count), rtol=1e-3)


def test_nonfinite_loss_raises():
    batches = make_random_batches(VECTOR_SPEC)
    batches.r_t[0, 3] = np.inf
    with pytest.raises(TfdqnError, match="NaN or infinite"):
        run_updates(make_learner(VECTOR_SPEC), batches)


@pytest.mark.parametrize(("tau", "count", "expected"), [(1, 1, 1), (0.1, 1, 0.1), (0.5, 2, 0.75)])
def test_sync_target_applies_polyak_updates(tau, count, expected):
    learner = make_learner(VECTOR_SPEC, target_tau=tau)
    initial = learner.online.model.get_weights()[0]
    assert_array_equal(learner.target.model.get_weights()[0], initial)
    scale_weights(learner.online, 2)
    learner.sync_target(count)
    assert_allclose(learner.target.model.get_weights()[0], (1 + expected) * initial, atol=1e-6)


def test_policy_weights_are_ema_of_online_weights():
    learner = make_learner(VECTOR_SPEC, average_steps=400, update_freq=4)
    scale_weights(learner.online, 2)
    online = learner.online.model.get_weights()[0]
    for total_updates, tau in [(10**6 + 2, 0), (10**6, 0.04), (160, 0.1), (4, 1)]:
        previous = learner.policy.model.get_weights()[0]
        learner.update_ema(2, total_updates)
        expected = previous + tau * (online - previous)
        assert_allclose(learner.policy.model.get_weights()[0], expected, atol=1e-6)


@pytest.mark.parametrize(
    ("delay_steps", "shifts_next_states", "probability_by_update_count"),
    [(400, False, {99: 0, 125: 0.25, 10**6: 1}), (0, True, {0: 1})],
)
def test_shift_probability_rises_after_delay(
    delay_steps, shifts_next_states, probability_by_update_count
):
    optimizer = keras.optimizers.SGD(0.0)
    learner = make_learner(
        SMALL_IMAGE_SPEC,
        Parts(optimizer=lambda _: optimizer),
        **SMALL_NETWORK,
        random_shift=4,
        shift_delay_steps=delay_steps,
        shift_next_states=shifts_next_states,
    )
    batches = make_random_batches(SMALL_IMAGE_SPEC, batch_size=1000)
    batches.a_tm1[:], batches.r_t[:], batches.discount_t[:] = 0, 3, 1  # TD errors are positive.
    q_tm1, q_t = (
        learner.online(learner.online.normalizer({OBSERVATION: states[0]}), False)["outputs"]
        for states in (batches.s_tm1, batches.s_t)
    )
    for update_count, probability in probability_by_update_count.items():
        optimizer.iterations.assign(update_count)
        metrics = run_updates(learner, batches)
        is_shifted = abs(metrics["q"] - q_tm1.numpy()[:, 0, 0]) > 1e-5
        targets = metrics["q"] + metrics["td_error"]
        is_next_shifted = abs(targets - 3 - np.max(q_t, axis=(1, 2))) > 1e-5
        expected = probability * 80 / 81  # One of the 81 shifts is zero.
        assert is_shifted.mean() == pytest.approx(expected, abs=0.04)
        assert is_next_shifted.mean() == pytest.approx(shifts_next_states * expected, abs=0.04)
