"""The charts of precision and recall."""

from collections.abc import Sequence

import numpy as np

from ssd_jax.metrics import Curve
from ssd_jax.metrics.thresholds import Tally, tally
from ssd_jax.pages.drawing.charts import Axis, Chart, Line, Point
from ssd_jax.pages.drawing.panels import at


def precision_chart(curve: Curve, kept: Tally) -> Chart:
    """The envelope in steps, so that the area under it is the AP, and a dot for what is kept."""
    recall = np.append(0, curve.recall[curve.right])
    x = np.repeat(recall, 2)[1:]
    y = np.append(np.repeat(curve.envelope[curve.right], 2), 0)
    points = [] if np.isnan(kept.precision) else [Point(kept.recall, kept.precision)]
    ticks = (0, 0.5, 1)
    return Chart(Axis("recall", ticks), Axis("precision", ticks), [Line(x, y)], points)


def score_axis(curve: Curve) -> Axis:
    """From 0 to 1, or further for another detector's scores."""
    return Axis.covering(
        "lowest score kept", curve.scores.min(initial=0), curve.scores.max(initial=1)
    )


def threshold_chart(curve: Curve, stops: Sequence[float]) -> Chart:
    """F1, precision and recall by threshold, with a dot for each of the slider's stops."""
    axis = score_axis(curve)
    x = np.union1d(np.linspace(axis.ticks[0], axis.ticks[-1], 201), stops)
    kept = tally(curve, x)
    lines = [Line(x, getattr(kept, name.lower()), name) for name in ("F1", "precision", "recall")]
    dots = enumerate(zip(stops, tally(curve, stops).f1, strict=True))
    return Chart(axis, Axis(""), lines, [Point(*dot, at(score=i)) for i, dot in dots])
