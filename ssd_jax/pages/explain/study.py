"""Runs the library on the image. The chapters of the page only arrange these results."""

import functools
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from PIL import Image

from ssd_jax.core.boxes import iou, to_corners
from ssd_jax.core.errors import UserError
from ssd_jax.core.priors import make_priors, prior_levels
from ssd_jax.core.structs import IGNORED, Matches, Objects
from ssd_jax.data import Example, printable
from ssd_jax.drawing.boxes import Colour, class_colour
from ssd_jax.models import Network
from ssd_jax.pages.explain.method import Method
from ssd_jax.pages.explain.subject import Subject, training_window
from ssd_jax.pages.explain.watching import Call, Watched, watch
from ssd_jax.pages.figures import Control, Figure, Mark, Note, Panel, at, window_around

MOST_CHOICES = 60  # objects in the menu, each of which adds its own panels to the page
FEW = 8  # where there are more objects than this, their tags leave out the class
_LONGER_SIDE = 900  # of the image in the page, in pixels


class Chapter(types.SimpleNamespace):
    """A section of the page: its template's name, any figure and slider, and further values.

    The template reads all of these as attributes of `it`.
    """

    def __init__(
        self, name: str, figure: Figure | None = None, slider: Control | None = None, **values: Any
    ) -> None:
        super().__init__(template=name, figure=figure, slider=slider, **values)


