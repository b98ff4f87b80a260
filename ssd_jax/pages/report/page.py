"""Puts the report together."""

import collections
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ssd_jax.core.structs import BACKGROUND, Prediction
from ssd_jax.data import Example
from ssd_jax.metrics import Scores, judge, pair_classes
from ssd_jax.pages.drawing.pages import render_page
from ssd_jax.pages.drawing.panels import Control
from ssd_jax.pages.drawing.saving import save
from ssd_jax.pages.report import curves, gallery, mistakes
from ssd_jax.pages.report.thresholds import Judged, best_threshold, pool, tally

MOST_IN_MATRIX = 80


class Evaluation(NamedTuple):
    """What was scored, and how it scored."""

    split: str
    examples: Sequence[Example]
    predictions: Sequence[Prediction]
    scores: Scores
    trained_on: int = 0  # how many of the examples the detector was trained on


def write_report(
    path: Path, title: str, evaluation: Evaluation, journal: curves.Journal = ()
) -> None:
    """Writes one HTML page. `journal` is a run's log, from `runs.journal.read_journal`."""
    scores, classes = evaluation.scores, tuple(evaluation.scores.classes)
    predictions = pair_classes(evaluation.predictions, classes)
    images = [
        Judged(example, found, judge(example, found))
        for example, found in zip(evaluation.examples, predictions, strict=True)
    ]
    curve = pool(images)
    best = best_threshold(curve)
    threshold = 0.5 if best is None else best
    ticks = curves.score_axis(curve).ticks
    steps = sorted({threshold, *np.linspace(ticks[0], ticks[-1], 21).round(9).tolist()})
    stops = [tally(curve, step) for step in steps]
    slider = Control("score", "Lowest score", [str(step) for step in steps], steps.index(threshold))
    paired = [pair for image in images for pair in mistakes.pairs(image, threshold)]
    confusion, alarms = mistakes.confusion(paired), mistakes.false_alarms(paired)
    page = render_page(
        "ssd_jax.pages.report",
        [slider],
        title=title,
        evaluation=evaluation,
        scores=scores,
        names=("", *classes),
        training=curves.training_charts(journal),
        precision={name: curves.precision_chart(c, threshold) for name, c in scores.curves.items()},
        has_best=best is not None,
        chosen=stops[slider.start],
        stops=stops,
        trade_off=curves.threshold_chart(curve, stops),
        confusion=confusion,
        **_matrix(confusion),
        causes=collections.Counter(mistakes.cause(pair)[0] for pair in alarms).most_common(),
        misses=gallery.miss_gallery(mistakes.misses(paired), threshold),
        alarms=gallery.alarm_gallery(alarms),
    )
    save(path, page)


def _matrix(confusion: collections.Counter[tuple[int, int]]) -> dict[str, object]:
    """The labels to show, which are those with the most mistakes, and each row's sum."""
    errors: collections.Counter[int] = collections.Counter()
    totals: collections.Counter[int] = collections.Counter()
    for (truth, found), number in confusion.items():
        totals[truth] += number
        errors.update(dict.fromkeys((truth, found), number * (truth != found)))
    del errors[BACKGROUND]
    labels = sorted(label for label, _ in errors.most_common(MOST_IN_MATRIX))
    return {"labels": labels, "totals": totals, "left_out": len(errors) - len(labels)}
