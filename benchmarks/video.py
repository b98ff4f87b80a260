"""`ssd-jax predict` on a video, against the frame rate of the network alone.

    python benchmarks/video.py RUN PICTURES [WIDTH HEIGHT]

The video pans across some of the pictures, so that there are objects to draw. The command's start,
as timed on a video of one frame, is taken off.
"""

import contextlib
import io
import resource
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import av
import jax
import numpy as np
from PIL import Image

import ssd_jax
from ssd_jax.cli.predict import Predict
from ssd_jax.cli.runtime import start_jax
from ssd_jax.data import find_images, read_image
from ssd_jax.devices import compiler_options

FRAMES, RATE = 300, 30


def main(run: str, folder: str, width: str = "640", height: str = "480") -> None:
    start_jax()
    pictures, size = find_images(folder), (int(width), int(height))
    with tempfile.TemporaryDirectory() as scratch:
        one, many = (write_video(Path(scratch), pictures, size, n) for n in (1, FRAMES + 1))
        command_seconds(run, one, "pictures")  # compiles
        print(f"network  {(network := network_rate(run, pictures[0])):5.1f} frames/s")
        for form in ("counts", "pictures"):
            rate = FRAMES / (command_seconds(run, many, form) - command_seconds(run, one, form))
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
            print(f"{form:8} {rate:5.1f} frames/s, {rate / network:.0%} of it, {peak} MiB")


def write_video(folder: Path, pictures: Sequence[Path], size: tuple[int, int], frames: int) -> Path:
    with av.open(path := folder / f"{frames}.mp4", "w") as video:
        stream = video.add_stream("libx264", RATE, {"preset": "veryfast"})
        stream.width, stream.height = size
        for number in range(frames):
            if number % RATE == 0:
                scene = Image.fromarray(read_image(pictures[number // RATE % len(pictures)]))
                pixels = np.asarray(scene.resize(size))
            video.mux(stream.encode(av.VideoFrame.from_ndarray(np.roll(pixels, number % RATE, 1))))
        video.mux(stream.encode())
    return path


def network_rate(run: str, picture: Path) -> float:
    """The network, decoding and suppression, on an input that is ready."""
    detector = ssd_jax.load(run)
    inputs = jax.device_put(detector.blueprint.preprocess.apply(read_image(picture))[None])
    detect = jax.jit(detector.detect, compiler_options=compiler_options())
    jax.block_until_ready(detect(detector.weights, inputs))
    began = time.perf_counter()
    for _ in range(FRAMES // 2):
        jax.block_until_ready(detect(detector.weights, inputs))
    return FRAMES // 2 / (time.perf_counter() - began)


def command_seconds(run: str, video: Path, form: str) -> float:
    began = time.perf_counter()
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        Predict(run, [str(video)], video.with_suffix(""), [form]).run()
    return time.perf_counter() - began


if __name__ == "__main__":
    main(*sys.argv[1:])
