"""Reads a run's CSV logs as columns."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pyarrow
import pyarrow.csv

from tfdqn.common.errors import CorruptFileError

type Columns = dict[str, np.ndarray]


def read_columns(path: Path, column_types: Mapping[str, str]) -> Columns:
    """Returns columns shaped (rows,), from a log that may be in progress. Empty cells become NaN.

    Args:
        path: The CSV file.
        column_types: The Arrow type of each column to read, such as "int64".
    """
    options = pyarrow.csv.ConvertOptions(
        include_columns=list(column_types), column_types=dict(column_types)
    )
    try:
        content = path.read_bytes()
        complete_rows = content[: content.rfind(b"\n") + 1]  # A trainer may be writing the last.
        table = pyarrow.csv.read_csv(pyarrow.py_buffer(complete_rows), convert_options=options)
    except (FileNotFoundError, KeyError, pyarrow.ArrowException) as error:
        raise CorruptFileError(
            f"Cannot read {path}: {error}. Running its training command again rewrites it."
        ) from None
    # Arrays that share Arrow's memory are read-only.
    return {name: table[name].to_numpy().copy() for name in column_types}
