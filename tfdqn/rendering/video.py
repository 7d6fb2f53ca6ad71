"""Encodes RGB frames as MP4 or GIF, in constant memory."""

import contextlib
import os
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import numpy as np
from PIL import Image

from tfdqn.common.errors import TfdqnError
from tfdqn.common.outputs import StreamingOutput, get_marker, has_marker, translate_write_errors

_MAX_GIF_FPS = 50  # Browsers slow down any GIF with a higher frame rate.
_MAX_PALETTE_ERROR = 32  # Per color channel, out of 255.
_GIF_COMMENT_INTRODUCER, _GIF_BLOCK_TERMINATOR, _GIF_TRAILER = b"\x21\xfe", b"\x00", b"\x3b"
# Videos of tfdqn versions without the output marker are identified by the dashboard's layout.
_UNMARKED_HEIGHTS, _UNMARKED_MARGIN_COLOR = (452, 472), (17, 20, 27)


class VideoWriter(StreamingOutput):
    """A context manager that writes frames to `path`, whose suffix selects H.264 MP4 or GIF."""

    def __init__(self, path: Path, fps: float, overwrite: bool = False) -> None:
        if path.suffix.lower() not in (".mp4", ".gif"):
            raise TfdqnError(f"--video must end in .mp4 or .gif, not {path.name!r}.")
        super().__init__(path, overwrite, _is_generated_video)
        self._is_gif = path.suffix.lower() == ".gif"
        fps = min(fps, _MAX_GIF_FPS) if self._is_gif else fps
        self._frame_rate = Fraction(fps).limit_denominator(1000)
        self._stream: Any = None  # Opened by the first frame, which determines its size.
        self._palette: Image.Image | None = None

    def write_frame(self, rgb_frame: np.ndarray) -> None:
        """Appends a uint8 frame shaped (height, width, 3). MP4 needs an even height and width."""
        with translate_write_errors(self._file.path):
            if self._stream is None:
                self._open_stream(*rgb_frame.shape[:2])
            if self._is_gif:
                frame = self._quantize_frame(rgb_frame)
            else:
                frame = av.VideoFrame.from_ndarray(rgb_frame, "rgb24")
            self._stream.container.mux(self._stream.encode(frame))

    def _finalize(self) -> None:
        if self._stream is None:
            return
        with translate_write_errors(self._file.path):
            self._stream.container.mux(self._stream.encode())
            self._stream.container.close()
            if self._is_gif:
                _append_gif_comment(self._file.temporary_path, get_marker(".gif").encode())

    def _open_stream(self, height: int, width: int) -> None:
        # Browsers need H.264 in 4:2:0, and start playback sooner with the index at the front.
        options = {} if self._is_gif else {"movflags": "faststart"}
        container = av.open(f"file:{self._file.temporary_path}", "w", container_options=options)
        self._exit_stack.callback(_close_container, container)
        if self._is_gif:
            self._stream = container.add_stream("gif", self._frame_rate)
        else:
            container.metadata["comment"] = get_marker(".mp4")
            self._stream = container.add_stream("libx264", self._frame_rate, {"preset": "veryfast"})
        codec = self._stream.codec_context
        codec.width, codec.height = width, height
        codec.pix_fmt = "pal8" if self._is_gif else "yuv420p"

    def _quantize_frame(self, rgb_frame: np.ndarray) -> av.VideoFrame:
        """Reuses the palette while it is accurate, because delta encoding needs a constant one."""
        image = Image.fromarray(rgb_frame)
        indexed = self._palette and image.quantize(palette=self._palette, dither=Image.Dither.NONE)
        if not indexed or _compute_max_error(indexed, rgb_frame) > _MAX_PALETTE_ERROR:
            self._palette = image.quantize(256, Image.Quantize.FASTOCTREE)
            indexed = image.quantize(palette=self._palette, dither=Image.Dither.NONE)
        colors = np.reshape(indexed.getpalette() or [], (-1, 3))
        argb = np.full((256, 4), 255, np.uint8)
        argb[: len(colors), 1:] = colors
        argb[len(colors) :, 0] = 0
        return av.VideoFrame.from_ndarray((np.asarray(indexed), argb), "pal8")


def _compute_max_error(indexed: Image.Image, rgb_frame: np.ndarray) -> int:
    """Returns the largest channel error of a quantized frame, over every second row and column."""
    quantized = np.asarray(indexed.convert("RGB"))[::2, ::2].astype(np.int16)
    return int(np.abs(quantized - rgb_frame[::2, ::2]).max())


def _close_container(container: av.container.OutputContainer) -> None:
    with contextlib.suppress(OSError):  # Still open only if the video is being discarded.
        container.close()


def _append_gif_comment(path: Path, comment: bytes) -> None:
    """Inserts a comment block before the trailer. FFmpeg's GIF muxer writes no metadata."""
    block = _GIF_COMMENT_INTRODUCER + bytes([len(comment)]) + comment + _GIF_BLOCK_TERMINATOR
    with path.open("r+b") as file:
        file.seek(-len(_GIF_TRAILER), os.SEEK_END)
        file.write(block + _GIF_TRAILER)


def _is_generated_video(path: Path) -> bool:
    suffix = path.suffix.lower()
    if suffix == ".gif" and has_marker(path):
        return True
    try:
        with av.open(f"file:{path}", format=suffix[1:]) as container:
            if container.metadata.get("comment") == get_marker(suffix):
                return True
            rgb_frame = next(container.decode(video=0)).to_ndarray(format="rgb24")
    except av.FFmpegError, IndexError, StopIteration, UnicodeDecodeError:
        return False
    margin_error = np.abs(rgb_frame[:8] - np.array(_UNMARKED_MARGIN_COLOR)).max()
    return len(rgb_frame) in _UNMARKED_HEIGHTS and margin_error < 8
