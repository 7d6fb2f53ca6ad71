"""Saves and restores variables with tf.train.Checkpoint."""

import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import tensorflow as tf

from tfdqn.common.errors import TfdqnError
from tfdqn.common.files import convert_os_errors
from tfdqn.runtime.host_state import preserve_root_logger
from tfdqn.runtime.io_errors import raise_as_os_error

type Variables = Mapping[str, Sequence[tf.Variable]]  # Variable groups by checkpoint key.
_FILE_PREFIX = "tensors"


def write_variables(variables: Variables, directory: Path) -> None:
    """Writes `directory`/tensors.*. Raises `TfdqnError` if any value is not finite."""
    for name, group in variables.items():
        if not all(np.isfinite(variable.numpy()).all() for variable in group):
            raise TfdqnError(
                f"The {name} variables became NaN or infinite. Try a lower --lr with a new --tag."
            )
    with raise_as_os_error(), preserve_root_logger():
        _make_tf_checkpoint(variables).write(str(directory / _FILE_PREFIX))


def read_variables(variables: Variables, tensor_files: Mapping[str, bytes]) -> None:
    """Assigns `variables` from the contents of the files that `write_variables` wrote.

    The files may hold additional groups, and may lack a group that is empty in `variables`.
    """
    # TensorFlow treats a path as a glob pattern, so it cannot read from a run named "try [1]".
    with (
        convert_os_errors("copy a checkpoint to", Path("$TMPDIR")),
        tempfile.TemporaryDirectory() as directory,
    ):
        for name, data in tensor_files.items():
            (Path(directory) / Path(name).name).write_bytes(data)
        prefix = str(Path(directory) / _FILE_PREFIX)
        _check_shapes(variables, dict(tf.train.list_variables(prefix)))
        _make_tf_checkpoint(variables).read(prefix).expect_partial()


def _check_shapes(variables: Variables, saved_shapes: Mapping[str, list[int]]) -> None:
    """Needed because Checkpoint.read silently accepts missing and surplus variables."""
    for name, group in variables.items():
        saved_count = sum(key.startswith(f"{name}/") for key in saved_shapes)
        mismatches = []
        if saved_count != len(group):
            mismatches.append(f"expected {len(group)} variables, got {saved_count}")
        for index, variable in enumerate(group):
            shape = saved_shapes.get(f"{name}/{index}/.ATTRIBUTES/VARIABLE_VALUE")
            if shape != list(variable.shape):
                mismatches.append(f"expected shape {list(variable.shape)}, got {shape}")
        if mismatches:
            raise TfdqnError(
                f"The checkpoint's {name} variables do not match this agent: {mismatches[0]}. "
                "Use the observations, actions, network and optimizer of that run."
            )


def _make_tf_checkpoint(variables: Variables) -> tf.train.Checkpoint:
    return tf.train.Checkpoint(**{name: list(group) for name, group in variables.items()})
