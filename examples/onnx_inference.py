"""Runs an exported detector with onnxruntime, NumPy and Pillow: no JAX and no ssd-jax.

ssd-jax export RUN --out=detector.onnx
python examples/onnx_inference.py detector.onnx photo.jpg
"""

import json
import sys

import numpy as np
import onnxruntime
from PIL import Image, ImageOps

THRESHOLD = 0.5


def main(model: str, photo: str) -> None:
    session = onnxruntime.InferenceSession(model)
    classes = json.loads(session.get_modelmeta().custom_metadata_map["classes"])
    image = np.asarray(ImageOps.exif_transpose(Image.open(photo)).convert("RGB"))
    boxes, scores, labels = session.run(["boxes", "scores", "labels"], {"image": image})
    for box, score, label in zip(boxes, scores, labels, strict=True):
        if score >= THRESHOLD:
            print(classes[label - 1], f"{score:.3f}", *(f"{side:.1f}" for side in box), sep="\t")


if __name__ == "__main__":
    main(*sys.argv[1:])
