"""What the commands that open a run share: their arguments, and how they read the run's data."""

import dataclasses
from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any, Literal

import tyro

import ssd_jax
from ssd_jax.data import ReadOptions
from ssd_jax.data.reading import Source, locations

if TYPE_CHECKING:
    from ssd_jax.inference.detector import Detector, Precision

DataSets = Annotated[tyro.conf.UseAppendAction[list[str]], tyro.conf.arg(metavar="DIR")]


@dataclasses.dataclass(frozen=True)
class Detection:
    """Detection settings to use in place of the run's."""

    score_threshold: float | None = None
    """Only detections that score above this enter suppression."""
    nms_threshold: float | None = None
    """A box is dropped if its IoU with a better one exceeds this."""
    max_per_class: int | None = None
    """The number of candidates of each class that enter suppression."""
    max_detections: int | None = None
    """The most detections of an image."""
    across_classes: bool | None = None
    """Whether a box also suppresses those of other classes."""
    vote: bool | None = None
    """Whether each kept box becomes a weighted mean of the boxes that it suppresses."""
    one_class_each: bool | None = None
    """Whether only the best of the classes that are found in one place is shown."""

    def given(self) -> dict[str, Any]:
        """Returns the settings that were given on the command line."""
        return {name: value for name, value in vars(self).items() if value is not None}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Loading:
    """The arguments that `evaluate`, `predict` and `export` share."""

    config: str | None = None
    """The run's config file, if its model has parts of your own or to apply its detection."""
    step: int | None = None
    """The checkpoint to take. By default, the newest."""
    scale: float | Literal["auto", "whole"] | None = None
    """1 searches an image in tiles, for objects of as many pixels as in training, and 0.5 for ones
    of twice that size. whole resizes it to one input, as auto does unless it is far too large."""
    detection: Detection = dataclasses.field(default_factory=Detection)

    def load(self, run: str, precision: "Precision") -> "Detector":
        """Returns the run's detector, with these arguments applied."""
        changes = self.detection.given()
        return ssd_jax.load(
            run, self.config, step=self.step, precision=precision, scale=self.scale, **changes
        )


def is_own_data(record: Mapping[str, Any], source: Source) -> bool:
    """Returns whether the run of this record was trained on `source`, and on no other data."""
    return set(locations(source)) == set(locations(record.get("source")))


def reading_for(record: Mapping[str, Any], source: Source, given: ReadOptions) -> ReadOptions:
    """Returns the options for reading `source`: the given ones, over the run's for its own data.

    >>> record = {"source": "/pets", "reading": {"class_case": "merge"}}
    >>> reading_for(record, "/pets", ReadOptions(skip_broken=True))
    ReadOptions(format='auto', class_case='merge', ..., skip_broken=True)
    >>> reading_for(record, "/other", ReadOptions()).class_case
    'refuse'
    """
    is_own = set(locations(source)) & set(locations(record.get("source")))
    return given.over(ReadOptions(**record["reading"])) if is_own else given
