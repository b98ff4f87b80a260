"""The formats that are images: each image or video with its boxes drawn, and crops."""

import contextlib
from collections.abc import Callable, Iterator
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

_Encode = Callable[["VideoFrame", float], None]


def save_signed(image: Image.Image, path: Path) -> None:
    """Writes a JPEG with a comment that marks it as ours, so that it is never read as data."""
    image.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
    image.save(path, quality=92, comment=DRAWN_SIGNATURE)


class DrawnImages(Output):
    """Writes each image as a JPEG with its boxes drawn, and each video as an MP4."""

    _video_name: str | None = None  # of the video that is being written

    def begin(self) -> None:
        for path, names in self.job.names.items():
            self.claim(f"{names.nested}.{'mp4' if path is None or is_video(path) else 'jpg'}")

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
        if (name := result.names.nested) != self._video_name:
            self.resources.close()  # completes the previous video
            rate = result.frame.rate / self.job.every
            video = _video_file(self.place(f"{name}.mp4"), rate, prepared.width, prepared.height)
            self._encode, self._video_name = self.resources.enter_context(video), name
        self._encode(prepared, result.frame.time or 0)


class Crops(Output):
    """Writes each detection as an image of its own, in a folder for its class."""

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


@contextlib.contextmanager
def _video_file(path: Path, rate: Fraction, width: int, height: int) -> Iterator[_Encode]:
    """Yields a function that adds a frame to an H.264 file, to be shown at a time in seconds.

    Frames are scaled to the file's size. The file is completed if the block succeeds.
    """
    rate = rate.limit_denominator(1001) or rate
    container, tick, last = import_av().open(f"file:{path}", "w"), 1 / (rate * _TICKS), -1
    stream = container.add_stream("libx264", rate, _OPTIONS, width=width, height=height)
    stream.codec_context.colorspace, stream.codec_context.time_base = _BT601, tick

    def encode(frame: "VideoFrame", time: float) -> None:
        nonlocal last
        last = max(round(time / tick), last + 1)
        frame.pts, frame.time_base, frame.duration = last, tick, _TICKS
        container.mux(stream.encode(frame))

    try:
        yield encode
        container.mux(stream.encode())
    except BaseException:
        with contextlib.suppress(import_av().FFmpegError):  # the first error is the one to report
            container.close()
        raise
    container.close()
