"""`ssd-jax predict` on a video, against the frame rate of the network alone.

    python benchmarks/video.py RUN PICTURES [WIDTH HEIGHT]

The video pans across some of the pictures, so that there are objects to draw. The command's start,
as timed on a video of one frame, is taken off. Each figure is the better of two rounds.
"""

import contextlib
import functools
import gc
import io
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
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

FRAMES, RATE, ROUNDS = 120, 30, 2


def main(run: str, folder: str, width: str = "640", height: str = "480") -> None:
    gc.set_threshold(100_000)  # as the command does
    start_jax()
    pictures, size = find_images(folder), (int(width), int(height))
    with tempfile.TemporaryDirectory() as scratch:
        one, many = (write_video(Path(scratch), pictures, size, n) for n in (1, FRAMES + 1))
        jobs = {"network": network_alone(run, pictures[0])}
        for form in ("counts", "pictures"):
            jobs[form] = functools.partial(command, run, many, form)
        jobs["start"] = functools.partial(command, run, one, "pictures")
        jobs["start"]()  # compiles
        rounds = [{name: seconds(job) for name, job in jobs.items()} for _ in range(ROUNDS)]
    best = {name: np.min([each[name] for each in rounds], axis=0) for name in jobs}
    for name in ("network", "counts", "pictures"):
        wall, cpu = best[name] - (0 if name == "network" else best["start"])
        rates = f"{FRAMES / wall:5.1f} frames/s ({best['network'][0] / wall:.0%})"
        print(f"{name:8} {rates}, {1000 * cpu / FRAMES:.1f} ms of CPU time a frame")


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


def network_alone(run: str, picture: Path) -> Callable[[], object]:
    """The network, decoding and suppression, on an input that is ready."""
    detector = ssd_jax.load(run)
    inputs = jax.device_put(detector.blueprint.preprocess.apply(read_image(picture))[None])
    detect = jax.jit(detector.detect, compiler_options=compiler_options())
    jax.block_until_ready(detect(detector.weights, inputs))
    return lambda: [jax.block_until_ready(detect(detector.weights, inputs)) for _ in range(FRAMES)]


def command(run: str, video: Path, form: str) -> None:
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        Predict(run, [str(video)], video.with_suffix(""), [form]).run()


def seconds(job: Callable[[], object]) -> tuple[float, float]:
    """By the clock, and of CPU time."""
    wall, cpu = time.perf_counter(), time.process_time()
    job()
    return time.perf_counter() - wall, time.process_time() - cpu


if __name__ == "__main__":
    main(*sys.argv[1:])