class Study:
    """The P priors and n objects that training sees in one image, and what is computed from them.

    Attributes:
        whole: The image and its objects as they were given. `example` is the same as an `Example`.
        subject: What the network sees in training. It is `whole`, or one window of it.
        window: That window's corners in fractions of the image, or None if there is no window.
        scale: The (height, width) to which training resizes the whole image.
        blueprint: The detector at the input size of training. `detecting` has that of detection.
        choices: The indices of the objects that the page's menu offers.
        objects: The ground truth of `subject`, as the objective gets it.
        priors: `[P, 4]` in centre form. `corners` has them as corners, and `levels` their maps.
        outputs: The network's outputs by name, or zeros if there is no run.
        boxes: `[P, 4]` corners that are decoded from the outputs, with `[P, C]` `scores`.
        prior_ious: `[n, P]` IoUs of the objects with the priors.
        box_ious: `[n, P]` IoUs of the objects with the decoded boxes.
    """

    def __init__(self, whole: Subject, method: Method) -> None:
        self.whole, self.method, detector = whole, method, method.detector
        self.detecting = (
            detector.blueprint if detector else method.config.blueprint(sorted(set(whole.names)))
        )
        self.blueprint = self.detecting.for_training()
        height, width = whole.pixels.shape[:2]
        boxes, flags = whole.boxes * ((width, height) * 2), np.zeros(len(whole.boxes), bool)
        labels = self.labels_of(whole)
        self.example = Example(whole.name, whole.pixels, height, width, boxes, labels, flags, flags)
        self.scale = self.detecting.preprocess.input_for((height, width))
        self.subject, self.window = whole, None
        if size := self.detecting.preprocess.window:
            self.subject, self.window = training_window(whole, self.scale, size)
        self.choices = range(min(len(self.subject.boxes), MOST_CHOICES))
        self.priors = np.asarray(make_priors(self.blueprint.priors))
        self.levels = prior_levels(self.blueprint.priors)
        self.objects = self._padded(self.subject)
        self._input = self.blueprint.preprocess.apply(self.subject.pixels).astype(np.float32)
        self.apply = jax.jit(Network(self.blueprint).apply)
        shapes = self.blueprint.output_shapes
        self.outputs: Any = {name: np.zeros(shape, np.float32) for name, shape in shapes.items()}
        if detector:
            batch = self.apply(detector.weights, self._input[None])
            self.outputs = {name: np.asarray(values)[0] for name, values in batch.items()}
        results = jax.device_get(jax.jit(self._decode)(self.objects, self.priors, self.outputs))
        self.corners, self.boxes, self.scores, *ious = results
        self.prior_ious, self.box_ious = (table[: len(self.subject.boxes)] for table in ious)

    def _padded(self, subject: Subject) -> Objects:
        """Returns the objects as a batch holds them, followed by the cut-off ones as `IGNORED`."""
        boxes = np.vstack([subject.boxes, subject.cut_off], dtype=np.float32)
        labels = np.pad(self.labels_of(subject), (0, len(subject.cut_off)), constant_values=IGNORED)
        # With few sizes of padding, the next image finds its programs in the compilation cache.
        padding = 0, -len(labels) % 32
        boxes, labels = np.pad(boxes, (padding, (0, 0))), np.pad(labels, padding)
        return jax.device_put(Objects(boxes, labels, labels > 0))  # type: ignore[arg-type]

    def _decode(self, objects: Objects, priors: jax.Array, outputs: Any) -> Any:
        """Returns the priors' corners, the decoded boxes and scores, and both tables of IoUs."""
        corners, (boxes, scores) = to_corners(priors), self.blueprint.decode(outputs)
        return corners, boxes, scores, iou(objects.boxes, corners), iou(objects.boxes, boxes)

    def labels_of(self, subject: Subject) -> np.ndarray:
        """Returns the class label of each object, or raises a `UserError` for an unknown class."""
        classes = self.blueprint.classes
        if unknown := sorted(set(subject.names) - set(classes)):
            message = f"The run has no class {unknown[0]!r}. Its classes are {', '.join(classes)}."
            raise UserError(printable(message))
        return np.array([classes.index(name) + 1 for name in subject.names], np.int32)

    @functools.cached_property
    def watched(self) -> Watched:
        """Returns the objective's loss, gradients and calls. The method must have its code."""
        return watch(self.method.config, self.blueprint, self.outputs, self.objects, self._input)

    def call(self, role: str) -> Call | None:
        """Returns the objective's one call of the config's matcher, box loss or class loss."""
        return self.watched.calls.get(role)

    def chapter_for(
        self, role: str, known: Mapping[Any, "MakeChapter"], other: "MakeChapter"
    ) -> Chapter:
        """Returns the chapter that `known` has for the function in this role, or else `other`'s."""
        used = getattr(self.call(role), "function", None)
        return next((make for part, make in known.items() if part is used), other)(self)

    @functools.cached_property
    def matches(self) -> Matches:
        """Returns the matcher's result, or an estimate if the objective called no matcher.

        In the estimate, a prior is positive if its offsets have a gradient. It belongs to the
        object that its decoded box overlaps most.
        """
        if call := self.call("matcher"):
            return call.result
        has_gradient: Any = self.watched.gradients["offsets"].any(axis=1)
        return Matches(self.box_ious.argmax(axis=0), self.box_ious.max(axis=0), has_gradient)

    def positives_of(self, index: int) -> np.ndarray:
        """Returns the indices of the positive priors that are matched to an object."""
        return np.flatnonzero(self.matches.positive & (self.matches.index == index))

    def positives_or_best(self, index: int) -> np.ndarray:
        """Returns an object's positive priors or, if it has none, its prior of the highest IoU."""
        positives = self.positives_of(index)
        return positives if len(positives) else self.prior_ious[index].argmax(keepdims=True)

    @functools.cached_property
    def followed(self) -> np.ndarray:
        """Returns the prior that the page follows for each object: its positive of lowest IoU."""
        groups = enumerate(map(self.positives_or_best, self.choices))
        return np.array([own[self.prior_ious[index, own].argmin()] for index, own in groups])

    @functools.cached_property
    def image(self) -> Image.Image:
        """Returns the image in the shape of the network's input, so square priors look square."""
        height, width = self.blueprint.priors.image_size
        zoom = _LONGER_SIDE / max(height, width)
        size = round(zoom * width), round(zoom * height)
        return Image.fromarray(self.subject.pixels).resize(size)

    def name(self, index: int) -> str:
        """Returns what the page calls an object, such as "dog #2"."""
        return printable(f"{self.subject.names[index]} #{index + 1}")

    def colour(self, index: int) -> Colour:
        """Returns an object's colour, which differs from that of the others of its class."""
        return class_colour(index + 1)

    def mark(self, index: int) -> Mark:
        """Returns an object's box, tagged with its name where there is room, or else its number."""
        box = self.subject.boxes[index]
        room = len(self.subject.boxes) <= FEW and box[2] - box[0] > 0.15
        return Mark(box, self.colour(index), tag=self.name(index) if room else str(index + 1))

    def marks(self) -> list[Mark]:
        """Returns the box of every object, without tags if so many would cover the image."""
        marks = [self.mark(index) for index in range(len(self.subject.boxes))]
        return marks if len(marks) <= MOST_CHOICES else [mark._replace(tag="") for mark in marks]

    def dots(self, chosen: np.ndarray, colour: Colour) -> list[Mark]:
        """Returns a dot for each cell with a prior in the mask `chosen`, larger on coarser maps."""
        height, width = self.blueprint.priors.image_size
        marks = []
        for number, level in enumerate(self.blueprint.priors.levels):
            centres = np.unique(self.priors[chosen & (self.levels == number), :2], axis=0)
            radius = 0.028 * np.sqrt(min(level.step) * width) / np.array([width, height])
            marks.append(Mark(np.hstack([centres - radius, centres + radius]), colour, "dots"))
        return marks

    def close_up(
        self, index: int, marks: Sequence[Mark], title: str, note: str, margin: float = 0.2
    ) -> Panel:
        """Returns a panel around the marks, which is visible while the menu is at this object."""
        window = window_around(np.vstack([mark.boxes for mark in marks]), margin)
        return Panel(self.image, marks, title, [Note(note)], window, 0.4, at(object=index))


MakeChapter = Callable[[Study], Chapter]


def slider_over(name: str, label: str, stops: Sequence[float], start: float) -> Control:
    """Returns a slider over these thresholds, which begins at the threshold `start`."""
    return Control(name, label, [f"{stop:.2f}" for stop in stops], stops.index(start))
