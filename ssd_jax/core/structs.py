"""The values that flow through the method.

Boxes are corners (xmin, ymin, xmax, ymax) in fractions of the image, and label 0 is background.
Shapes are static, so padding carries a `valid` mask.
"""

import dataclasses
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

BACKGROUND = 0
IGNORED = -1

# Values that leave a setting to training's plan. No code after the plan meets them, so a type
# checker need not hold every use of the setting to them.
if TYPE_CHECKING:
    Auto = Any
    Open = Any
else:
    Auto, Open = Literal["auto"], None

Outputs = dict[str, jax.Array]  # a model's predictions by name, each [P, numbers for a prior]


class Objects(NamedTuple):
    """The ground-truth objects of one image, padded to n rows."""

    boxes: jax.Array  # [n, 4]
    labels: jax.Array  # [n], from 1. IGNORED, in a row that is not valid, marks a region.
    valid: jax.Array  # [n]


class Matches(NamedTuple):
    """The assignment of each of P priors to a ground-truth object or to the background."""

    index: jax.Array  # type: ignore[assignment]  # [P], a row of Objects
    overlap: jax.Array  # [P], the IoU with that object
    positive: jax.Array  # [P]
    ignored: jax.Array | None = None  # [P], priors that are neither object nor background
    soft_targets: jax.Array | None = None  # [P], a positive's target score, from 0 to 1
    box_weights: jax.Array | None = None  # [P], how much a positive counts in the box loss


class Targets(NamedTuple):
    """The offsets and the label that each of P priors should predict."""

    offsets: jax.Array  # [P, 4]
    labels: jax.Array  # [P]: a class, BACKGROUND or IGNORED


class Loss(NamedTuple):
    """One image's losses, summed over its priors, and its number of positive priors.

    The sums are not divided, so that those of images, devices and micro-batches can be added.
    """

    localization: jax.Array
    confidence: jax.Array
    positives: jax.Array


class Detections(NamedTuple):
    """The detections of one image, best first, padded to k rows."""

    boxes: jax.Array  # [k, 4]
    labels: jax.Array  # [k]
    scores: jax.Array  # [k]
    valid: jax.Array  # [k]


@dataclasses.dataclass(frozen=True)
class Prediction:
    """The detections of one image as NumPy arrays, in its pixels and without padding."""

    boxes: np.ndarray  # [k, 4]
    labels: np.ndarray  # [k], where label i is classes[i - 1]
    scores: np.ndarray  # [k], in descending order
    classes: tuple[str, ...]

    @property
    def names(self) -> list[str]:
        """Returns the class name of each detection."""
        return [self.classes[label - 1] for label in self.labels]


def pad_objects(boxes: ArrayLike, labels: ArrayLike, size: int) -> Objects:
    """Checks one image's objects and pads them to `size` rows. Runs eagerly, not under `jit`.

    Args:
        boxes: `[n, 4]` corners in fractions of the image. They may reach outside it.
        labels: `[n]` whole numbers from 1.
        size: The number of rows in the result, at least n.

    Raises:
        ValueError: For boxes in pixels, swapped corners, label 0, or more than `size` objects.

    >>> pad_objects([[0.1, 0.2, 0.5, 0.6]], [3], size=3).valid.tolist()
    [True, False, False]
    """
    corners, classes = np.asarray(boxes, float), np.asarray(labels)
    if corners.size == 0:
        corners = corners.reshape(0, 4)
    if classes.ndim != 1 or corners.shape != (len(classes), 4):
        raise ValueError(f"Need boxes [n, 4] and labels [n]: {corners.shape}, {classes.shape}.")
    if len(classes) > size:
        raise ValueError(f"{len(classes)} objects do not fit in size={size}.")
    if not np.isfinite(corners).all():
        raise ValueError("Boxes must be finite.")
    if (np.abs(corners - 0.5) > 1.5).any():
        raise ValueError("These boxes look like pixels. Divide them by the image's size.")
    if (corners[:, 2:] < corners[:, :2]).any():
        raise ValueError("A box has swapped corners. The order is (xmin, ymin, xmax, ymax).")
    if (classes < 1).any() or (classes % 1 != 0).any():
        raise ValueError("Labels are whole numbers from 1: label 0 is background.")
    padding = (0, size - len(classes))
    return Objects(
        boxes=jnp.asarray(np.pad(corners, (padding, (0, 0)))),
        labels=jnp.asarray(np.pad(classes, padding), jnp.int32),
        valid=jnp.arange(size) < len(classes),
    )
