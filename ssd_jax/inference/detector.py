"""`Detector`, which takes single images, streams and scored splits through the same steps."""

import copy
import dataclasses
import functools
import hashlib
import itertools
import logging
import operator
import os
from collections.abc import Iterable, Iterator, Sized
from typing import Any, Literal, TypeVar, overload

import jax
import numpy as np
from PIL import Image

from ssd_jax.core import structs
from ssd_jax.core.checks import check_fraction
from ssd_jax.core.errors import UserError
from ssd_jax.core.structs import Detections
from ssd_jax.data import Example
from ssd_jax.data.prefetch import prefetch
from ssd_jax.devices import Devices, compiler_options, fast_dtype
from ssd_jax.inference.camera import Camera
from ssd_jax.inference.frames import Frame
from ssd_jax.inference.inputs import AnyImage, Batching, PreparedImage, is_array, is_huge, prepare
from ssd_jax.inference.overlaps import same_object
from ssd_jax.inference.prediction import Prediction
from ssd_jax.inference.programs import Program, cached_in, program_file
from ssd_jax.inference.sources import OnError, expand, raise_error, require_one_image, thinned
from ssd_jax.inference.tiles import resized
from ssd_jax.models import Blueprint, Network
from ssd_jax.models.network import Weights
from ssd_jax.models.preprocess import Scale

log = logging.getLogger(__name__)

Precision = Literal["auto", "float32", "bfloat16"]
T = TypeVar("T")
_ONE_SOURCE = (str, os.PathLike, np.ndarray, Image.Image, Example, Frame, Camera)


