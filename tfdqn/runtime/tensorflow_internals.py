"""Every use of TensorFlow's private API. setup.cfg limits its version to the tested one."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf
from tensorflow.python.framework import config as private_config

# The public API can enable op determinism, but cannot query or disable it.
is_op_determinism_enabled: Callable[[], bool] = private_config.is_op_determinism_enabled
disable_op_determinism: Callable[[], None] = private_config.disable_op_determinism


def get_flat_caller(trace: tf.types.experimental.ConcreteFunction) -> Callable[..., Any]:
    """Returns a function from a trace's flat inputs and captures to its flat outputs.

    The public call matches signatures in Python, which takes longer than a small network does.
    """
    caller: Callable[..., Any] = trace.inference_fn.call_flat
    return caller
