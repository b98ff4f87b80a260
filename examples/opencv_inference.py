"""Runs an exported detector with OpenCV's DNN module and NumPy alone.

ssd-jax export RUN --out=detector.onnx --fixed
python examples/opencv_inference.py detector.onnx photo.jpg
"""

import json
import sys
from pathlib import Path
from typing import Any

import cv2
import numpy as np


def resize(image: np.ndarray, size: list[int], antialias: bool) -> np.ndarray:
    """Bilinear, as in training. `cv2.resize` skips pixels when it shrinks, which costs accuracy."""
    for new in size[::-1]:  # each turn resizes the columns, and swaps them with the rows
        old, lines = image.shape[1], image.swapaxes(0, 1)
        centres = (np.arange(new)[:, None] + 0.5) * old / new - 0.5
        reach = max(old / new, 1) if antialias else 1
        weights = np.maximum(1 - np.abs(np.arange(old) - centres) / reach, 0)
        image = np.tensordot(np.float32(weights / weights.sum(axis=1, keepdims=True)), lines, 1)
        image = np.floor(image + 0.5) if antialias else image
    return image


def iou(box: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """Of one box with each of several."""
    low, high = np.maximum(box[:2], boxes[:, :2]), np.minimum(box[2:], boxes[:, 2:])
    shared = (high - low).clip(0).prod(axis=1)
    both = (box[2:] - box[:2]).prod() + (boxes[:, 2:] - boxes[:, :2]).prod(axis=1)
    return shared / np.maximum(both - shared, 1e-12)


def detect(
    net: cv2.dnn.Net, settings: dict[str, Any], bgr: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Boxes in the picture's pixels, their labels from 1, and their scores, best first."""
    pixels = resize(bgr, settings["image_size"], settings["antialias"])
    net.setInput(cv2.dnn.blobFromImage(pixels, swapRB=True))
    (boxes,), (scores,) = net.forward(["boxes", "scores"])

    priors = np.argsort(-scores, axis=0, kind="stable")[: settings["max_per_class"]]
    classes = np.indices(priors.shape)[1].ravel()
    boxes, scores = boxes[priors.ravel()], scores[priors.ravel(), classes]
    rectangles = np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]])
    groups = np.zeros_like(classes) if settings["across_classes"] else classes
    limits = settings["score_threshold"], settings["nms_threshold"]
    kept = cv2.dnn.NMSBoxesBatched(rectangles, scores, groups, *limits)
    kept = np.array(kept, int)[: settings["max_detections"]]
    found = boxes[kept]
    if settings.get("vote"):  # each becomes a mean of the boxes that it would drop
        for row, best in enumerate(kept):
            rivals = np.flatnonzero((groups == groups[best]) & (scores > limits[0]))
            voters = rivals[iou(boxes[best], boxes[rivals]) > limits[1]]
            if len(voters):
                found[row] = np.average(boxes[voters], axis=0, weights=scores[voters] ** 4)
        corners = found.clip(0, 1)  # voting has moved some boxes onto better ones
        rectangles = np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]])
        rows = np.array(
            cv2.dnn.NMSBoxesBatched(rectangles, scores[kept], groups[kept], *limits), int
        )
        found, kept = found[rows], kept[rows]
    return found.clip(0, 1) * (bgr.shape[1::-1] * 2), classes[kept] + 1, scores[kept]


def shown(
    boxes: np.ndarray, labels: np.ndarray, scores: np.ndarray, settings: dict[str, Any]
) -> np.ndarray:
    """The rows that `ssd-jax predict` shows: from the threshold on, and one class for an object."""
    kept = scores >= settings.get("threshold", 0.5)
    if settings.get("same_object") is not None:
        for row in np.flatnonzero(kept):  # best first, so the better ones are settled
            same = iou(boxes[row], boxes[:row]) > settings["same_object"]
            kept[row] = not (same & kept[:row] & (labels[:row] != labels[row])).any()
    return np.flatnonzero(kept)


def main(model: str, photo: str) -> None:
    settings = json.loads(Path(model).with_suffix(".settings.json").read_bytes())
    tones = settings["tones"]
    bgr = cv2.imread(photo, cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH)
    if bgr is None:
        sys.exit(f"OpenCV cannot read {photo}.")
    if bgr.dtype != np.uint8:
        low, high = tones or (0, 65535)
        bgr = np.round((np.float32(bgr).clip(low, high) - low) * (255 / (high - low)))
    boxes, labels, scores = detect(cv2.dnn.readNet(model), settings, bgr)
    for row in shown(boxes, labels, scores, settings):
        name, sides = settings["classes"][labels[row] - 1], (f"{x:.1f}" for x in boxes[row])
        print(name, f"{scores[row]:.3f}", *sides, sep="\t")


if __name__ == "__main__":
    main(*sys.argv[1:])
