"""Serializes a Keras model as a Keras archive, a SavedModel, a LiteRT model or an ONNX model."""

import contextlib
import inspect
import io
import re
import tempfile
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tfdqn.common.outputs import translate_write_errors
from tfdqn.runtime import initialization

if TYPE_CHECKING:
    import keras
    import tensorflow as tf

SAVED_MODEL_FILES = (
    "variables/variables.data-00000-of-00001",
    "variables/variables.index",
    "fingerprint.pb",
    "saved_model.pb",
)
_ONNX_OPSET = 17


def serialize_model(model: keras.Model, model_format: str) -> dict[str, bytes]:
    """Returns the content of each file by its relative path, which is "" for a single file.

    Args:
        model: A functional model with one named input or a dict of them, and a dict of outputs.
        model_format: "keras", "savedmodel", "litert" or "onnx".
    """
    # The converters print their progress. They run in the system's temporary directory, because
    # TensorFlow interprets [ and * in a user's path as glob patterns.
    with (
        contextlib.redirect_stdout(io.StringIO()),
        initialization.suppress_stderr(),
        warnings.catch_warnings(action="ignore"),
        tempfile.TemporaryDirectory() as directory,
    ):
        return _SERIALIZERS[model_format](model, Path(directory))


def check_loadable(contents: dict[str, bytes], model_format: str) -> None:
    """Raises the library's error if it could not load the result of `serialize_model`.

    Keras saves layers whose code it cannot restore, and tf2onnx emits operators that ONNX lacks.
    """
    if model_format == "onnx":
        import onnx

        onnx.checker.check_model(contents[""])
    elif model_format == "keras":
        import keras

        with tempfile.TemporaryDirectory() as directory, initialization.seed_keras(0):
            path = Path(directory) / "policy.keras"
            with translate_write_errors(path):
                path.write_bytes(contents[""])
            keras.saving.load_model(path, compile=False, safe_mode=True)


def _serialize_keras(model: keras.Model, directory: Path) -> dict[str, bytes]:
    path = directory / "policy.keras"
    with translate_write_errors(path):
        model.save(path)
    return {"": path.read_bytes()}


def _serialize_saved_model(model: keras.Model, directory: Path) -> dict[str, bytes]:
    _write_saved_model(model, directory)
    paths = [path for path in sorted(directory.rglob("*")) if path.is_file()]
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}


def _serialize_litert(model: keras.Model, directory: Path) -> dict[str, bytes]:
    import tensorflow as tf

    _write_saved_model(model, directory)
    return {
        "": tf.lite.TFLiteConverter.from_saved_model(str(directory), ["serving_default"]).convert()
    }


def _serialize_onnx(model: keras.Model, directory: Path) -> dict[str, bytes]:
    import onnx
    import tf2onnx

    serve = _build_serving_function(model)
    proto, _ = tf2onnx.convert.from_function(serve, serve.input_signature, opset=_ONNX_OPSET)
    # TensorFlow lowercases input names and replaces their punctuation, so aliases restore them.
    for graph_input, spec in zip(proto.graph.input, serve.input_signature, strict=True):
        if graph_input.name != spec.name:
            alias = onnx.helper.make_node("Identity", [spec.name], [graph_input.name])
            proto.graph.node.insert(0, alias)
            graph_input.name = spec.name
    return {"": proto.SerializeToString()}


def _write_saved_model(model: keras.Model, directory: Path) -> None:
    import keras
    import tensorflow as tf

    serve = _build_serving_function(model)
    serve.get_concrete_function()
    archive = keras.export.ExportArchive()
    archive.track(model)
    archive.add_endpoint("serve", serve)
    with translate_write_errors(directory, tf.errors.OpError):
        archive.write_out(str(directory), verbose=False)


def _build_serving_function(model: keras.Model) -> tf.types.experimental.PolymorphicFunction:
    """Returns a tf.function that takes one argument per input, by position or by name."""
    import tensorflow as tf

    has_input_dict = isinstance(model.input, dict)
    inputs = model.input if has_input_dict else {model.input.name: model.input}

    def serve(*tensors: tf.Tensor) -> Any:
        return model(dict(zip(inputs, tensors, strict=True)) if has_input_dict else tensors[0])

    # A SavedModel stores the Python signature, whose parameter names must be identifiers.
    serve.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
        [
            inspect.Parameter(re.sub(r"\W", "_", name), inspect.Parameter.POSITIONAL_OR_KEYWORD)
            for name in inputs
        ]
    )
    specs = [tf.TensorSpec(tensor.shape, tensor.dtype, name) for name, tensor in inputs.items()]
    return tf.function(serve, input_signature=specs, autograph=False)


_SERIALIZERS = {
    "keras": _serialize_keras,
    "savedmodel": _serialize_saved_model,
    "litert": _serialize_litert,
    "onnx": _serialize_onnx,
}
