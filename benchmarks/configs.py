"""The size of each shipped config's detector, and its time for one image in JAX and in ONNX.

    python -m benchmarks.configs --out=DIR

The detectors have 20 classes and random weights. Each is timed from the pixels of a 500×375 image
to its boxes. Exports in `out` are used again. docs/training.md has the results.
"""

import functools
from pathlib import Path

import numpy as np
import onnxruntime
import tyro

import ssd_jax
from benchmarks.speed.ours import random_detector
from benchmarks.speed.pictures import texture
from benchmarks.speed.timing import Budget, median_seconds
from ssd_jax.cli.runtime import start_jax
from ssd_jax.data import read_image
from ssd_jax.data.prefetch import usable_cores
from ssd_jax.export import export
from ssd_jax.training import load_config
from ssd_jax.training.plan import without_data

# `voc07` and `coco` have the network of `voc`.
CONFIGS = ("finetune", "accurate", "large", "mobile", "classic", "voc", "voc512")


def main(out: Path, configs: tuple[str, ...] = CONFIGS, seconds: float = 2.0) -> None:
    start_jax()
    out.mkdir(parents=True, exist_ok=True)
    texture(np.random.default_rng(0), (500, 375)).save(photo := out / "photo.jpg")
    pixels, options = read_image(photo), onnxruntime.SessionOptions()
    options.intra_op_num_threads = usable_cores()

    def milliseconds(call: functools.partial) -> str:
        return f"{1000 * median_seconds(call, lambda _: None, Budget(seconds, rounds=3)):.0f} ms"

    print("| Config | Input | Parameters | Model file | JAX | ONNX |")
    for name in configs:
        file, onnx_file = out / f"{name}.safetensors", out / f"{name}.onnx"
        if not (file.exists() and onnx_file.exists()):
            detector = random_detector(without_data(load_config(name)), photo)
            for path in file, onnx_file:
                export(detector, path)
        detector = ssd_jax.load(file)
        in_jax = milliseconds(functools.partial(detector, pixels))
        session = onnxruntime.InferenceSession(onnx_file, options)
        in_onnx = milliseconds(functools.partial(session.run, None, {"image": pixels}))
        del session  # whose threads would go on spinning
        height, width = detector.blueprint.preprocess.size
        parameters = sum(weight.size for weight in detector.weights.values())
        sizes = f"{parameters / 1e6:.1f} million | {file.stat().st_size / 1e6:.0f} MB"
        print(f"| `{name}` | {height}×{width} | {sizes} | {in_jax} | {in_onnx} |", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
