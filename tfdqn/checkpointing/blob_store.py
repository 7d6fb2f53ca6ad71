"""Content-addressed storage for the arrays and byte streams in a run's state."""

import base64
import contextlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from tfdqn.common import files
from tfdqn.common.errors import CorruptFileError

_MAX_INLINE_BYTES = 2**14
_BLOB_FILE_NAME = re.compile(r"[0-9a-f]{32}|\.[0-9a-f]{32}\.partial")


class BlobStore:
    """A directory of blobs, each named by its checksum.

    An unchanged blob is not written again, which makes every save incremental.
    """

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        # An existing file can be corrupt, so only blobs written or read by this object are reused.
        self._verified: set[str] = set()

    def pack(self, state: Any) -> tuple[Any, set[str]]:
        """Stores the arrays and byte iterators in `state` as blobs.

        Returns `state` as JSON-serializable data, and the names of the blobs that it references.
        """
        self._directory.mkdir(parents=True, exist_ok=True)
        self._verified &= {path.name for path in self._directory.iterdir()}
        blob_names: set[str] = set()
        packed = self._pack_value(state, blob_names)
        files.sync_directory(self._directory)
        return packed, blob_names

    def unpack(self, packed: Any) -> Any:
        """Inverts `pack`. Tuples become lists, and byte iterators read their blobs lazily."""
        if isinstance(packed, list):
            return [self.unpack(item) for item in packed]
        if not isinstance(packed, dict):
            return packed
        if "$pieces" in packed:
            return map(self.read_blob, packed["$pieces"])
        if "$base64" in packed:
            return iter([base64.b64decode(packed["$base64"])])
        if "$array" in packed:
            array = np.empty(packed["shape"], _parse_numeric_dtype(packed["dtype"]))
            view, end = _view_as_bytes(array), 0
            for chunk in self.unpack(packed["$array"]):
                view[end : (end := end + len(chunk))] = chunk
            return array
        return {key: self.unpack(value) for key, value in packed.items()}

    def read_blob(self, name: str) -> bytes:
        """Returns the content of a blob, or raises `CorruptFileError`."""
        data = read_verified_file(self._directory / name, name)
        self._verified.add(name)
        return data

    def remove_unreferenced(self, referenced_names: set[str]) -> None:
        """Removes every blob that is not in `referenced_names`. Other files are kept."""
        for path in files.list_directory(self._directory):
            if _BLOB_FILE_NAME.fullmatch(path.name) and path.name not in referenced_names:
                # Windows cannot remove a file that a reader has open; the next save retries.
                with contextlib.suppress(PermissionError):
                    path.unlink()
        files.remove_directory_if_empty(self._directory)

    def _pack_value(self, value: Any, blob_names: set[str]) -> Any:
        if isinstance(value, dict):
            if not all(isinstance(key, str) for key in value):
                raise TypeError(f"State keys must be strings, got {list(value)[:3]}.")
            return {key: self._pack_value(item, blob_names) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self._pack_value(item, blob_names) for item in value]
        if isinstance(value, Iterator):
            return {"$pieces": [self._write_blob(chunk, blob_names) for chunk in value]}
        if isinstance(value, np.ndarray):
            dtype = _parse_numeric_dtype(value.dtype.str)
            view = _view_as_bytes(np.ascontiguousarray(value))
            data: Any
            if len(view) <= _MAX_INLINE_BYTES:
                data = {"$base64": base64.b64encode(view).decode()}
            else:
                starts = range(0, len(view), files.CHUNK_BYTES)
                chunks = (view[start : start + files.CHUNK_BYTES] for start in starts)
                data = self._pack_value(chunks, blob_names)
            return {"$array": data, "dtype": dtype.str, "shape": value.shape}
        return value.item() if isinstance(value, np.generic) else value

    def _write_blob(self, chunk: bytes | memoryview, blob_names: set[str]) -> str:
        name = files.compute_checksum(chunk)
        if name not in self._verified:
            files.write_atomically(self._directory / name, [chunk])
            self._verified.add(name)
        blob_names.add(name)
        return name


def read_required_file(path: Path) -> bytes:
    """Returns the content of `path`, or raises `CorruptFileError` if it is missing."""
    with files.convert_os_errors("read", path):
        try:
            return path.read_bytes()
        except FileNotFoundError, NotADirectoryError:
            raise CorruptFileError(f"{path} is missing.") from None


def read_verified_file(path: Path, expected_checksum: str) -> bytes:
    """Returns the content of `path`, or raises `CorruptFileError` if it is missing or modified."""
    data = read_required_file(path)
    if (actual_checksum := files.compute_checksum(data)) != expected_checksum:
        raise CorruptFileError(
            f"Checksum mismatch in {path}: expected {expected_checksum}, got {actual_checksum}."
        )
    return data


def _parse_numeric_dtype(name: str) -> np.dtype:
    """Rejects object arrays, whose bytes are pointers, and every other non-numeric dtype."""
    dtype = np.dtype(name)
    if dtype.kind not in "biuf":
        raise CorruptFileError(f"Arrays in a checkpoint must be numeric, got dtype {dtype}.")
    return dtype


def _view_as_bytes(array: np.ndarray) -> memoryview:
    return array.reshape(-1).view(np.uint8).data
