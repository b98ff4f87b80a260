"""Pictures in, boxes out. One picture, a stream and a scored split all take the same path."""

import copy
import dataclasses
import functools
import itertools
import operator
import os
from collections.abc import Iterable, Iterator, Sized
from typing import Any, Literal, overload

import jax
import numpy as np
from PIL import Image

from ssd_jax.core.checks import check_fraction
from ssd_jax.core.errors import UserError
from ssd_jax.core.structs import Detections
from ssd_jax.data import Example, load_pixels, read_image
from ssd_jax.data.prefetch import prefetch
from ssd_jax.devices import Devices, compiler_options, fast_dtype
from ssd_jax.inference.camera import Camera
from ssd_jax.inference.frame import Frame
from ssd_jax.inference.prediction import Prediction
from ssd_jax.inference.programs import Program, kept_in, program_file
from ssd_jax.inference.sources import OnError, expand
from ssd_jax.models import Blueprint, Network
from ssd_jax.models.network import Weights

PIXELS_PER_DEVICE = 32 * 300 * 300  # a batch that keeps an accelerator busy

AnyImage = str | os.PathLike[str] | np.ndarray | Image.Image | Example | Frame
Precision = Literal["auto", "float32", "bfloat16"]
_ONE_SOURCE = (str, os.PathLike, np.ndarray, Image.Image, Example, Frame, Camera)


