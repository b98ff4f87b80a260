"""An H.264 file in which each frame keeps its time."""

import contextlib
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from ssd_jax.inference.video import import_av

if TYPE_CHECKING:
    from av import VideoFrame

_TICKS = 16  # in a frame's usual time, for the phones and cameras whose rate varies
_LONGEST_SIDE = 16_384  # that x264 takes
_BT601 = 6  # FFmpeg's number for the matrix that it converts with. Unless told, players guess.
# A slower preset halves the file, but takes its time from the network.
_OPTIONS = {"preset": "ultrafast", "crf": "23"}


def to_video_frame(picture: Image.Image) -> "VideoFrame":
    """In the one layout of colours that every player knows, which needs even sides."""
    picture.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    width, height = (side + side % 2 for side in picture.size)
    frame = import_av().VideoFrame.from_numpy_buffer(np.asarray(picture), "rgb24")
    return frame.reformat(width, height, "yuv420p", threads=1)


class VideoFile:
    """Frames of another size than the file's are scaled to it."""

    def __init__(self, path: Path, rate: Fraction, width: int, height: int) -> None:
        rate = rate.limit_denominator(1001) or rate
        self._container = import_av().open(f"file:{path}", "w")
        self._stream = self._container.add_stream("libx264", rate, _OPTIONS)
        self._stream.width, self._stream.height = width, height
        self._stream.codec_context.colorspace = _BT601
        self._stream.codec_context.time_base = self._tick = 1 / (rate * _TICKS)
        self._last = -1

    def add(self, frame: "VideoFrame", time: float) -> None:
        self._last = max(round(time / self._tick), self._last + 1)
        frame.pts, frame.time_base, frame.duration = self._last, self._tick, _TICKS
        self._container.mux(self._stream.encode(frame))

    def finish(self) -> None:
        self._container.mux(self._stream.encode())
        self._container.close()

    def close(self) -> None:
        """After an error, of which a second one would say nothing new."""
        with contextlib.suppress(import_av().FFmpegError):
            self._container.close()
