"""A TensorBoard event file whose content is saved in checkpoints.

It is written with the public `tf.io.TFRecordWriter` and event protos. `tf.summary` puts the host
name in the file name, cannot continue a file from a checkpoint, and takes 4.9 ms for the nine
scalars of an episode (0.1 ms when batched in a `tf.function`), against 0.02 ms.
"""

import io
import itertools
import logging
import tempfile
import textwrap
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from PIL import Image
from tensorboard.plugins.hparams import api as hparams

from tfdqn.common.log_files import list_event_files, make_event_file_name
from tfdqn.config import flag_files
from tfdqn.config.redaction import redact_settings
from tfdqn.config.settings import format_value
from tfdqn.runtime.io_errors import raise_as_os_error

_HEADER_RECORD_COUNT = 3  # The file version, the settings as text, and HParams; in every format.
_HISTOGRAM_BIN_COUNT = 20
_Event, _Summary = tf.compat.v1.Event, tf.compat.v1.Summary

_log = logging.getLogger(__name__)


class TensorBoardLog:
    """A new event file in `directory`, which replaces those that tfdqn wrote before.

    It starts with the redacted `settings`, followed by the events of `chunks`, the content of an
    earlier file. That file's settings are dropped, because formats 1 to 3 did not redact them.
    """

    def __init__(
        self, directory: Path, settings: Mapping[str, Any], chunks: Iterable[bytes]
    ) -> None:
        # A running TensorBoard never rereads a file, so a resume needs a new file name.
        for stale_path in list_event_files(directory):
            stale_path.unlink()
        path = directory / make_event_file_name()
        with raise_as_os_error():
            self._writer = tf.io.TFRecordWriter(str(path))
            self._write_header(redact_settings(settings), directory.name)
            for record in itertools.islice(_read_records(chunks), _HEADER_RECORD_COUNT, None):
                self._writer.write(record)
            self._writer.flush()
        self.file = path.open("rb")

    def write_scalars(self, step: int, values: Mapping[str, float | None]) -> None:
        """Appends one event with `values` by tag, omitting those that are None."""
        event = _Event(wall_time=time.time(), step=step)
        for tag, value in values.items():
            if value is not None:
                event.summary.value.add(tag=tag, simple_value=value)
        self._write_event(event)

    def write_histogram(self, step: int, tag: str, values: np.ndarray) -> None:
        """Appends a histogram of the finite elements of `values`, if there are any."""
        finite = values[np.isfinite(values)].astype(np.float64)
        if not finite.size:
            return
        # With only a bin count, np.histogram fails on large values that are all equal.
        edges = np.linspace(finite.min(), finite.max(), _HISTOGRAM_BIN_COUNT + 1)
        counts, _ = np.histogram(finite, edges)
        histogram = tf.compat.v1.HistogramProto(
            min=edges[0], max=edges[-1], num=finite.size, bucket_limit=edges[1:], bucket=counts
        )
        self._write_value(step, tag=tag, histo=histogram)

    def write_clip(self, step: int, tag: str, rgb_frames: Sequence[np.ndarray], fps: float) -> None:
        """Appends an animated GIF of `rgb_frames`, each uint8 [height, width, 3]."""
        first, *rest = map(Image.fromarray, rgb_frames)
        gif = io.BytesIO()
        first.save(gif, "GIF", save_all=True, append_images=rest, duration=1000 / fps, loop=0)
        image = _Summary.Image(height=first.height, width=first.width, colorspace=3)
        image.encoded_image_string = gif.getvalue()
        self._write_value(step, tag=tag, image=image)

    def flush(self) -> None:
        """Passes buffered events to the operating system."""
        with raise_as_os_error():
            self._writer.flush()

    def close(self) -> None:
        """Flushes and closes the file."""
        self.file.close()
        with raise_as_os_error():
            self._writer.close()

    def _write_header(self, settings: Mapping[str, Any], run_name: str) -> None:
        self._write_event(_Event(wall_time=time.time(), file_version="brain.Event:2"))
        # Indented text is a Markdown code block, so users' strings are not interpreted.
        text = tf.make_tensor_proto(textwrap.indent(flag_files.render(settings), "    "))
        metadata = {"plugin_data": {"plugin_name": "text"}}
        self._write_value(0, tag="settings", tensor=text, metadata=metadata)
        values = {
            name: value if isinstance(value, int | float | str) else format_value(value)
            for name, value in settings.items()
        }
        serialized = hparams.hparams_pb(values, trial_id=run_name).SerializeToString()
        self._write_event(_Event(wall_time=time.time(), summary=_Summary.FromString(serialized)))

    def _write_value(self, step: int, **fields: Any) -> None:
        event = _Event(wall_time=time.time(), step=step)
        event.summary.value.add(**fields)
        self._write_event(event)

    def _write_event(self, event: Any) -> None:
        with raise_as_os_error():
            self._writer.write(event.SerializeToString())


def _read_records(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Yields the serialized events of the file whose content is `chunks`."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "records")
        with path.open("wb") as file:
            file.writelines(chunks)
        if not path.stat().st_size:
            return
        try:
            for records in tf.data.TFRecordDataset(str(path)).batch(256).as_numpy_iterator():
                yield from records
        except tf.errors.DataLossError:
            _log.warning("The event file was modified during training, so its end is dropped.")
