"""What a run's log shows of its training, and whether it was still improving."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ssd_jax.metrics.bootstrap import Interval
from ssd_jax.pages.drawing.charts import Axis, Chart, Line, Point

Entry = Mapping[str, float]
Journal = Sequence[Entry]

_LOSSES = {"loss": "total", "localization": "localization", "confidence": "class"}
_HELD_OUT = {"sample_map_area": "a sample of the images", "map_area": "all images"}
_MOST_MEANS = 300


class Trend(NamedTuple):
    """The held-out sample's last point, and the one from half a run before it."""

    earlier: Entry
    last: Entry
    gain: Interval | None
    rate_fell: bool


def trend(journal: Journal) -> Trend | None:
    """None without two points."""
    if len(points := _sample_points(journal)) < 2:
        return None
    last, gain = points[-1], None
    if "sample_gain_low" in last:
        gain = Interval(last["sample_gain_low"], last["sample_gain_high"])
    rates = [entry["learning_rate"] for entry in journal if "learning_rate" in entry]
    return Trend(points[-3:][0], last, gain, bool(rates) and rates[-1] < max(rates) / 2)


def charts(journal: Journal) -> list[Chart]:
    """The held-out mAP, if the run scored itself on the way, and the losses."""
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
    """A fork's log begins with its parent's, whose sample may have been another."""
    points = [entry for entry in journal if "sample_map_area" in entry]
    return [entry for entry in points if entry["sample_images"] == points[-1]["sample_images"]]


def _lines(journal: Journal, names: Mapping[str, str]) -> list[Line]:
    """A long run's entries are averaged in stretches."""
    lines = []
    for key, name in names.items():
        if points := [(e["step"], e[key]) for e in journal if np.isfinite(e.get(key, np.nan))]:
            stretches = np.array_split(np.array(points), min(len(points), _MOST_MEANS))
            x, y = np.array([stretch.mean(axis=0) for stretch in stretches]).T
            lines.append(Line(x, y, name))
    return lines
