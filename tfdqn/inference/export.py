"""The `export` command: writes a policy as a standalone model, with a JSON description."""

import contextlib
import functools
import hashlib
import json
import os
import textwrap
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from tfdqn.agent.policy import Policy
from tfdqn.common.errors import TfdqnError, require_extra
from tfdqn.common.outputs import OutputTransaction, get_marker, has_marker
from tfdqn.inference.loading import load_policy
from tfdqn.inference.model_formats import SAVED_MODEL_FILES, check_loadable, serialize_model
from tfdqn.inference.portable_model import build_portable_model, describe_policy
from tfdqn.inference.run_reference import RunReference
from tfdqn.runtime.host_state import preserve_root_logger

if TYPE_CHECKING:
    import keras

_DEFAULT_NAMES = {
    "keras": "policy.keras",
    "savedmodel": "policy_savedmodel",
    "litert": "policy.tflite",
    "onnx": "policy.onnx",
}
_FORMATS_BY_SUFFIX = {".tflite": "litert", ".onnx": "onnx"}
# Descriptions written by tfdqn versions without the output marker have exactly these keys.
_UNMARKED_DESCRIPTION_KEYS = {"game", "step", "input", "outputs", "actions", "preprocessing"}


class ExportPaths(NamedTuple):
    """The paths of an exported model (a directory for a SavedModel) and of its description."""

    model: Path
    description: Path

    def __fspath__(self) -> str:
        return str(self.model)


@preserve_root_logger()
def export_policy(
    run: RunReference,
    output: str | os.PathLike[str] | None,
    model_format: str | None,
    overwrite: bool,
) -> ExportPaths:
    """Writes a policy as a model, and its description as `<model>.json`. See `tfdqn.export`."""
    output = os.fspath(output or "")
    if not model_format and output in _DEFAULT_NAMES:
        raise TfdqnError(
            f"{output!r} is a format, not a path. Call export(run, format={output!r})."
        )
    model_format = model_format or _FORMATS_BY_SUFFIX.get(Path(output).suffix.lower(), "keras")
    if model_format not in _DEFAULT_NAMES:
        raise TfdqnError(f"The format must be {', '.join(_DEFAULT_NAMES)}, not {model_format!r}.")
    weights = run.find_weights()
    if model_format == "onnx":
        require_extra("onnx", "tf2onnx")
    model_path = _get_model_path(run.directory, output, model_format)
    description_path = model_path.with_name(f"{model_path.name}.json")
    is_generated_model = functools.partial(_is_generated_model, description_path=description_path)

    with OutputTransaction(overwrite) as transaction:
        names = SAVED_MODEL_FILES if model_format == "savedmodel" else ("",)
        files = {name: transaction.add(model_path / name, is_generated_model) for name in names}
        description_file = transaction.add(description_path, _is_generated_description)

        policy = load_policy(run, weights)
        model, contents = _convert_policy(policy, model_format)
        checksums = {}
        for name, content in contents.items():
            file = files.get(name) or transaction.add(model_path / name, is_generated_model)
            file.write_bytes(content)
            checksums[name or model_path.name] = hashlib.sha256(content).hexdigest()
        description = {
            "generator": get_marker(".json"),
            **describe_policy(policy, model),
            "sha256": checksums,
        }
        description_file.write_bytes(f"{json.dumps(description, indent=2)}\n".encode())
    return ExportPaths(model_path, description_path)


def _convert_policy(policy: Policy, model_format: str) -> tuple[keras.Model, dict[str, bytes]]:
    """Returns the portable model, and the content of its files."""
    model = build_portable_model(policy, model_format)
    if policy.network.torso is None:
        return model, serialize_model(model, model_format)
    try:
        contents = serialize_model(model, model_format)
        check_loadable(contents, model_format)
    except TfdqnError:
        raise
    except Exception as error:  # The converters raise many types for an unsupported layer.
        cause = textwrap.shorten(str(error), 200)
        remedy = "Build it from built-in Keras layers other than Lambda"
        if model_format != "savedmodel":
            remedy += ", or use the savedmodel format, which stores any TensorFlow operation"
        raise TfdqnError(
            f"The custom network cannot be exported as {model_format} ({cause}). {remedy}."
        ) from error
    return model, contents


def _get_model_path(run_dir: Path, output: str, model_format: str) -> Path:
    path = Path(output).expanduser()
    if not output:
        return run_dir / _DEFAULT_NAMES[model_format]
    if output.endswith(("/", os.sep)):
        return path / _DEFAULT_NAMES[model_format]
    if model_format == "savedmodel" and (path / "saved_model.pb").is_file():
        return path.resolve() if path.name in ("", "..") else path
    if path.is_dir():
        return path / _DEFAULT_NAMES[model_format]
    if model_format == "keras" and path.suffix != ".keras":
        raise TfdqnError(f"--output must end in .keras for Keras to load it, not {path.name!r}.")
    return path


def _read_description(path: Path) -> dict[str, Any]:
    """Returns the content of a description that tfdqn wrote, and {} for any other path."""
    with contextlib.suppress(ValueError):
        description = json.loads(path.read_bytes()) if path.is_file() else None
        if isinstance(description, dict) and (
            has_marker(path) or description.keys() == _UNMARKED_DESCRIPTION_KEYS
        ):
            return description
    return {}


def _is_generated_description(path: Path) -> bool:
    return bool(_read_description(path))


def _is_generated_model(path: Path, description_path: Path) -> bool:
    """Returns whether the description lists the checksum of the model file at `path`.

    A marker inside the model would survive a user's fine-tuning or quantization of it.
    """
    if not (description := _read_description(description_path)):
        return False
    if "sha256" in description:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest() in str(description["sha256"])
    # Versions without checksums wrote the description immediately after the model. The negative
    # bound allows for a copy of the directory, which can reverse that order.
    delay_seconds = description_path.stat().st_mtime - path.stat().st_mtime
    return -0.5 < delay_seconds < 60
