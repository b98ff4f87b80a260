"""The formats that are images: each image or video with its boxes drawn, and crops."""

import contextlib
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from ssd_jax.data.discovery.outputs import DRAWN_SIGNATURE
from ssd_jax.drawing.boxes import draw_prediction
from ssd_jax.inference.frames import import_av
from ssd_jax.inference.sources import is_video
from ssd_jax.metrics.result_writers import folder_names
from ssd_jax.results.output import ImageResult, Output

if TYPE_CHECKING:
    from av import VideoFrame

LONGEST_SIDE = 65_500  # that libjpeg writes


_TICKS = 16  # in a frame's usual time, for the phones and cameras whose rate varies
_LONGEST_VIDEO_SIDE = 16_384  # that x264 takes
_BT601 = 6  # FFmpeg's number for the matrix that it converts with. Unless told, players guess.
# A slower preset halves the file, but takes its time from the network.
_OPTIONS = {"preset": "ultrafast", "crf": "23"}


def save_signed(image: Image.Image, path: Path) -> None:
    """Writes a JPEG with a comment that marks it as ours, so that it is never read as data."""
    image.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
    image.save(path, quality=92, comment=DRAWN_SIGNATURE)


class DrawnImages(Output):
    """Writes each image as a JPEG with its boxes drawn, and each video as an MP4."""

    kind = "pictures"

    _video: "VideoFile | None" = None
    _video_name = ""

    def claims(self) -> Iterator[str]:
        for path, names in self.job.names.items():
            yield f"{names.nested}.{'mp4' if path is None or is_video(path) else 'jpg'}"

    def prepare(self, result: ImageResult) -> "VideoFrame | None":
        shown = result.prediction if result.objects is None else self.kept(result.objects)
        image = draw_prediction(result.frame.pixels, shown)
        if result.frame.rate:
            return to_video_frame(image)
        save_signed(image, self.place(f"{result.name}.jpg"))
        return None

    def add(self, result: ImageResult, prepared: "VideoFrame | None") -> None:
        if prepared is None or not result.frame.rate:
            return
        if not self._video or self._video_name != result.names.nested:
            self.finish()
            self._video_name = result.names.nested
            path, rate = self.place(f"{self._video_name}.mp4"), result.frame.rate / self.job.every
            self._video = VideoFile(path, rate, prepared.width, prepared.height)
            self.resources.callback(self._video.close)
        self._video.add(prepared, result.frame.time or 0)

    def finish(self) -> None:
        if self._video:
            self._video.finish()
        self.resources.close()


class Crops(Output):
    """Writes each detection as an image of its own, in a folder for its class."""

    kind = "crops"

    def begin(self) -> None:
        self._folders = folder_names(self.job.classes)

    def prepare(self, result: ImageResult) -> None:
        found = result.prediction
        last = np.array(found.size[::-1]) - 1
        starts = np.floor(found.boxes[:, :2]).clip(0, last).astype(int)
        ends = np.maximum(np.ceil(found.boxes[:, 2:]).astype(int), starts + 1)
        for rank, name in enumerate(found.names):
            (left, top), (right, bottom) = starts[rank], ends[rank]
            crop = Image.fromarray(result.frame.pixels[top:bottom, left:right])
            save_signed(crop, self.place(f"crops/{self._folders[name]}/{result.stem}_{rank}.jpg"))


def to_video_frame(image: Image.Image) -> "VideoFrame":
    """Returns an image as a YUV 4:2:0 frame with even sides, which every player can read."""
    image.thumbnail((_LONGEST_VIDEO_SIDE, _LONGEST_VIDEO_SIDE))
    width, height = (side + side % 2 for side in image.size)
    frame = import_av().VideoFrame.from_numpy_buffer(np.asarray(image), "rgb24")
    return frame.reformat(width, height, "yuv420p", threads=1)


class VideoFile:
    """Writes H.264 in which each frame keeps its time. Frames are scaled to the file's size."""

    def __init__(self, path: Path, rate: Fraction, width: int, height: int) -> None:
        rate = rate.limit_denominator(1001) or rate
        self._container = import_av().open(f"file:{path}", "w")
        self._stream = self._container.add_stream("libx264", rate, _OPTIONS)
        self._stream.width, self._stream.height = width, height
        self._stream.codec_context.colorspace = _BT601
        self._stream.codec_context.time_base = self._tick = 1 / (rate * _TICKS)
        self._last = -1

    def add(self, frame: "VideoFrame", time: float) -> None:
        """Encodes a frame to be shown at `time` seconds."""
        self._last = max(round(time / self._tick), self._last + 1)
        frame.pts, frame.time_base, frame.duration = self._last, self._tick, _TICKS
        self._container.mux(self._stream.encode(frame))

    def finish(self) -> None:
        """Encodes the remaining frames, and closes the file."""
        self._container.mux(self._stream.encode())
        self._container.close()

    def close(self) -> None:
        """Closes the file after an error, and ignores any further error."""
        with contextlib.suppress(import_av().FFmpegError):
            self._container.close()
