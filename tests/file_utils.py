"""Helpers for tests of files on disk."""

import contextlib
import resource


def read_tree(directory):
    """Returns the content of every file under `directory` by path, and None for directories."""
    return {path: path.read_bytes() if path.is_file() else None for path in directory.rglob("*")}


@contextlib.contextmanager
def limit_file_size(byte_count):
    """Makes writes beyond `byte_count` fail in every library, as a full disk does."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (byte_count, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
