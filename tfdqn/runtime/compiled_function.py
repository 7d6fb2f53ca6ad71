"""Calls a TensorFlow graph on NumPy arrays, with little overhead."""

import threading
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfdqn.common.arrays import ensure_aligned
from tfdqn.common.transitions import Arrays
from tfdqn.runtime.tensorflow_internals import get_flat_caller

type Tensors = dict[str, tf.Tensor]
_TRACE_LOCK = threading.Lock()  # Tracing Keras layers is not thread-safe.


class _Trace(NamedTuple):
    call: Callable[..., Any]
    input_names: list[str]
    captured_inputs: list[tf.Tensor]
    output_names: list[str]


class CompiledFunction:
    """A `tf.function` from named arrays to named arrays, traced per shape of its first input."""

    def __init__(self, function: Callable[[Tensors], Tensors], use_xla: bool) -> None:
        self._function = tf.function(function, jit_compile=use_xla, autograph=False)
        self._traces: dict[tuple[int, ...], _Trace] = {}

    def __call__(self, arrays: Mapping[str, np.ndarray]) -> Arrays:
        key = (len(arrays), *next(iter(arrays.values())).shape)
        if key not in self._traces:
            self._traces[key] = self._trace(arrays)
        call, input_names, captured_inputs, output_names = self._traces[key]
        # DLPack shares the arrays' memory, where tf.constant would copy it.
        inputs = [
            tf.experimental.dlpack.from_dlpack(ensure_aligned(arrays[name]).__dlpack__())
            for name in input_names
        ]
        outputs = call(*inputs, *captured_inputs)
        return {name: output.numpy() for name, output in zip(output_names, outputs, strict=False)}

    def _trace(self, arrays: Mapping[str, np.ndarray]) -> _Trace:
        # TensorFlow flattens a dict in the order of its sorted keys.
        specs = {
            name: tf.TensorSpec(arrays[name].shape, arrays[name].dtype) for name in sorted(arrays)
        }
        with _TRACE_LOCK:
            trace = self._function.get_concrete_function(specs)
        output_names = sorted(trace.structured_outputs)
        return _Trace(get_flat_caller(trace), list(specs), trace.captured_inputs, output_names)
