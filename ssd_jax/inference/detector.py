"""Images in, boxes out."""

import functools
import itertools
import logging
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, overload

import jax
import numpy as np
from etils import epath
from PIL import Image

from ssd_jax.core.errors import UserError
from ssd_jax.core.structs import Detections, Prediction
from ssd_jax.data import load_pixels, read_image
from ssd_jax.data.example import Example
from ssd_jax.data.prefetch import prefetch
from ssd_jax.data.resize import resize
from ssd_jax.devices import Devices
from ssd_jax.models import Blueprint, Network
from ssd_jax.models.network import Weights
from ssd_jax.runs import checkpoints
from ssd_jax.runs.record import read_blueprint, read_record

log = logging.getLogger(__name__)

AnyImage = str | os.PathLike[str] | np.ndarray | Image.Image


class Detector:
    """A trained model. Call it on a file, a PIL image or uint8 RGB pixels, or on a list of them.

    Attributes:
        blueprint: Its classes, priors and preprocessing.
        network: The model as a pure function of `weights`.
        weights: Arrays by name.
    """

    def __init__(self, blueprint: Blueprint, weights: Weights) -> None:
        self.blueprint, self.network = blueprint, Network(blueprint)
        self.network.check(weights)
        self.weights = jax.device_put(weights)
        self._detect = jax.jit(self.detect)

    @classmethod
    def open(
        cls, run: str | os.PathLike[str], own_parts: Mapping[str, Callable[..., Any]] | None = None
    ) -> "Detector":
        """Opens the newest whole checkpoint of a run. See `ssd_jax.load`."""
        run = epath.Path(run).expanduser()
        blueprint = read_blueprint(run, own_parts)
        checkpoint = checkpoints.restore(run)
        if checkpoint is None:
            raise UserError(f"{run} has no checkpoint yet. Run its train command again.")
        if checkpoint.step < (steps := read_record(run).get("steps", 0)):
            log.warning("Using the weights of step %d, out of %d.", checkpoint.step, steps)
        return cls(blueprint, checkpoint.weights)

    @property
    def classes(self) -> tuple[str, ...]:
        """The class names. Label i is `classes[i - 1]`."""
        return self.blueprint.classes

    @overload
    def __call__(self, images: AnyImage, threshold: float = ...) -> Prediction: ...
    @overload
    def __call__(self, images: list[Any], threshold: float = ...) -> list[Prediction]: ...
    def __call__(self, images: Any, threshold: float = 0.5) -> Prediction | list[Prediction]:
        """The detections that score `threshold` or more, in each image's own pixels, best first."""
        if isinstance(images, list | tuple):
            return [prediction for _, prediction in self.stream(images, threshold)]
        pixels = read_image(images)
        found = jax.device_get(self._detect(self.weights, self.resize(pixels)[None]))
        return self._prediction(found, 0, pixels.shape, threshold)

    def resize(self, pixels: np.ndarray) -> np.ndarray:
        """The network's input for uint8 RGB pixels."""
        return resize(pixels, self.blueprint.priors.image_size, antialias=self.blueprint.antialias)

    def detect(self, weights: Weights, images: jax.Array) -> Detections:
        """The pure function behind it all: `[B, height, width, 3]` resized images to detections."""
        return jax.vmap(self.blueprint.detect)(*self.network.apply(weights, images))

    def stream(
        self,
        images: Iterable[AnyImage],
        threshold: float = 0.5,
        on_error: Callable[[UserError], None] | None = None,
    ) -> Iterator[tuple[AnyImage, Prediction]]:
        """Each image with its detections, in order, in flat memory and with one compilation.

        An unreadable image raises its error, or is skipped after `on_error` has had it.
        """

        def load(image: Any) -> tuple[AnyImage, tuple[int, ...], np.ndarray] | None:
            try:
                pixels = read_image(image)
            except UserError as error:
                if on_error is None:
                    raise
                return on_error(error)
            return image, pixels.shape, self.resize(pixels)

        size = _images_per_device()
        loaded = filter(None, prefetch(load, images, ahead=2 * size + 2))
        while batch := list(itertools.islice(loaded, size)):
            inputs = np.stack([batch[min(slot, len(batch) - 1)][2] for slot in range(size)])
            found = jax.device_get(self._detect(self.weights, inputs))
            for slot, (image, shape, _) in enumerate(batch):
                yield image, self._prediction(found, slot, shape, threshold)

    def predict_examples(self, examples: Sequence[Example]) -> Iterator[Prediction]:
        """All detections of each example, using every device. Each host reads only its share."""
        devices = Devices()
        size = devices.count * _images_per_device()
        starts, slots = range(0, len(examples), size), devices.slots(size)
        # The last batch is filled up with the last example, and the extra results are dropped.
        share = (
            examples[min(start + slot, len(examples) - 1)] for start in starts for slot in slots
        )
        loaded = prefetch(
            lambda example: self.resize(load_pixels(example)), share, 2 * len(slots) + 2
        )
        weights = devices.replicate(jax.device_get(self.weights))

        @functools.partial(jax.jit, out_shardings=devices.replicated)
        def detect(weights: Weights, images: jax.Array) -> Detections:
            return devices.vmap(self.blueprint.detect)(*self.network.apply(weights, images))

        for start in starts:
            images = devices.shard(np.stack(list(itertools.islice(loaded, len(slots)))))
            found = jax.device_get(detect(weights, images))
            for slot, example in enumerate(examples[start : start + size]):
                yield self._prediction(found, slot, (example.height, example.width), 0.0)

    def _prediction(
        self, found: Any, slot: int, shape: tuple[int, ...], threshold: float
    ) -> Prediction:
        kept = found.valid[slot] & (found.scores[slot] >= threshold)
        boxes = found.boxes[slot][kept] * np.array([shape[1], shape[0]] * 2, np.float32)
        return Prediction(boxes, found.labels[slot][kept], found.scores[slot][kept], self.classes)


def _images_per_device() -> int:
    """A CPU gains nothing from a batch but its memory."""
    return 1 if jax.default_backend() == "cpu" else 8
