"""The report's charts: precision and recall, and the progress of training in a run's log."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ssd_jax.metrics import Curve
from ssd_jax.metrics.bootstrap import Interval
from ssd_jax.metrics.thresholds import Tally, tally
from ssd_jax.pages.figures import Axis, Chart, Line, Point, at

Entry = Mapping[str, float]
Journal = Sequence[Entry]

_LOSSES = {"loss": "total", "localization": "localization", "confidence": "class"}
_HELD_OUT = {"sample_map_area": "a sample of the images", "map_area": "all images"}
_MOST_MEANS = 300  # points of a line from the log


def precision_chart(curve: Curve, kept: Tally) -> Chart:
    """Returns a chart of a class's precision envelope by recall, whose area is its AP.

    A dot marks the precision and recall of the detections that the threshold has `kept`.
    """
    x = np.repeat(np.append(0, curve.recall[curve.right]), 2)[1:]
    y = np.append(np.repeat(curve.envelope[curve.right], 2), 0)
    points = [] if np.isnan(kept.precision) else [Point(kept.recall, kept.precision)]
    ticks = (0, 0.5, 1)
    return Chart(Axis("recall", ticks), Axis("precision", ticks), [Line(x, y)], points)


def score_axis(curve: Curve) -> Axis:
    """Returns an axis of scores from 0 to 1, or wider if a result file's scores need it."""
    low, high = curve.scores.min(initial=0), curve.scores.max(initial=1)
    return Axis.covering("lowest score kept", low, high)


def threshold_chart(curve: Curve, stops: Sequence[float]) -> Chart:
    """Returns a chart of F1, precision and recall by threshold, with a dot at the slider's stop."""
    axis = score_axis(curve)
    x = np.union1d(np.linspace(axis.ticks[0], axis.ticks[-1], 201), stops)
    kept = tally(curve, x)
    lines = [Line(x, getattr(kept, name.lower()), name) for name in ("F1", "precision", "recall")]
    dots = enumerate(zip(stops, tally(curve, stops).f1, strict=True))
    return Chart(axis, Axis(""), lines, [Point(*dot, at(score=i)) for i, dot in dots])


class Trend(NamedTuple):
    """How the mAP of a sample of held-out images changed over the second half of a run."""

    earlier: Entry  # the log's entry from halfway
    last: Entry
    gain: Interval | None  # a 95% interval of the change, if the run logged one
    rate_fell: bool  # whether the learning rate ended below half of its highest value


def trend(journal: Journal) -> Trend | None:
    """Returns the trend of a run's log, or None if it scored its sample fewer than two times."""
    if len(points := _sample_points(journal)) < 2:
        return None
    last, gain = points[-1], None
    if "sample_gain_low" in last:
        gain = Interval(last["sample_gain_low"], last["sample_gain_high"])
    rates = [entry["learning_rate"] for entry in journal if "learning_rate" in entry]
    return Trend(points[-3:][0], last, gain, bool(rates) and rates[-1] < max(rates) / 2)


def training_charts(journal: Journal) -> list[Chart]:
    """Returns charts of the held-out mAP and of the losses, as far as the log has them."""
    made, sampled = [], _sample_points(journal)
    steps = Axis.covering("step", 0, max((entry["step"] for entry in journal), default=0))
    held_out = _lines([*sampled, *(e for e in journal if "map_area" in e)], _HELD_OUT)
    if any(len(line.x) > 1 for line in held_out):
        dots = [Point(entry["step"], entry["sample_map_area"]) for entry in sampled]
        made.append(Chart(steps, Axis("held-out VOC mAP, area"), held_out, dots))
    if losses := _lines(journal, _LOSSES):
        highest = max(line.y.max() for line in losses)
        made.append(Chart(steps, Axis.covering("loss", 0, highest), losses))
    return made


def _sample_points(journal: Journal) -> list[Entry]:
    """Returns the log's entries that score the last sample of held-out images.

    A fork's log begins with its parent's, which may have scored another sample.
    """
    points = [entry for entry in journal if "sample_map_area" in entry]
    return [entry for entry in points if entry["sample_images"] == points[-1]["sample_images"]]


def _lines(journal: Journal, names: Mapping[str, str]) -> list[Line]:
    """Returns a named line for each key that the log has. Long logs are averaged in parts."""
    lines = []
    for key, name in names.items():
        if points := [(e["step"], e[key]) for e in journal if np.isfinite(e.get(key, np.nan))]:
            stretches = np.array_split(np.array(points), min(len(points), _MOST_MEANS))
            x, y = np.array([stretch.mean(axis=0) for stretch in stretches]).T
            lines.append(Line(x, y, name))
    return lines
