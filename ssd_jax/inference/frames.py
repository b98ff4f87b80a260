"""The `Frame` type, and video files decoded as frames, upright and as a player shows them."""

import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator
from fractions import Fraction
from pathlib import Path
from threading import Lock
from types import ModuleType
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from ssd_jax.core.errors import UserError, how_to_install
from ssd_jax.core.priors import Size
from ssd_jax.data.prefetch import prefetch
from ssd_jax.data.text import count, printable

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
USUAL_RATE = Fraction(25)  # FFmpeg's, for a stream that states none
_SLACK = 0.5  # seconds by which a whole file may end before its stated length
_RESIZING = 0x2 | 0x2000 | 0x40000  # swscale's BILINEAR, FULL_CHR_H_INT and ACCURATE_RND
_UPRIGHT = 1, 0, 0, 0, 1
# The numbers that ITU-T H.273 gives to transfer functions and primaries.
_BT709 = 1
_HDR_TRANSFERS = 16, 18  # PQ and HLG
_WIDE_PRIMARIES = 9, 11, 12  # BT.2020, DCI-P3 and Display P3


@dataclasses.dataclass(eq=False)
class Frame:
    """A still image, a page of a TIFF, or a frame of a video or a camera."""

    read: Callable[[], np.ndarray] = dataclasses.field(repr=False)
    name: str  # the file's path, or the camera's name
    path: Path | None = None
    number: int | None = None  # from 0, and None for a still image
    time: float | None = None  # in seconds from the first frame; a page has none
    rate: Fraction | None = None  # frames a second, as the source states it; a page has none
    live: bool = False  # the next frame may not exist yet, so nothing waits for it
    # A video's decoder knows the (height, width), and resizes in a fraction of the time.
    size: Size | None = dataclasses.field(default=None, repr=False)
    resized: Callable[[Size], np.ndarray] | None = dataclasses.field(default=None, repr=False)
    _pixels: np.ndarray | None = dataclasses.field(default=None, init=False, repr=False)

    @property
    def pixels(self) -> np.ndarray:
        """Returns the upright uint8 RGB pixels, which are read on first use."""
        if self._pixels is None:  # Python 3.11's cached_property would let one thread in at a time
            self._pixels = self.read()
        return self._pixels


def import_av() -> ModuleType:
    """Returns the PyAV module, or raises an error that says how to install it."""
    try:
        import av
    except ModuleNotFoundError as error:
        raise UserError(f"Video needs PyAV. {how_to_install('video')}") from error
    return av


def read_video(path: Path) -> Iterator[Frame]:
    """Yields a video file's frames. A damaged file raises after its last readable frame."""
    av = import_av()
    with (
        as_user_errors(str(path)),
        path.open("rb") as file,  # FFmpeg would take a name with a colon for an address
        av.open(file, container_options=_OPTIONS, metadata_errors="replace") as container,
    ):
        frames = decode(container, str(path), path)
        # A thread decodes while the network runs. It must have ended before the file closes.
        ahead = prefetch(lambda _: next(frames, None), itertools.count(), ahead=2, threads=1)
        with contextlib.closing(ahead):
            yield from iter(ahead.__next__, None)


@contextlib.contextmanager
def as_user_errors(name: str) -> Iterator[None]:
    """Turns FFmpeg's errors into a `UserError` that names the source.

    The file name or address in FFmpeg's own error is left out, since it may hold a password.
    """
    try:
        yield
    except (import_av().FFmpegError, OSError) as error:
        raise UserError(printable(f"{name} cannot be read as video: {error.strerror}")) from None


def decode(container: "InputContainer", name: str, path: Path | None) -> Iterator[Frame]:
    """Yields the numbered and timed frames of an open video. `path` is None for a camera."""
    if (video := cast("VideoStream | None", container.streams.best("video"))) is None:
        raise UserError(printable(f"{name} holds no video."))
    # A raw stream has no timestamps, so its average rate is FFmpeg's default and not its header's.
    is_raw = container.format.flags & import_av().format.Flags.no_timestamps.value
    stated = video.codec_context.framerate if is_raw else video.average_rate or video.guessed_rate
    rate, tick = stated or USUAL_RATE, cast(Fraction, video.time_base)
    render, start, time = None, None, float(-1 / rate)
    for number, frame in enumerate(_decoded(container, video, name, is_file=bool(path))):
        render = render or _Renderer(video, frame)
        # AVI stores only the times of decoding, and FFmpeg's guesses at the others are unordered.
        stamp = frame.dts if container.format.name == "avi" else frame.pts
        start = stamp if start is None else start
        since = None if stamp is None or start is None else float((stamp - start) * tick)
        time = since if since is not None and since > time else time + float(1 / rate)
        read, size = functools.partial(render, frame), render.size_of(frame)
        yield Frame(read, name, path, number, time, rate, not path, size, resized=read)


