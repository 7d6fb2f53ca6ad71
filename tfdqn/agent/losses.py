"""The building blocks of losses, as pure functions of tensors.

B is the batch size, A the number of network outputs, and K the values per output.
"""

from collections.abc import Callable, Sequence

import tensorflow as tf

_MIN_LOG_POLICY = -1.0  # The Munchausen paper's lower bound on the bonus.
_ILLEGAL_Q = -1e9  # Finite, so that multiplying by a probability of 0 gives 0.


def encode_actions(actions: tf.Tensor, action_count: int) -> tf.Tensor:
    """Returns weights (B, A) that sum to 1, for output indices (B,) or (B, branches)."""
    one_hot = tf.one_hot(actions, action_count)
    return tf.reduce_mean(one_hot, axis=1) if actions.shape.rank == 2 else one_hot


def average_over_actions(values: tf.Tensor, policy: tf.Tensor) -> tf.Tensor:
    """Returns the expectation (B, ...) of `values` (B, A, ...) under `policy` (B, A)."""
    if values.shape.rank == 3:
        policy = policy[:, :, None]
    return tf.reduce_sum(values * policy, axis=1)


def gather_actions(values: tf.Tensor, actions: tf.Tensor) -> tf.Tensor:
    """Returns `values` (B, A, ...) at `actions`, averaged over any branches: (B, ...)."""
    return average_over_actions(values, encode_actions(actions, values.shape[1]))


def mask_q(q: tf.Tensor, mask: tf.Tensor | None) -> tf.Tensor:
    """Returns Q (B, A) with a very low value for each action that `mask` (B, A) excludes."""
    return q if mask is None else tf.where(mask, q, _ILLEGAL_Q)


def map_branches(
    function: Callable[[tf.Tensor], tf.Tensor], q: tf.Tensor, branch_sizes: Sequence[int]
) -> tf.Tensor:
    """Applies a function from (B, n) to (B, n) to each branch of `q` (B, A)."""
    if not branch_sizes:
        return function(q)
    return tf.concat([function(branch) for branch in tf.split(q, branch_sizes, axis=1)], axis=1)


def compute_greedy_policy(q: tf.Tensor, branch_sizes: Sequence[int] = ()) -> tf.Tensor:
    """Returns weights (B, A) that sum to 1, on the best action of each branch."""
    one_hot = map_branches(lambda x: tf.one_hot(tf.argmax(x, axis=1), x.shape[1]), q, branch_sizes)
    return one_hot / len(branch_sizes) if branch_sizes else one_hot


def compute_soft_policy(
    q: tf.Tensor, temperature: float, branch_sizes: Sequence[int] = ()
) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the softmax policy (B, A), and its entropy times `temperature` (B,)."""
    log_policy = map_branches(tf.nn.log_softmax, q / temperature, branch_sizes)
    policy = tf.exp(log_policy) / len(branch_sizes) if branch_sizes else tf.exp(log_policy)
    return policy, -temperature * average_over_actions(log_policy, policy)


def compute_munchausen_bonus(
    q_tm1: tf.Tensor, a_tm1: tf.Tensor, temperature: float, branch_sizes: Sequence[int] = ()
) -> tf.Tensor:
    """Returns the scaled, clipped log-probability (B,) of `a_tm1` (Vieillard et al. 2020)."""
    log_policy = temperature * map_branches(tf.nn.log_softmax, q_tm1 / temperature, branch_sizes)
    return tf.maximum(gather_actions(log_policy, a_tm1), _MIN_LOG_POLICY)


def compute_td_target(r_t: tf.Tensor, discount_t: tf.Tensor, value_t: tf.Tensor) -> tf.Tensor:
    """Returns `r_t + discount_t * value_t` (B, K), for `r_t` and `discount_t` shaped (B,)."""
    return r_t[:, None] + discount_t[:, None] * value_t


def huber_loss(error: tf.Tensor, delta: float) -> tf.Tensor:
    """Returns the loss whose gradient is `error` clipped to +-`delta`; for 0, `error` squared."""
    if not delta:
        return tf.square(error)
    magnitude = tf.abs(error)
    return tf.where(magnitude <= delta, 0.5 * error**2, delta * (magnitude - 0.5 * delta))


def project_distribution(
    returns: tf.Tensor, probabilities: tf.Tensor, support: tf.Tensor
) -> tf.Tensor:
    """Splits each return's probability between its two nearest atoms (Bellemare et al. 2017).

    `returns` and `probabilities` are (B, K), and `support` is (K,) and evenly spaced.
    """
    returns = tf.clip_by_value(returns, support[0], support[-1])
    distance = tf.abs(returns[:, None, :] - support[None, :, None]) / (support[1] - support[0])
    return tf.reduce_sum(tf.nn.relu(1.0 - distance) * probabilities[:, None, :], axis=2)


def quantile_huber_loss(
    quantiles: tf.Tensor, fractions: tf.Tensor, targets: tf.Tensor, delta: float
) -> tf.Tensor:
    """Returns the quantile regression loss (B,) for inputs (B, K) (Dabney et al. 2018)."""
    error = targets[:, None, :] - quantiles[:, :, None]
    magnitude = huber_loss(error, delta) / delta if delta else tf.abs(error)
    weight = tf.abs(fractions[:, :, None] - tf.cast(error < 0, tf.float32))
    return tf.reduce_sum(tf.reduce_mean(weight * magnitude, axis=2), axis=1)
