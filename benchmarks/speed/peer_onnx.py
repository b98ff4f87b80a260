"""onnxruntime on our own export, which resizes and suppresses too."""

from pathlib import Path

import numpy as np
import onnxruntime
from PIL import Image, ImageOps

from benchmarks.speed.cases import Case, Measurement
from benchmarks.speed.processes import CORES, peak_host_bytes
from benchmarks.speed.timing import median_seconds


def prediction(case: Case, model: Path) -> Measurement:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = CORES  # its default counts cores that this process may not use
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])

    def call() -> list[np.ndarray]:
        with Image.open(case.photos[0].path) as image:
            ImageOps.exif_transpose(image, in_place=True)
            return session.run(None, {"image": np.asarray(image.convert("RGB"))})

    seconds = median_seconds(call, lambda _: None, case.budget)
    return Measurement(seconds=seconds, host_bytes=peak_host_bytes(), variant="onnxruntime")
