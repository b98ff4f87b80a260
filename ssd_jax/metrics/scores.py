"""Scores a detector by every kind of AP, as JSON for programs and as a table for people."""

import dataclasses
import functools
import statistics
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ssd_jax.core.errors import UserError
from ssd_jax.core.structs import Prediction
from ssd_jax.data.example import Example
from ssd_jax.data.text import align, count
from ssd_jax.metrics.bootstrap import Interval, interval, mean_over_classes, resampled_aps
from ssd_jax.metrics.coco import COCO_MAX_DETECTIONS, SIZES, coco_cap, coco_figures
from ssd_jax.metrics.mistakes import Mistakes, find_mistakes
from ssd_jax.metrics.pairing import pair_classes, paired_rows
from ssd_jax.metrics.suspects import Suspect, find_suspects
from ssd_jax.metrics.thresholds import best_threshold
from ssd_jax.metrics.voc import Curve, Judged, Ranking, judge, judge_all, rank


class ClassScores(NamedTuple):
    """One class's APs, as fractions. None where it has no object to find."""

    map_11_point: float | None
    map_area: float | None
    coco_ap: float | None


@dataclasses.dataclass(frozen=True)
class Scores:
    """A detector's APs. Means leave out absent classes, and are None if all are absent."""

    map_11_point: float | None  # the mean of the classes' 11-point APs, the measure of VOC 2007
    map_area: float | None  # of their area APs, the measure of VOC 2010 and later
    coco_ap: float | None  # of their COCO APs, over IoU 0.50 to 0.95
    classes: Mapping[str, ClassScores]
    curves: Mapping[str, Curve]  # VOC's precision and recall, for the classes that are present
    coco: Mapping[str, float | None] | None  # AP and recall by IoU, size and cap; None if skipped
    max_detections: int
    threshold: float | None  # the detector's own, if it has one
    images: Sequence[Judged] = dataclasses.field(repr=False)
    ranking: Ranking = dataclasses.field(repr=False)
    # By image, the detections that AP counts but the detector never shows. None if it shows all.
    hidden: Sequence[np.ndarray] | None = dataclasses.field(default=None, repr=False)

    @property
    def means(self) -> ClassScores:
        """Returns the three means over the classes."""
        return ClassScores(self.map_11_point, self.map_area, self.coco_ap)

    @functools.cached_property
    def resampled(self) -> np.ndarray:
        """Returns the area APs on each resample of the images, in a column for each curve."""
        return resampled_aps(self.ranking, len(self.images))

    @property
    def map_area_interval(self) -> Interval | None:
        """Returns the 95% confidence interval of `map_area`, or None for too few images."""
        return interval(mean_over_classes(self.resampled), len(self.images))

    @functools.cached_property
    def suspects(self) -> list[Suspect]:
        """Returns the likely errors in the ground truth, the strongest first."""
        return find_suspects(self.images, self.ranking)

    @functools.cached_property
    def shown(self) -> Ranking:
        """Returns the ranking without the `hidden` detections, for all counts at a threshold."""
        return self.ranking if self.hidden is None else rank(self._as_shown)

    @functools.cached_property
    def _as_shown(self) -> Sequence[Judged]:
        if self.hidden is None:
            return self.images
        return [
            Judged(example, found, judge(example, found, hidden=hidden))
            for (example, found, _), hidden in zip(self.images, self.hidden, strict=True)
        ]

    @functools.cached_property
    def mistakes(self) -> Mistakes:
        """Returns the mistakes at `threshold` or, without one, at the threshold of the best F1."""
        choices = (self.threshold, best_threshold(self.shown.curve()), 0.5)
        threshold = next(choice for choice in choices if choice is not None)
        return find_mistakes(self._as_shown, threshold, self.suspects)

    def to_json(self) -> dict[str, Any]:
        """Returns what `ssd-jax evaluate --json` prints, except the suspects, which name images."""
        interval = self.map_area_interval
        return {
            **self.means._asdict(),
            "map_area_interval": interval and list(interval),
            "classes": {name: scores._asdict() for name, scores in self.classes.items()},
            "coco": {**self.coco, "max_detections": self.max_detections} if self.coco else None,
            "counts": self.mistakes.to_json(),
        }

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        """Shows the table in a notebook."""
        printer.text(self.table())

    def table(self) -> str:
        """Returns a text table of each class's APs, COCO's figures by size, and the counts."""
        return "\n".join([*_class_table(self), *_coco_table(self), *_summary(self)])


