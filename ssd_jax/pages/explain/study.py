"""Runs the library on the picture. The chapters only arrange these results."""

import functools
import math
from typing import Any

import jax
import numpy as np
from PIL import Image

from ssd_jax.core.boxes import decode, encode, iou, to_corners
from ssd_jax.core.errors import UserError
from ssd_jax.core.matching.targets import targets
from ssd_jax.core.parts import call_part
from ssd_jax.core.priors import make_priors, prior_levels
from ssd_jax.core.structs import Objects, pad_objects
from ssd_jax.data import printable
from ssd_jax.drawing.boxes import Colour, class_colour
from ssd_jax.pages.drawing.panels import Control, Mark
from ssd_jax.pages.explain.method import Method
from ssd_jax.pages.explain.subject import Subject

MOST_CHOICES = 60  # each object in the menu adds its own panels to the page
FEW = 8  # more objects than this are tagged by number alone
_DETAIL = 900  # the picture's longer side in the page

Chapter = dict[str, Any]  # a `figure`, any `controls`, and the numbers that its template prints


class Study:
    """One picture's P priors and n objects, matched, with the network's outputs if there is one."""

    def __init__(self, subject: Subject, method: Method) -> None:
        self.subject, self.method = subject, method
        self.objects = _objects(subject, method)
        self.priors = np.asarray(make_priors(method.priors))
        self.levels = prior_levels(method.priors)
        self.outputs, self.offsets, self.logits = _predict(subject, method)
        results = jax.jit(self._match)(self.objects, self.priors, self.offsets, self.logits)
        self.corners, overlaps, self.matches, self.targets = jax.device_get(results)
        self.overlaps = overlaps[: len(subject.boxes)]  # [n, P]
        self.choices = range(min(len(subject.boxes), MOST_CHOICES))

    def _match(self, objects: Objects, priors: jax.Array, offsets: Any, logits: Any) -> Any:
        corners, variances = to_corners(priors), self.method.variances
        # A matcher that looks at predictions gets those of a network that has learnt nothing.
        if offsets is None:
            offsets = 0 * priors
            logits = np.zeros((len(priors), len(set(self.subject.names)) + 1), np.float32)
        boxes = decode(offsets, priors, variances=variances)
        offered = {"levels": self.levels, "boxes": boxes, "logits": logits}
        matches = call_part(self.method.matcher.call, objects, priors, **offered)
        wanted = targets(objects, priors, matches, variances=variances)
        return corners, iou(objects.boxes, corners), matches, wanted

    @functools.cached_property
    def picture(self) -> Image.Image:
        """The picture in the shape of the network's input, in which a square prior is square."""
        height, width = self.method.priors.image_size
        scale = _DETAIL / max(height, width)
        size = round(scale * width), round(scale * height)
        return Image.fromarray(self.subject.pixels).resize(size)

    @property
    def menu(self) -> Control:
        """Chooses the object that the chapters follow."""
        return Control("object", "Object", [self.name(index) for index in self.choices])

    def name(self, index: int) -> str:
        return printable(f"{self.subject.names[index]} #{index + 1}")

    def colour(self, index: int) -> Colour:
        return class_colour(index + 1)

    def mark(self, index: int) -> Mark:
        """An object's box in its own colour, tagged by name where there is room, else by number."""
        box = self.subject.boxes[index]
        room = len(self.subject.boxes) <= FEW and box[2] - box[0] > 0.15
        return Mark(box, self.colour(index), tag=self.name(index) if room else str(index + 1))

    def marks(self) -> list[Mark]:
        """Every object, without tags where they would cover the picture."""
        marks = [self.mark(index) for index in range(len(self.subject.boxes))]
        return marks if len(marks) <= MOST_CHOICES else [mark._replace(tag="") for mark in marks]

    def learners(self, index: int) -> np.ndarray:
        """The positive priors of an object."""
        return np.flatnonzero(self.matches.positive & (self.matches.index == index))

    def dots(self, chosen: np.ndarray, colour: Colour, **rest: Any) -> list[Mark]:
        """A dot on each cell that has a `chosen` prior, larger on coarser maps."""
        height, width = self.method.priors.image_size
        marks = []
        for number, level in enumerate(self.method.priors.levels):
            centres = np.unique(self.priors[chosen & (self.levels == number), :2], axis=0)
            radius = 0.028 * np.sqrt(min(level.step) * width) / np.array([width, height])
            boxes = np.hstack([centres - radius, centres + radius])
            marks.append(Mark(boxes, colour, "dots", **rest))
        return marks


def _objects(subject: Subject, method: Method) -> Objects:
    classes = method.detector.classes if method.detector else sorted(set(subject.names))
    if unknown := sorted(set(subject.names) - set(classes)):
        message = f"The run has no class {unknown[0]!r}. Its classes are {', '.join(classes)}."
        raise UserError(printable(message))
    labels = [classes.index(name) + 1 for name in subject.names]
    # Few sizes, so that the next picture finds its programs in the compilation cache.
    return pad_objects(subject.boxes, labels, size=32 * math.ceil(len(labels) / 32))


def _predict(subject: Subject, method: Method) -> tuple[Any, Any, Any]:
    """The network's outputs, the paper's offsets for its boxes, and its logits."""
    if (detector := method.detector) is None:
        return None, None, None
    blueprint = detector.blueprint
    pixels = blueprint.preprocess.apply(subject.pixels)[None]
    batch = jax.jit(detector.network.apply)(detector.weights, pixels)
    outputs = {name: np.asarray(values[0]) for name, values in batch.items()}
    offsets = outputs["offsets"]
    if blueprint.decoder:
        boxes, priors = blueprint.decode(outputs)[0], make_priors(method.priors)  # type: ignore[arg-type]
        offsets = np.asarray(encode(boxes, priors, variances=method.variances))
    return outputs, offsets, outputs["logits"]
