"""Runs an exported detector with onnxruntime, NumPy and Pillow: no JAX and no ssd-jax.

ssd-jax export RUN --out=detector.onnx
python examples/onnx_inference.py detector.onnx photo.jpg
"""

import json
import sys
from typing import Any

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


def shown(
    boxes: np.ndarray, labels: np.ndarray, scores: np.ndarray, settings: dict[str, Any]
) -> np.ndarray:
    """The rows that `ssd-jax predict` shows: from the threshold on, and one class for an object."""
    kept = scores >= settings.get("threshold", 0.5)
    if settings.get("same_object") is not None:
        areas = (boxes[:, 2:] - boxes[:, :2]).prod(axis=1)
        for row in np.flatnonzero(kept):  # best first, so the better ones are settled
            low = np.maximum(boxes[row, :2], boxes[:row, :2])
            shared = (np.minimum(boxes[row, 2:], boxes[:row, 2:]) - low).clip(0).prod(axis=1)
            same = shared > settings["same_object"] * (areas[row] + areas[:row] - shared)
            kept[row] = not (same & kept[:row] & (labels[:row] != labels[row])).any()
    return np.flatnonzero(kept)


def main(model: str, photo: str) -> None:
    session = onnxruntime.InferenceSession(model)
    metadata = session.get_modelmeta().custom_metadata_map
    ours = metadata.keys() & {"classes", "threshold", "same_object", "tones"}
    settings = {name: json.loads(metadata[name]) for name in ours}
    image = read(photo, settings.get("tones"))
    boxes, scores, labels = session.run(["boxes", "scores", "labels"], {"image": image})
    for row in shown(boxes, labels, scores, settings):
        name, sides = settings["classes"][labels[row] - 1], (f"{x:.1f}" for x in boxes[row])
        print(name, f"{scores[row]:.3f}", *sides, sep="\t")


if __name__ == "__main__":
    main(*sys.argv[1:])
