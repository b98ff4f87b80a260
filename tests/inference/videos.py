"""Videos that tests make."""

import av
import numpy as np


def write_video(path, pictures, rate=10, codec="libx264", options=None, edit=None):
    with av.open(f"file:{path}", "w", options=options) as container:
        stream = container.add_stream(codec, rate=rate)
        stream.height, stream.width = pictures[0].shape[:2]
        stream.pix_fmt = "yuv420p"
        if edit:
            edit(stream)
        for pixels in pictures:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels)))
        container.mux(stream.encode())
    return path


def greys(count, size=(32, 48)):
    """Picture n is of the grey 10 n."""
    return [np.full((*size, 3), 10 * n % 250, np.uint8) for n in range(count)]
