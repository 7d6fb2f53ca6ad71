"""An append-only CSV file whose content is saved in checkpoints."""

import csv
import io
import re
from collections.abc import Iterable
from pathlib import Path

from tfdqn.common.files import write_atomically

# Spreadsheets in some locales also start a cell after a semicolon or a tab.
_FORMULA_START = re.compile(r"(^|[;\t\r\n])(?=[\s\"]*[=+\-@])")


class CsvLog:
    """A CSV file that is replaced with `chunks` and then opened for appending."""

    def __init__(self, path: Path, chunks: Iterable[bytes]) -> None:
        write_atomically(path, chunks)
        self.file = path.open("a+b")
        self._text = io.TextIOWrapper(self.file, encoding="utf-8", newline="")
        self._writer = csv.writer(self._text, lineterminator="\n")

    def write_row(self, values: Iterable[object]) -> None:
        """Appends a row. None is an empty cell, and floats have 9 significant digits."""
        self._writer.writerow(map(_format_cell, values))

    def flush(self) -> None:
        """Passes buffered rows to the operating system."""
        self._text.flush()

    def close(self) -> None:
        """Flushes and closes the file."""
        self._text.close()


def escape_formulas(text: str) -> str:
    """Inserts an apostrophe wherever a spreadsheet would start to evaluate `text` as a formula."""
    return _FORMULA_START.sub(r"\1'", text)


def _format_cell(value: object) -> object:
    if isinstance(value, str):
        return escape_formulas(value)
    return f"{value:.9g}" if isinstance(value, float) else value
