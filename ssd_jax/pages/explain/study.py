"""Runs the library on the picture. The chapters only arrange these results."""

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np
from PIL import Image

from ssd_jax.core.boxes import iou, to_corners
from ssd_jax.core.errors import UserError
from ssd_jax.core.priors import make_priors, prior_levels
from ssd_jax.core.structs import Matches, Objects, pad_objects
from ssd_jax.data import Example, printable
from ssd_jax.drawing.boxes import Colour, class_colour
from ssd_jax.models import Network
from ssd_jax.pages.drawing.panels import Control, Mark
from ssd_jax.pages.explain.method import OBJECTIVE, Method
from ssd_jax.pages.explain.subject import Subject, training_window
from ssd_jax.pages.explain.watching import Call, Watched, watch

MOST_CHOICES = 60  # each object in the menu adds its own panels to the page
FEW = 8  # more objects than this are tagged by number alone
_DETAIL = 900  # the picture's longer side in the page

# Its `template`, any `figure` and `controls`, and the numbers that the template prints.
Chapter = dict[str, Any]
Writer = Callable[["Study"], Chapter]


class Study:
    """The P priors and n objects of what training would see, and what the objective makes of them.

    Attributes:
        whole: The picture as it was given, which is also `example`.
        subject: That picture, or for a windowed run one `window` of it at the size `scale`.
        outputs: The network's, or zeros where there is no run.
        boxes: `[P, 4]`, and `scores` `[P, C]`, decoded from the outputs.
        overlaps: `[n, P]` IoUs of the objects with the priors, and `fits` with the boxes.
    """

    def __init__(self, whole: Subject, method: Method) -> None:
        self.whole, self.method, detector = whole, method, method.detector
        self.detecting = (
            detector.blueprint if detector else method.config.blueprint(sorted(set(whole.names)))
        )
        self.blueprint = self.detecting.for_training()
        self.example = self._example()
        preprocess = self.detecting.preprocess
        self.scale = preprocess.input_for(whole.pixels.shape[:2])
        self.subject = whole
        self.window: np.ndarray | None = None
        if preprocess.window:
            self.subject, self.window = training_window(whole, self.scale, preprocess.window)
        self.choices = range(min(len(self.subject.boxes), MOST_CHOICES))
        self.priors = np.asarray(make_priors(self.blueprint.priors))
        self.levels = prior_levels(self.blueprint.priors)
        # Few sizes, so that the next picture finds its programs in the compilation cache.
        rows = 32 * math.ceil(len(self.subject.boxes) / 32)
        self.objects = pad_objects(self.subject.boxes, self.labels_of(self.subject), size=rows)
        self._image = self.blueprint.preprocess.apply(self.subject.pixels).astype(np.float32)
        self.network = Network(self.blueprint)
        self.apply = jax.jit(self.network.apply)
        if detector:
            batch = self.apply(detector.weights, self._image[None])
        else:
            shapes = self.blueprint.output_shapes
            batch = {name: np.zeros((1, *shape), np.float32) for name, shape in shapes.items()}
        self.outputs: Any = {name: np.asarray(values)[0] for name, values in batch.items()}
        results = jax.device_get(jax.jit(self._compare)(self.objects, self.priors, self.outputs))
        self.corners, self.boxes, self.scores, *tables = results
        self.overlaps, self.fits = (table[: len(self.subject.boxes)] for table in tables)

    def _compare(self, objects: Objects, priors: jax.Array, outputs: Any) -> Any:
        corners, (boxes, scores) = to_corners(priors), self.blueprint.decode(outputs)
        return corners, boxes, scores, iou(objects.boxes, corners), iou(objects.boxes, boxes)

    def _example(self) -> Example:
        whole, (height, width) = self.whole, self.whole.pixels.shape[:2]
        boxes, flags = whole.boxes * ((width, height) * 2), np.zeros(len(whole.boxes), bool)
        labels = self.labels_of(whole)
        return Example(whole.name, whole.pixels, height, width, boxes, labels, flags, flags)

    def labels_of(self, subject: Subject) -> np.ndarray:
        """The label of each object."""
        classes = self.blueprint.classes
        if unknown := sorted(set(subject.names) - set(classes)):
            message = f"The run has no class {unknown[0]!r}. Its classes are {', '.join(classes)}."
            raise UserError(printable(message))
        return np.array([classes.index(name) + 1 for name in subject.names], np.int32)

    @functools.cached_property
    def watched(self) -> Watched:
        """The objective at work."""
        assert self.method.has(*OBJECTIVE)
        return watch(self.method.config, self.blueprint, self.outputs, self.objects, self._image)

    def call(self, role: str) -> Call | None:
        """The objective's call of the config's matcher, box loss or class loss, if it made one."""
        return self.watched.calls.get(role)

    def write(
        self, role: str, known: Mapping[Callable[..., Any], Writer], other: Writer
    ) -> Chapter:
        """The chapter that is written for the part in this role, or else the `other`."""
        used = getattr(self.call(role), "function", None)
        return next((writer for part, writer in known.items() if part is used), other)(self)

    @functools.cached_property
    def matches(self) -> Matches:
        """The matcher's. Failing one, the priors whose offsets learn, by their nearest objects."""
        if call := self.call("matcher"):
            return call.result
        learning: Any = self.watched.gradients["offsets"].any(axis=1)
        return Matches(self.fits.argmax(axis=0), self.fits.max(axis=0), learning)

    @functools.cached_property
    def followed(self) -> np.ndarray:
        """For each object of the menu, its positive prior with the lowest IoU, or else its best."""
        return np.array(
            [
                own[self.overlaps[index, own].argmin()]
                if len(own := self.learners(index))
                else self.overlaps[index].argmax()
                for index in self.choices
            ]
        )

    @functools.cached_property
    def picture(self) -> Image.Image:
        """The picture in the shape of the network's input, in which a square prior is square."""
        height, width = self.blueprint.priors.image_size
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
        height, width = self.blueprint.priors.image_size
        marks = []
        for number, level in enumerate(self.blueprint.priors.levels):
            centres = np.unique(self.priors[chosen & (self.levels == number), :2], axis=0)
            radius = 0.028 * np.sqrt(min(level.step) * width) / np.array([width, height])
            boxes = np.hstack([centres - radius, centres + radius])
            marks.append(Mark(boxes, colour, "dots", **rest))
        return marks