def score(
    examples: Sequence[Example],
    classes: Sequence[str],
    predictions: Sequence[Prediction],
    *,
    max_detections: int | None = None,
    coco: bool = True,
    threshold: float | None = None,
    hidden: Sequence[np.ndarray] | None = None,
) -> Scores:
    """Scores `predictions[i]` against `examples[i]`.

    Args:
        examples: The ground truth, whose label i is `classes[i - 1]`.
        classes: The data's class names. The predictions' own classes pair with them by name.
        predictions: Boxes in each example's pixels.
        max_detections: How many detections of a class in an image COCO AP counts. VOC counts all.
            By default 100, or for crowded images twice their objects.
        coco: Whether to compute COCO AP, which takes most of the time.
        threshold: The score from which mistakes are counted. By default, that of the best F1.
        hidden: For each prediction, a mask of the detections that count for AP alone.
    """
    if len(examples) != len(predictions):
        raise ValueError(f"{len(examples)} examples, but {len(predictions)} predictions.")
    if not examples:
        raise UserError("There are no images to score.")
    _check_boxes("true", examples, [classes] * len(examples))
    _check_boxes("predicted", predictions, [found.classes for found in predictions])
    paired = pair_classes(predictions, classes)
    max_detections = max_detections or coco_cap(examples)
    if hidden is not None:
        masks = zip(hidden, predictions, strict=True)
        hidden = [mask[paired_rows(found, classes)] for mask, found in masks]
    images = judge_all(examples, paired)
    ranking = rank(images)
    curves = ranking.curves()
    figures = coco_figures(examples, paired, max_detections) if coco else {}
    names = next(iter(figures.values()), {})
    by_class = dict.fromkeys(classes, ClassScores(None, None, None))
    for label, curve in curves.items():
        coco_ap = figures[label]["ap"] if coco else None
        by_class[classes[label - 1]] = ClassScores(curve.ap_11_point, curve.ap_area, coco_ap)
    return Scores(
        map_11_point=_mean(each.map_11_point for each in by_class.values()),
        map_area=_mean(each.map_area for each in by_class.values()),
        coco_ap=_mean(each.coco_ap for each in by_class.values()),
        classes=by_class,
        curves={classes[label - 1]: curve for label, curve in curves.items()},
        coco={name: _mean(each[name] for each in figures.values()) for name in names} or None,
        max_detections=max_detections,
        threshold=threshold,
        images=images,
        ranking=ranking,
        hidden=hidden,
    )


def _check_boxes(
    kind: str, images: Sequence[Example | Prediction], classes: Sequence[Sequence[str]]
) -> None:
    """Refuses labels outside the classes, and boxes in fractions of the image.

    VOC adds a pixel to each side of a box, so any two boxes in fractions would overlap.
    """
    sides = [np.max(image.boxes) for image in images if len(image.labels)]
    if sides and max(sides) <= 1.5:
        raise UserError(f"The {kind} boxes look like fractions. Multiply them by the image's size.")
    for image, names in zip(images, classes, strict=True):
        if len(image.labels) and (np.min(image.labels) < 1 or np.max(image.labels) > len(names)):
            raise UserError(
                f"The {kind} labels must run from 1 to {len(names)}: label i is classes[i - 1]."
            )


def _mean(figures: Iterable[float | None]) -> float | None:
    present = [figure for figure in figures if figure is not None]
    return statistics.fmean(present) if present else None


def _class_table(scores: Scores) -> list[str]:
    """Returns the lines of a table with a row for each class, and one for the mean."""
    counts = {name: curve.objects for name, curve in scores.curves.items()}
    rows = [["class", "objects", "VOC 11-point AP", "VOC area AP", "COCO AP"]]
    for name, each in scores.classes.items():
        rows.append([name, str(counts.get(name, 0)), *map(_figure, each)])
    rows.append(["mean", str(sum(counts.values())), *map(_figure, scores.means)])
    lines = align(rows if scores.coco else [row[:-1] for row in rows])
    lines.insert(-1, "-" * len(lines[0]))
    return lines


def _coco_table(scores: Scores) -> list[str]:
    """Returns the lines that give COCO's AP and recall by object size."""
    if not scores.coco:
        return []
    cap, figures = scores.max_detections, {key: _figure(at) for key, at in scores.coco.items()}
    objects = [each.found + each.missed for each in scores.mistakes.by_size().values()]
    rows = [
        ["COCO, IoU 0.50 to 0.95", "all", *SIZES],
        ["objects", *map(str, [sum(objects), *objects])],
        ["AP", figures["ap"], *(figures[f"ap_{size}"] for size in SIZES)],
        ["recall", figures[f"ar_{cap}"], *(figures[f"ar_{size}"] for size in SIZES)],
    ]
    unusual = "" if cap == COCO_MAX_DETECTIONS else f", not COCO's usual {COCO_MAX_DETECTIONS}"
    return [
        "",
        *align(rows),
        f"COCO AP (mAP50-95) is {figures['ap']}. At IoU 0.50 (mAP50) it is {figures['ap_50']},"
        f" and at IoU 0.75 it is {figures['ap_75']}.",
        f"It counts up to {cap} detections of a class in an image{unusual}.",
    ]


def _summary(scores: Scores) -> list[str]:
    """Returns the lines on the confidence interval, the counts and the suspect annotations."""
    if not scores.curves:
        return []
    lines, total = [""], scores.mistakes.total
    if interval := scores.map_area_interval:
        lines.append(
            f"VOC area mAP is {scores.map_area:.3f}, with a 95% interval of {interval.low:.3f} to"
            f" {interval.high:.3f} over {count(len(scores.images), 'image')}."
        )
    lines.append(
        f"From a score of {scores.mistakes.threshold:g}: {total.found:,} found,"
        f" {total.missed:,} missed, {count(total.false_alarms, 'false alarm')}."
    )
    if scores.suspects:
        places = count(len(scores.suspects), "place")
        lines.append(
            f"The labels may be wrong in {places}. To see them, add "
            "--report=report.html to the evaluate command."
        )
    return lines


def _figure(value: float | None) -> str:
    return "absent" if value is None else f"{value:.4f}"
