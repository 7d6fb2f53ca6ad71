"""Converts the errors of TensorFlow's file operations to Python's."""

import contextlib
from collections.abc import Iterator

import tensorflow as tf


@contextlib.contextmanager
def raise_as_os_error() -> Iterator[None]:
    """Raises a `tf.errors.OpError` as an `OSError` with only the operating system's message."""
    try:
        yield
    except tf.errors.OpError as error:
        # The format is "<file name>; <strerror> [Op:<operation>]".
        cause = error.message.partition("\n")[0].rpartition("; ")[2].partition(" [Op:")[0]
        raise OSError(cause) from None
