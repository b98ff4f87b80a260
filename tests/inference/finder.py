"""A detector whose network is replaced by a search for red and blue patches."""

import dataclasses
import types

import numpy as np
from scipy import ndimage

from ssd_jax import Detections, PriorSpec
from ssd_jax.inference import Detector
from ssd_jax.models import Blueprint, DetectionSettings, Preprocess
from ssd_jax.models.preprocess import PictureSizes

RED, BLUE = (255, 0, 0), (0, 0, 255)
ROWS = 400


class Finder(Detector):
    """`inputs` are the sizes that it has been run at, once for each input."""

    network = types.SimpleNamespace(check=lambda weights: None)

    def __init__(self, size=(64, 64), window=None, trained_on=None, in_pixels=True, **detection):
        priors = dataclasses.replace(
            PriorSpec.points(64, [8]), image_size=size, in_pixels=in_pixels
        )
        preprocess = Preprocess(
            size, window=window, pictures=trained_on and PictureSizes.of(trained_on)
        )
        settings = DetectionSettings(**detection)
        super().__init__(
            Blueprint(("red", "blue"), preprocess, priors=priors, detection=settings), {}
        )
        self.inputs = []
        self._programs = _ForAnySize(self._find)

    def _find(self, _, images):
        self.inputs += [images.shape[1:3]] * len(images)
        return Detections(*map(np.stack, zip(*map(_patches, np.asarray(images)), strict=True)))


@dataclasses.dataclass
class _ForAnySize:
    program: object

    def __contains__(self, size):
        return True

    def __getitem__(self, size):
        return self.program


def _patches(pixels):
    """A patch's score is its brightness. A purple one is of both classes."""
    rows = []
    for label, channel in (1, 0), (2, 2):
        lit = (pixels[..., channel] > 127) & (pixels[..., 1] < 127)
        for y, x in ndimage.find_objects(ndimage.label(lit)[0]):
            rows.append(
                [pixels[y, x, channel].max() / 255, label, x.start, y.start, x.stop, y.stop]
            )
    table = np.zeros((ROWS, 6), np.float32)
    table[: len(rows)] = np.reshape(sorted(rows, reverse=True), (-1, 6))
    boxes = table[:, 2:] / np.float32(pixels.shape[1::-1] * 2)
    return boxes, table[:, 1].astype(np.int32), table[:, 0], table[:, 1] > 0


def scene(size, boxes, colours=(RED,)):
    pixels = np.zeros((*size, 3), np.uint8)
    for index, (left, top, right, bottom) in enumerate(boxes):
        pixels[top:bottom, left:right] = colours[index % len(colours)]
    return pixels


def assert_same_boxes(found, expected, tolerance=1):
    distances = np.abs(found.boxes[:, None] - np.reshape(expected, (-1, 4))).max(axis=2)
    assert distances.shape == (len(expected),) * 2
    assert (distances <= tolerance).any(axis=0).all()