def _decoded(
    container: "InputContainer", video: "VideoStream", name: str, is_file: bool
) -> Iterator["VideoFrame"]:
    """Yields PyAV's frames, skipping damaged packets as a player does.

    If a file was damaged or cut short, an error follows its last frame.
    """
    decoded, damaged, end = 0, False, 0.0
    for packet in container.demux():
        if packet.pts is not None:
            end = max(end, float((packet.pts + (packet.duration or 0)) * packet.time_base))
        if packet.stream.index != video.index:
            continue
        try:
            frames = video.decode(packet)
        except import_av().InvalidDataError:
            frames, damaged = [], damaged or decoded > 0  # a recording may begin anywhere
        damaged |= packet.is_corrupt
        decoded += len(frames)
        yield from frames
    if container.format.name.startswith(("mov", "matroska")):  # the others may guess their length
        damaged |= end < (container.duration or 0) / import_av().time_base - _SLACK
    if is_file and (damaged or not decoded):
        raise UserError(
            printable(f"{name} is damaged or cut short: {count(decoded, 'frame')} could be read.")
        )


class _Converter:
    """Converts frames with one swscale context, which is slow to set up and not thread-safe."""

    def __init__(self) -> None:
        self._reformatter, self._lock = import_av().video.reformatter.VideoReformatter(), Lock()

    def __call__(self, frame: "VideoFrame", *size: int, **options: Any) -> "VideoFrame":
        with self._lock:
            return self._reformatter.reformat(frame, *size, threads=1, **options)


def _to_bt709(frame: "VideoFrame") -> "VideoFrame":
    """Returns an HDR or wide-gamut frame of 16-bit RGB in an ordinary video's colours."""
    # PyAV would hand an HDR10 frame's mastering data to the result too, which darkens that.
    bare = import_av().VideoFrame.from_ndarray(frame.to_ndarray(), "rgb48le")
    bare.color_trc, bare.color_primaries = frame.color_trc, frame.color_primaries
    convert = _shared_converter(bare.width, bare.height, bare.color_trc, bare.color_primaries)
    return convert(
        bare,
        format="rgb24",
        dst_color_trc=_BT709 if bare.color_trc in _HDR_TRANSFERS else None,
        dst_color_primaries=_BT709 if bare.color_primaries in _WIDE_PRIMARIES else None,
    )


@functools.lru_cache(maxsize=8)
def _shared_converter(*size_and_colours: int) -> _Converter:
    """Returns one converter for all videos of the same size and colour space.

    Its colour table takes seconds to build.
    """
    return _Converter()


class _Renderer:
    """Turns decoded frames into upright RGB arrays with square pixels and no HDR."""

    def __init__(self, video: "VideoStream", first: "VideoFrame") -> None:
        self._aspect = video.sample_aspect_ratio or 1
        self._scalers = {whole: _Converter() for whole in (True, False)}
        # A player shows the pixel (x, y) at (a x + c y, b x + d y).
        matrix = first.side_data.get("DISPLAYMATRIX")
        a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist() if matrix else _UPRIGHT
        self._sideways = abs(b) > abs(a)
        self._down, self._across = (
            -1 if x < 0 else 1 for x in ((b, c) if self._sideways else (d, a))
        )

    def size_of(self, frame: "VideoFrame") -> Size:
        """Returns the (height, width) at which a player shows a frame."""
        height, width = frame.height, round(frame.width * self._aspect)
        return (width, height) if self._sideways else (height, width)

    def __call__(self, frame: "VideoFrame", size: Size | None = None) -> np.ndarray:
        height, width = (size or self.size_of(frame))[:: -1 if self._sideways else 1]
        scale = functools.partial(
            self._scalers[size is None], frame, width, height, interpolation=size and _RESIZING
        )
        if frame.color_trc in _HDR_TRANSFERS or frame.color_primaries in _WIDE_PRIMARIES:
            # swscale gives wrong pixels if it resizes and converts colours in one call.
            rgb = _to_bt709(scale(format="rgb48le"))
        else:
            rgb = scale(format="rgb24")
        pixels = rgb.to_ndarray().swapaxes(0, 1) if self._sideways else rgb.to_ndarray()
        return np.ascontiguousarray(pixels[:: self._down, :: self._across])
