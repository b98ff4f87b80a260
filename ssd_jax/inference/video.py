"""Video files as frames, upright and in the shape that a player shows."""

import contextlib
import functools
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, cast

import numpy as np

from ssd_jax.core.errors import UserError
from ssd_jax.data.text import count, printable
from ssd_jax.inference.frame import Frame

if TYPE_CHECKING:
    from av import VideoFrame, VideoStream
    from av.container import InputContainer

VIDEO_SUFFIXES = frozenset(
    """.264 .265 .3gp .asf .avi .flv .h264 .h265 .hevc .m2ts .m4v .mjpeg .mjpg .mkv .mov .mp4 .mpeg
    .mpg .mts .mxf .ogv .ts .webm .wmv .y4m""".split()  # noqa: SIM905
)
# FFmpeg also knows playlists, which would make it open other files and addresses.
_FORMATS = "asf,avi,flv,h264,hevc,jpeg_pipe,matroska,mjpeg,mov,mpeg,mpegts,mpegvideo,mxf,ogg"
_OPTIONS = {"format_whitelist": f"{_FORMATS},yuv4mpegpipe"}
_USUAL_RATE = Fraction(25)  # FFmpeg's, for a stream that states none


def import_av() -> ModuleType:
    """PyAV, or a message that says how to get it."""
    try:
        import av
    except ModuleNotFoundError as error:
        raise UserError(
            'Video needs PyAV. Install ssd-jax with its video extra: pip install ".[video]" in its'
            " checkout."
        ) from error
    return av


def read_video(path: Path) -> Iterator[Frame]:
    """A file's frames. If it is damaged or cut short, those that it has come before the error."""
    av = import_av()
    with (
        blaming(str(path)),
        path.open("rb") as file,  # FFmpeg would take a name with a colon for an address
        av.open(file, container_options=_OPTIONS, metadata_errors="replace") as container,
    ):
        yield from decode(container, str(path), path)


@contextlib.contextmanager
def blaming(name: str) -> Iterator[None]:
    """FFmpeg's errors as the user's. Their own text is left out, as it may hold a password."""
    try:
        yield
    except (import_av().FFmpegError, OSError) as error:
        raise UserError(printable(f"{name} cannot be read as video: {error.strerror}")) from None


def decode(container: "InputContainer", name: str, path: Path | None) -> Iterator[Frame]:
    """The frames of an open file or, without a `path`, of a camera."""
    if (video := cast("VideoStream | None", container.streams.best("video"))) is None:
        raise UserError(printable(f"{name} holds no video."))
    rate = video.average_rate or video.guessed_rate or _USUAL_RATE
    number, damaged, start, time = 0, 0, None, -1 / float(rate)
    for packet in container.demux(video):
        try:
            pictures = packet.decode()
        except import_av().InvalidDataError:
            pictures, damaged = [], damaged + 1  # as a player does, go on with the next
        for picture in pictures:
            start = picture.time if start is None else start
            stamped = picture.time is not None and picture.time - start > time
            time = picture.time - start if stamped else time + 1 / float(rate)
            read = functools.partial(_as_shown, picture, video.sample_aspect_ratio or Fraction(1))
            yield Frame(read, name, path, number, time, rate, live=path is None)
            number += 1
    if path and (damaged or not number):
        raise UserError(
            printable(f"{name} is damaged or cut short: {count(number, 'frame')} could be read.")
        )


def _as_shown(picture: "VideoFrame", pixel_aspect: Fraction) -> np.ndarray:
    width = round(picture.width * pixel_aspect)
    pixels = picture.to_ndarray(format="rgb24", width=width, threads=1)
    if (matrix := picture.side_data.get("DISPLAYMATRIX")) is None:
        return pixels
    # A player shows the pixel (x, y) at (a x + c y, b x + d y).
    a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
    if abs(b) > abs(a):
        pixels, a, d = pixels.swapaxes(0, 1), c, b
    return np.ascontiguousarray(pixels[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1])