class Detector:
    """A trained model. Call it on a file, a PIL image or uint8 RGB pixels, or on a list of them.

    Attributes:
        blueprint: The description of the model: its classes, priors and preprocessing.
        weights: The model's arrays, by name.
    """

    def __init__(
        self, blueprint: Blueprint, weights: Weights, precision: Precision = "float32"
    ) -> None:
        self.blueprint, self._dtype = blueprint, fast_dtype() if precision == "auto" else precision
        self._devices, self.weights = Devices(local=True), jax.device_put(weights)
        self._placed: tuple[list[Any], Weights] = [], {}
        file = program_file(blueprint, weights, self._dtype)
        if not (file and file.exists()):  # a cached program implies weights of the right shapes
            self.network.check(weights)
        self._detect = cached_in(file, self.detect) if file else self._on_all_devices()
        self._programs = {blueprint.preprocess.size: self._detect}
        self._noted: set[bool] = set()

    @functools.cached_property
    def network(self) -> Network:
        """Returns the model as a pure function of `weights`."""
        return Network(self.blueprint, self._dtype)

    @property
    def classes(self) -> tuple[str, ...]:
        """Returns the class names. Label i is `classes[i - 1]`."""
        return self.blueprint.classes

    def with_weights(self, weights: Weights) -> "Detector":
        """Returns this detector with other weights. The two share their compiled code."""
        self.network.check(weights)
        return self._with(self.blueprint, jax.device_put(weights))

    def with_threshold(self, threshold: float) -> "Detector":
        """Returns this detector with another default score threshold."""
        return self._with(dataclasses.replace(self.blueprint, threshold=threshold), self.weights)

    def with_scale(self, scale: Scale) -> "Detector":
        """Returns this detector with another `scale`, which `ssd_jax.load` describes."""
        try:
            preprocess = dataclasses.replace(self.blueprint.preprocess, scale=scale)
        except ValueError as error:
            raise UserError(str(error)) from None
        return self._with(dataclasses.replace(self.blueprint, preprocess=preprocess), self.weights)

    def _with(self, blueprint: Blueprint, weights: Weights) -> "Detector":
        """Returns a copy that shares the compiled code, which the changes must leave valid."""
        other = copy.copy(self)
        other.blueprint, other.weights = blueprint, weights
        return other

    @overload
    def __call__(
        self, images: AnyImage, threshold: float | None = ..., *, bgr: bool = ...
    ) -> Prediction: ...
    @overload
    def __call__(
        self, images: list[Any], threshold: float | None = ..., *, bgr: bool = ...
    ) -> list[Prediction]: ...
    def __call__(
        self, images: Any, threshold: float | None = None, *, bgr: bool = False
    ) -> Prediction | list[Prediction]:
        """Returns the detections that score `threshold` or more, in each image's own pixels.

        They are sorted by falling score. The default threshold is the run's. `bgr` says that
        arrays have OpenCV's order of colours.
        """
        if not isinstance(images, list | tuple):
            return self([images], threshold, bgr=bgr)[0]
        for image in images:
            require_one_image(image)
        alone = len(images) == 1  # with nothing to read ahead, threads would only cost time
        return [
            dataclasses.replace(found, source=image) if found.source is None else found
            for image, found in self._predict(images, alone, threshold, raise_error, bgr)
        ]

    def detect(self, weights: Weights, images: jax.Array) -> Detections:
        """Returns the padded detections for `[B, height, width, 3]` resized images.

        This is a pure function, which can be used under `jax.jit`.
        """
        return jax.vmap(self.blueprint.detect)(self.network.apply(weights, images))

    def stream(
        self,
        sources: AnyImage | Camera | Iterable[AnyImage | Camera],
        threshold: float | None = None,
        on_error: OnError | None = None,
        *,
        bgr: bool = False,
        every: int = 1,
    ) -> Iterator[tuple[Any, Prediction]]:
        """Yields each image with its detections, in order, using all of this host's devices.

        Memory does not grow with the number of images. A video, a file of several pages or a camera
        gives a `Frame` for each of its images. A camera or a generator is never read ahead, so each
        of its results comes at once. An unreadable image raises its error, or is skipped once the
        error has been passed to `on_error`. `every=N` takes only every Nth frame of a video.
        """
        is_one = isinstance(sources, _ONE_SOURCE) and getattr(sources, "ndim", 0) < 4
        given: Any = [sources] if is_one else sources
        live, on_error = not isinstance(given, Sized), on_error or raise_error
        images = expand(given, self.blueprint.preprocess.tones, on_error)
        return self._predict(thinned(images, every), live, threshold, on_error, bgr)

    def _predict(
        self,
        images: Iterable[AnyImage],
        live: bool,
        threshold: float | None,
        on_error: OnError,
        bgr: bool,
    ) -> Iterator[tuple[Any, Prediction]]:
        """Yields each image with its prediction. `live` images are not read ahead."""
        threshold = self.blueprint.threshold if threshold is None else threshold
        check_fraction("threshold", threshold)
        batching = Batching(self._send, self.blueprint, self._devices.count)
        batch_size = batching.batch_size()
        keep = batch_size <= 2  # larger batches of full-size frames would take gigabytes

        def load(image: AnyImage) -> PreparedImage | None:
            try:
                return prepare(image, self.blueprint, bgr=bgr, keep=keep)
            except UserError as error:
                on_error(error)
                return None

        def one_by_one(image: AnyImage) -> bool:
            return (image.live if isinstance(image, Frame) else live) or is_huge(image)

        errors: list[UserError] = []
        for alone, group in itertools.groupby(_until_error(images, errors), one_by_one):
            read = map if alone else functools.partial(prefetch, ahead=2 * batch_size + 2)
            inputs = _until_error(filter(None, read(load, group)), errors)
            for prepared, found in (batching.one_by_one if alone else batching.ahead)(inputs):
                prediction = self._prediction(prepared, found, bgr)
                yield prepared.image, prediction.filter(threshold=threshold)
                del prepared  # frees its memory before the next image is read
            if errors:
                break
        if errors:
            raise errors[-1]

    def _send(self, inputs: np.ndarray) -> Detections:
        """Starts the devices on a batch, and builds a program for its size if that is new."""
        if (size := inputs.shape[1:3]) not in self._programs:
            other = Detector(resized(self.blueprint, size), self.weights, self._dtype)
            self._programs[size] = other._detect
        placed = jax.device_put(inputs, self._devices.sharded)
        return self._programs[size](self._on_devices(), placed)

    def _prediction(
        self, prepared: PreparedImage, found: structs.Prediction, bgr: bool
    ) -> Prediction:
        """Returns an image's detections with its size and source, and logs any warning on scale."""
        image, layout = prepared.image, prepared.layout
        if prepared.note and layout.is_whole not in self._noted:
            self._noted.add(layout.is_whole)
            log.warning("%s This is said only once.", prepared.note)
        in_memory = is_array(image) or isinstance(image, Image.Image)  # a stream must free these
        origin: dict[str, Any] = {"source": None if in_memory else image}
        if isinstance(image, Frame):
            origin = {"source": image.path or image.name, "frame": image.number, "time": image.time}
        origin |= {"tones": self.blueprint.preprocess.tones, "bgr": bgr}
        same = same_object(self.blueprint.detection)
        return Prediction(**vars(found), size=layout.image_size, **origin, same_object=same)

    def _on_devices(self) -> Weights:
        """Returns the weights, copied to every device.

        Copying takes a quarter of a small model's call, so it is repeated only if they change.
        """
        held = list(self.weights.values())
        if len(held) != len(self._placed[0]) or any(map(operator.is_not, held, self._placed[0])):
            self._placed = held, jax.device_put(self.weights, self._devices.replicated)
        return self._placed[1]

    def _on_all_devices(self) -> Program:
        """Returns `detect` as a compiled function that splits its batch among the devices."""

        def detect(weights: Weights, images: jax.Array) -> Detections:
            return self._devices.vmap(self.blueprint.detect)(self.network.apply(weights, images))

        # Only this host may be compiling, so it must not wait for others to share the tuning.
        options = compiler_options() | {"xla_gpu_shard_autotuning": False}
        return jax.jit(detect, compiler_options=options)


def weights_digest(weights: Weights) -> str:
    """Returns a hash that tells one checkpoint's weights from another's."""
    digest = hashlib.sha256()
    for name in sorted(weights):
        digest.update(np.asarray(weights[name]).tobytes())
    return digest.hexdigest()


def _until_error(items: Iterable[T], errors: list[UserError]) -> Iterator[T]:
    """Yields items until one raises a `UserError`, which is appended to `errors`.

    The caller can then deliver the results of the images that it has read ahead before it raises.
    """
    try:
        yield from items
    except UserError as error:
        errors.append(error)