class Detector:
    """A trained model. Call it on a file, a PIL image or uint8 RGB pixels, or on a list of them.

    Attributes:
        blueprint: Its classes, priors and preprocessing.
        weights: Arrays by name.
    """

    def __init__(
        self, blueprint: Blueprint, weights: Weights, precision: Precision = "float32"
    ) -> None:
        self.blueprint, self._dtype = blueprint, fast_dtype() if precision == "auto" else precision
        self._devices, self.weights = Devices(local=True), jax.device_put(weights)
        self._placed: tuple[list[Any], Weights] = [], {}
        file = program_file(blueprint, weights, self._dtype)
        if not (file and file.exists()):  # or else weights of these shapes have passed before
            self.network.check(weights)
        self._detect = kept_in(file, self.detect) if file else self._on_all_devices()

    @functools.cached_property
    def network(self) -> Network:
        """The model as a pure function of `weights`."""
        return Network(self.blueprint, self._dtype)

    @property
    def classes(self) -> tuple[str, ...]:
        """The class names. Label i is `classes[i - 1]`."""
        return self.blueprint.classes

    def with_weights(self, weights: Weights) -> "Detector":
        """This detector with other weights. The two share their compiled code."""
        self.network.check(weights)
        other = copy.copy(self)
        other.weights = jax.device_put(weights)
        return other

    def with_threshold(self, threshold: float) -> "Detector":
        """This detector with another default threshold."""
        other = copy.copy(self)
        other.blueprint = dataclasses.replace(self.blueprint, threshold=threshold)
        return other

    @overload
    def __call__(self, images: AnyImage, threshold: float | None = ...) -> Prediction: ...
    @overload
    def __call__(self, images: list[Any], threshold: float | None = ...) -> list[Prediction]: ...
    def __call__(
        self, images: Any, threshold: float | None = None
    ) -> Prediction | list[Prediction]:
        """The detections that score `threshold` or more, in each image's own pixels, best first.

        The default threshold is the run's.
        """
        if isinstance(images, list | tuple):
            return [prediction for _, prediction in self.stream(images, threshold)]
        return self([images], threshold)[0]

    def detect(self, weights: Weights, images: jax.Array) -> Detections:
        """The pure function behind it all: `[B, height, width, 3]` resized images to detections."""
        return jax.vmap(self.blueprint.detect)(self.network.apply(weights, images))

    def stream(
        self,
        sources: AnyImage | Camera | Iterable[AnyImage | Camera],
        threshold: float | None = None,
        on_error: OnError | None = None,
    ) -> Iterator[tuple[Any, Prediction]]:
        """Each image with its detections, in order, in flat memory and on all of a host's devices.

        A video, a file of several pages or a camera gives a `Frame` for each of its pictures.
        An unreadable image raises its error, or is skipped after `on_error` has had it.
        """
        threshold = self.blueprint.threshold if threshold is None else threshold
        check_fraction("threshold", threshold)
        sources = [sources] if isinstance(sources, _ONE_SOURCE) else sources
        tones = self.blueprint.preprocess.tones
        images = expand(sources, tones=tones, on_error=on_error)
        for live, group in itertools.groupby(images, lambda image: _is_live(image, sources)):
            yield from self._predict(group, live, threshold, on_error)

    def _predict(
        self, images: Iterable[Any], live: bool, threshold: float, on_error: OnError | None
    ) -> Iterator[tuple[Any, Prediction]]:
        size, weights = self._batch_size(live), self._on_devices()
        load = functools.partial(self._load, on_error=on_error)
        loaded = filter(None, map(load, images) if live else prefetch(load, images, 2 * size + 2))
        while batch := list(itertools.islice(loaded, 1 if live else size)):
            # The last batch is filled up with its last image, and the extra results are dropped.
            inputs = np.stack([batch[min(slot, len(batch) - 1)][2] for slot in range(size)])
            found = jax.device_get(
                self._detect(weights, jax.device_put(inputs, self._devices.sharded))
            )
            for (image, shape, _), boxes, labels, scores, valid in zip(batch, *found, strict=False):
                kept = valid & (scores >= threshold)
                boxes = self.blueprint.preprocess.invert(boxes[kept], shape)
                found_in = _origin(image)
                yield (
                    image,
                    Prediction(boxes, labels[kept], scores[kept], self.classes, shape, *found_in),
                )

    def _on_devices(self) -> Weights:
        """Placing the weights takes a quarter of a small model's call, so it is done once."""
        held = list(self.weights.values())
        if len(held) != len(self._placed[0]) or any(map(operator.is_not, held, self._placed[0])):
            self._placed = held, jax.device_put(self.weights, self._devices.replicated)
        return self._placed[1]

    def _on_all_devices(self) -> Program:
        def detect(weights: Weights, images: jax.Array) -> Detections:
            return self._devices.vmap(self.blueprint.detect)(self.network.apply(weights, images))

        # Only this host may be compiling, so it must not wait for others to share the tuning.
        return jax.jit(
            detect, compiler_options=compiler_options() | {"xla_gpu_shard_autotuning": False}
        )

    def _load(self, image: Any, on_error: OnError | None) -> Any:
        """The image, its (height, width) and the network's input."""
        read: Any = load_pixels if isinstance(image, Example) else read_image
        try:
            tones = self.blueprint.preprocess.tones
            pixels = image.pixels if isinstance(image, Frame) else read(image, tones=tones)
        except UserError as error:
            if on_error is None:
                raise
            return on_error(error)
        return image, pixels.shape[:2], self.blueprint.preprocess.apply(pixels)

    def _batch_size(self, live: bool) -> int:
        """A CPU gains nothing from a batch. Elsewhere there are few sizes, as each is compiled."""
        count, (height, width) = self._devices.count, self.blueprint.preprocess.size
        if jax.default_backend() == "cpu" or live:
            return count
        return count * min(max(PIXELS_PER_DEVICE // (height * width), 1), 32)


def _is_live(image: Any, sources: Iterable[Any]) -> bool:
    if isinstance(image, Frame):
        return image.live
    return not isinstance(sources, Sized) or len(sources) == 1


def _origin(image: Any) -> tuple[Any, int | None, float | None]:
    if isinstance(image, Frame):
        return image.path or image.name, image.number, image.time
    return None if isinstance(image, np.ndarray | Image.Image) else image, None, None
