"""Runs an exported detector with onnxruntime, NumPy and Pillow: no JAX and no ssd-jax.

ssd-jax export RUN --out=detector.onnx
python examples/onnx_inference.py detector.onnx photo.jpg
"""

import json
import sys

import numpy as np
import onnxruntime
from PIL import Image, ImageOps


def read(photo: str, tones: list[float] | None) -> np.ndarray:
    """uint8 RGB or, for a model that has tones, the picture's own values as float32 RGB."""
    file = Image.open(photo)
    deep_colour = file.mode.startswith("RGB") and ";16" in str(getattr(file, "tile", ""))
    image = ImageOps.exif_transpose(file)
    if not tones:
        return np.asarray(image.convert("RGB"))
    if image.mode.startswith(("I", "F")):
        return np.dstack([np.asarray(image, np.float32)] * 3)
    values = np.asarray(image.convert("RGB"), np.float32)
    if not deep_colour:
        return tones[0] + values * (tones[1] - tones[0]) / 255
    if file.format != "PNG":
        sys.exit("Pillow reads only 8 of this picture's 16 bits. Use OpenCV or tifffile.")
    file = Image.open(photo)  # Pillow gave the high bytes. The other byte order gives the low ones.
    file.tile = [tile._replace(args=tile.args.replace("16B", "16L")) for tile in file.tile]
    return 256 * values + np.asarray(ImageOps.exif_transpose(file).convert("RGB"))


def main(model: str, photo: str) -> None:
    session = onnxruntime.InferenceSession(model)
    metadata = session.get_modelmeta().custom_metadata_map
    classes = json.loads(metadata["classes"])
    image = read(photo, json.loads(metadata.get("tones", "null")))
    boxes, scores, labels = session.run(["boxes", "scores", "labels"], {"image": image})
    for box, score, label in zip(boxes, scores, labels, strict=True):
        if score >= float(metadata.get("threshold", 0.5)):
            print(classes[label - 1], f"{score:.3f}", *(f"{side:.1f}" for side in box), sep="\t")


if __name__ == "__main__":
    main(*sys.argv[1:])
