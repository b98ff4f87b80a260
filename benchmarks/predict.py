"""`ssd-jax predict` on 100 and on 1,000 images of mixed sizes: time, memory and compilations.

python benchmarks/predict.py RUN
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

from ssd_jax.data.formats.shapes import shapes_dataset


def main() -> None:
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as name:
        images = Path(name, "images")
        images.mkdir()
        for count, example in enumerate(shapes_dataset(1000, 0).examples, 1):
            size = tuple(rng.integers(100, 1600, 2).tolist())
            picture = Image.fromarray(example.image()).resize(size, Image.Resampling.NEAREST)
            picture.save(images / f"{example.name}.jpg")
            if count in (100, 1000):
                print(f"{count:5} images: {predict(images, Path(name, f'out{count}'))}")


def predict(images: Path, out: Path) -> str:
    command = [sys.executable, "-m", "ssd_jax", "predict", sys.argv[1], str(images), f"--out={out}"]
    variables = {"JAX_LOG_COMPILES": "1", "JAX_ENABLE_COMPILATION_CACHE": "0"}
    began = time.perf_counter()
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, check=True)
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss // 1024
    compilations = done.stderr.count(b"Compiling jit(detect)")
    return f"{time.perf_counter() - began:.0f} s, {peak} MiB, {compilations} compilation"


if __name__ == "__main__":
    main()
