"""The content of a report page as plain data, and its rendering to self-contained HTML."""

import base64
import dataclasses
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import jinja2

from tfdqn.common.outputs import get_marker


class Table(NamedTuple):
    """A table of text and numbers. `row_colors` mark the first rows, as a legend for the plots."""

    header: Sequence[str]
    rows: Sequence[Sequence[object]]
    row_colors: Sequence[str] = ()


class Image(NamedTuple):
    """An embedded image: its alternative text, its encoded content, and "png" or "svg"."""

    description: str
    content: bytes
    image_format: str = "png"

    @property
    def data_uri(self) -> str:
        """The image as a `data:` URI."""
        subtype = "svg+xml" if self.image_format == "svg" else self.image_format
        return f"data:image/{subtype};base64,{base64.b64encode(self.content).decode()}"


@dataclasses.dataclass(frozen=True)
class Section:
    """A heading, a table, images and paragraphs, each optional. All text is escaped."""

    title: str = ""
    table: Table | None = None
    images: Sequence[Image] = ()
    paragraphs: Sequence[str] = ()


def render_page(sections: Sequence[Section]) -> str:
    """Returns an HTML document that needs no other file and runs no script."""
    return _load_template().render(sections=sections, marker=get_marker(".html"))


@functools.cache
def _load_template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["format_cell"] = _format_cell
    return environment.get_template("page.html")


def _format_cell(value: object) -> str:
    match value:
        case None:
            return ""
        case float():
            return f"{value:,.2f}"
        case int():
            return f"{value:,}"
        case _:
            return str(value)
