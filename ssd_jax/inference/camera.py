"""Reads frames from a camera, and drops those that a slow reader has no time for."""

import contextlib
import dataclasses
import queue
import re
import sys
import threading
from collections.abc import Generator, Iterator
from pathlib import Path
from time import monotonic
from typing import TypeVar

from ssd_jax.core.errors import UserError
from ssd_jax.inference.frames import Frame, as_user_errors, decode, import_av

T = TypeVar("T")

_SCHEMES = ("rtsp", "rtsps", "rtmp", "http", "https")
_DRIVERS = {"linux": "v4l2", "darwin": "avfoundation", "win32": "dshow"}
_PATIENCE = 10  # seconds without a frame


@dataclasses.dataclass(frozen=True, repr=False)
class Camera:
    """A live camera, given by its number, its device or the address of its stream.

    >>> Camera("rtsp://admin:secret@door.invalid:554/main?token=1")
    Camera('rtsp://door.invalid')
    """

    address: int | str = 0

    @property
    def name(self) -> str:
        """Returns the camera's name in results and messages.

        Only the host of a stream is kept, since any other part of an address may be a password.
        """
        if not _is_stream(address := str(self.address)):
            return f"camera{address}" if address.isdecimal() else address
        scheme, _, rest = address.partition("://")
        host = re.split("[/?#]", rest)[0].rpartition("@")[2]
        return f"{scheme}://{re.sub(r':[^]]*$', '', host)}"

    def __repr__(self) -> str:
        return f"Camera({self.name if _is_stream(str(self.address)) else self.address!r})"

    def frames(self) -> Iterator[Frame]:
        """Returns an iterator over the camera's newest frames.

        Frames that arrive while the caller is busy are dropped, which leaves gaps in their numbers.
        """
        return newest(self._every_frame())

    def _every_frame(self) -> Generator[Frame, None, None]:
        """Opens the camera with FFmpeg, and yields all of its frames."""
        av, address, driver = import_av(), str(self.address), None
        if not _is_stream(address):
            driver = _DRIVERS.get(sys.platform, "v4l2")
        if driver == "v4l2" and address.isdecimal():
            address = f"/dev/video{address}"
        if driver == "dshow" and address.isdecimal():
            raise UserError('Windows knows a camera by name: give it as "video=NAME".')
        options = {"framerate": "30"} if driver == "avfoundation" else {}  # few have its 29.97
        if address.lower().startswith("rtsp"):  # over UDP, a lost packet smears frames in silence
            options["rtsp_flags"] = "prefer_tcp"
        with (
            as_user_errors(self.name),
            av.open(address, format=driver, options=options, timeout=_PATIENCE) as container,
        ):
            if address.lower().startswith("http") and container.duration:
                # It would come as fast as it can, and most of its frames would be dropped.
                raise UserError(f"{self.name} gives a file, not a live stream. Download it first.")
            # Times go by the clock, since a stream of JPEGs claims 25 frames a second at any rate.
            for frame in decode(container, self.name, None):
                now = monotonic()
                if frame.number == 0:
                    began = now
                frame.time = now - began
                yield frame


def as_camera(text: object) -> Camera | None:
    """Returns the camera that a source is or names, and None for any other source.

    Text such as "0" names a camera only if no file or folder has that name.
    """
    if not isinstance(text, str):
        return text if isinstance(text, Camera) else None
    if _is_stream(text) or (text.startswith("/dev/v") and Path(text).is_char_device()):
        return Camera(text)
    if re.fullmatch(r"\d\d?|video=.+", text) and not Path(text).exists():
        return Camera(int(text) if text.isdecimal() else text)
    return None


def newest(items: Generator[T, None, None]) -> Iterator[T]:
    """Yields the newest of `items` each time, while a thread keeps reading them.

    Without that thread, a camera driver's queue would fill, and detections would lag behind.
    """
    mailbox, stop = queue.SimpleQueue[T | Exception](), threading.Event()

    def drain() -> None:
        try:
            with contextlib.closing(items):
                while not stop.is_set():
                    item = next(items)
                    with contextlib.suppress(queue.Empty):
                        mailbox.get_nowait()  # the caller has not come for the previous item
                    mailbox.put(item)
        except Exception as end:  # including the `StopIteration` after the last item
            mailbox.put(end)

    thread = threading.Thread(target=drain, daemon=True)
    thread.start()
    try:
        while not isinstance(latest := mailbox.get(), Exception):
            yield latest
    finally:
        stop.set()
        thread.join(timeout=1)  # so that the camera is free to be opened again
    if not isinstance(latest, StopIteration):
        raise latest


def _is_stream(address: str) -> bool:
    scheme, separator, _ = address.partition("://")
    return bool(separator) and scheme.lower() in _SCHEMES
