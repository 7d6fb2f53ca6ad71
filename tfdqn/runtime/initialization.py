"""Initializes and configures TensorFlow. Importing this module does not import TensorFlow."""

import contextlib
import os
import random
import sys
from collections.abc import Iterator
from pathlib import Path

from tfdqn.common.errors import TfdqnError
from tfdqn.runtime import host_state, system


def initialize_tensorflow(threads: int) -> None:
    """Imports TensorFlow quietly and sizes its thread pools, unless it has already run."""
    is_first_import = "tensorflow" not in sys.modules
    with contextlib.ExitStack() as exit_stack:
        exit_stack.enter_context(host_state.preserve_environ())
        exit_stack.enter_context(host_state.preserve_random_state())
        exit_stack.enter_context(host_state.preserve_root_logger())
        if is_first_import:  # TensorFlow and Keras read these variables once.
            if system.has_avx2():  # oneDNN is the default on newer CPUs only, but is faster here.
                os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
            os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
            os.environ["KERAS_BACKEND"] = "tensorflow"
            exit_stack.enter_context(suppress_stderr())
        import keras
        import tensorflow as tf

        with contextlib.suppress(RuntimeError):  # Raised once TensorFlow has run an operation.
            # Threads within an operation would change its sums; see networks/shards.py.
            tf.config.threading.set_intra_op_parallelism_threads(1)
            tf.config.threading.set_inter_op_parallelism_threads(threads)
            for gpu in tf.config.list_physical_devices("GPU"):
                tf.config.experimental.set_memory_growth(gpu, True)
        if is_first_import:  # XLA logs its first compilation at any log level.
            tf.function(lambda: tf.zeros(()), jit_compile=True, autograph=False)()
    if keras.backend.backend() != "tensorflow":
        raise TfdqnError(
            f"Keras uses the {keras.backend.backend()} backend. Set KERAS_BACKEND=tensorflow."
        )


def has_gpu() -> bool:
    """Returns whether a GPU is visible to TensorFlow."""
    import tensorflow as tf

    return bool(tf.config.get_visible_devices("GPU"))


@contextlib.contextmanager
def deterministic_ops() -> Iterator[None]:
    """Enables deterministic GPU operations, and restores the host's setting on exit.

    Left enabled, the setting makes the host's unseeded random operations raise an error.
    """
    import tensorflow as tf

    from tfdqn.runtime import tensorflow_internals

    if not has_gpu() or tensorflow_internals.is_op_determinism_enabled():
        yield
        return
    tf.config.experimental.enable_op_determinism()
    try:
        yield
    finally:
        tensorflow_internals.disable_op_determinism()


def cache_onednn_primitives() -> contextlib.AbstractContextManager[None]:
    """Returns a context in which TensorFlow reuses the oneDNN primitives of convolution gradients.

    By default it recreates them at every call. It reads the variable at the first such call.
    """
    return host_state.set_environ_defaults({"TF_MKL_OPTIMIZE_PRIMITIVE_MEMUSE": "0"})


@contextlib.contextmanager
def seed_keras(seed: int) -> Iterator[None]:
    """Seeds the layers created in the context, and restores the host's random state on exit."""
    with host_state.preserve_random_state():
        random.seed(seed)  # Keras seeds each unseeded initializer from the random module.
        yield


@contextlib.contextmanager
def suppress_stderr() -> Iterator[None]:
    """Discards writes to file descriptor 2, such as native log lines that ignore the log level."""
    with contextlib.suppress(AttributeError, OSError, ValueError):  # None, broken or closed.
        sys.stderr.flush()
    # If descriptor 2 is closed, this open reuses it, so os.dup(2) succeeds.
    with Path(os.devnull).open("w") as null_device:
        saved_descriptor = os.dup(2)
        try:
            os.dup2(null_device.fileno(), 2)
            yield
        finally:
            os.dup2(saved_descriptor, 2)
            os.close(saved_descriptor)
