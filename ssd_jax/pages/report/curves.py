"""The report's charts."""

from collections.abc import Mapping, Sequence

import numpy as np

from ssd_jax.metrics import Curve
from ssd_jax.pages.drawing.charts import Axis, Chart, Line, Point
from ssd_jax.pages.drawing.panels import at
from ssd_jax.pages.report.thresholds import Tally, tally

Journal = Sequence[Mapping[str, float]]

_LOSSES = {"loss": "total", "localization": "localization", "confidence": "class"}
_HELD_OUT = {"map_area": "area", "map_11_point": "11-point"}
_MOST_MEANS = 300


def training_charts(journal: Journal) -> list[Chart]:
    """The losses and, if the run scored itself on the way, its held-out mAP."""
    charts = []
    steps = Axis.covering("step", 0, max((entry["step"] for entry in journal), default=0))
    if losses := _lines(journal, _LOSSES):
        highest = max(line.y.max() for line in losses)
        charts.append(Chart(steps, Axis.covering("loss", 0, highest), losses))
    held_out = _lines(journal, _HELD_OUT)
    if any(len(line.x) > 1 for line in held_out):
        charts.append(Chart(steps, Axis("held-out VOC mAP"), held_out))
    return charts


def _lines(journal: Journal, names: Mapping[str, str]) -> list[Line]:
    """A long run's entries are averaged in stretches."""
    lines = []
    for key, name in names.items():
        if points := [(e["step"], e[key]) for e in journal if np.isfinite(e.get(key, np.nan))]:
            stretches = np.array_split(np.array(points), min(len(points), _MOST_MEANS))
            x, y = np.array([stretch.mean(axis=0) for stretch in stretches]).T
            lines.append(Line(x, y, name))
    return lines


def precision_chart(curve: Curve, threshold: float) -> Chart:
    """The envelope in steps, so that the area under it is the AP, and a dot at the threshold."""
    recall = np.append(0, curve.recall[curve.right])
    x = np.repeat(recall, 2)[1:]
    y = np.append(np.repeat(curve.envelope[curve.right], 2), 0)
    kept = tally(curve, threshold)
    points = [] if kept.precision is None else [Point(kept.recall or 0, kept.precision)]
    ticks = (0, 0.5, 1)
    return Chart(Axis("recall", ticks), Axis("precision", ticks), [Line(x, y)], points)


def score_axis(curve: Curve) -> Axis:
    """From 0 to 1, or further for another detector's scores."""
    return Axis.covering(
        "lowest score kept", curve.scores.min(initial=0), curve.scores.max(initial=1)
    )


def threshold_chart(curve: Curve, stops: Sequence[Tally]) -> Chart:
    """F1, precision and recall by threshold, with a dot for each of the slider's stops."""
    axis = score_axis(curve)
    x = np.union1d(np.linspace(axis.ticks[0], axis.ticks[-1], 201), [s.threshold for s in stops])
    tallies = [tally(curve, threshold) for threshold in x]
    lines = [
        Line(x, np.array([getattr(each, name.lower()) for each in tallies], float), name)
        for name in ("F1", "precision", "recall")
    ]
    points = [Point(stop.threshold, stop.f1, at(score=i)) for i, stop in enumerate(stops)]
    return Chart(axis, Axis(""), lines, points)
