"""Writes the page of `evaluate --report`. Its counts come from `Scores`, like those of `--json`."""

import collections
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ssd_jax.core.priors import Size
from ssd_jax.core.structs import BACKGROUND
from ssd_jax.data import Example
from ssd_jax.metrics import Scores
from ssd_jax.metrics.bootstrap import interval
from ssd_jax.metrics.mistakes import Cause
from ssd_jax.metrics.thresholds import best_threshold, tally
from ssd_jax.pages.figures import Control
from ssd_jax.pages.rendering import render_page, rounded, save
from ssd_jax.pages.report import charts, gallery
from ssd_jax.pages.report.suggestions import suggestions

MOST_IN_MATRIX = 80  # classes in the confusion matrix
MOST_LISTED = 200  # suspect labels in the list


class Evaluation(NamedTuple):
    """The split that a detector was scored on, and its scores."""

    split: str
    examples: Sequence[Example]
    scores: Scores
    trained_on: int = 0  # how many of the examples the detector was trained on
    training_split: str | None = None  # the split that the run trained on, if this is its data
    input_size: Size | None = None  # the size at which the network sees a whole image


def write_report(
    path: Path, title: str, evaluation: Evaluation, journal: charts.Journal = ()
) -> None:
    """Writes the report as HTML. `journal` is a run's log, from `runs.journal.read_journal`."""
    scores = evaluation.scores
    mistakes, curve = scores.mistakes, scores.shown.curve()
    threshold, best = mistakes.threshold, best_threshold(curve)
    ticks = charts.score_axis(curve).ticks
    even = np.linspace(ticks[0], ticks[-1], 21).round(9).tolist()
    stops = sorted({threshold, threshold if best is None else best, *even})
    slider = Control("score", "Lowest score", [*map(rounded, stops)], stops.index(threshold))
    confusion, by_class = mistakes.confusion(), mistakes.by_class()
    page = render_page(
        "ssd_jax.pages.report",
        [slider],
        title=title,
        evaluation=evaluation,
        scores=scores,
        names=("", *scores.classes),
        threshold=threshold,
        total=mistakes.total,
        by_class=by_class,
        by_cause=mistakes.by_cause(),
        by_size=mistakes.by_size(),
        labels_fault=Cause.LABELS,
        intervals={
            name: interval(aps, len(scores.images))
            for name, aps in zip(scores.curves, scores.resampled.T, strict=True)
        },
        worst=min(scores.curves, key=lambda name: scores.curves[name].ap_area, default=None),
        suggestions=suggestions(scores, evaluation.input_size),
        trend=charts.trend(journal),
        training=charts.training_charts(journal),
        best=best,
        tallies={stop: tally(curve, stop) for stop in stops},
        trade_off=charts.threshold_chart(curve, stops),
        precision={
            name: charts.precision_chart(c, by_class[name]) for name, c in scores.curves.items()
        },
        confusion=confusion,
        **_matrix(confusion),
        suspects=gallery.suspect_gallery(scores.suspects),
        listed=[suspect.to_json() for suspect in scores.suspects[:MOST_LISTED]],
        misses=gallery.false_negative_gallery(mistakes),
        alarms=gallery.false_positive_gallery(mistakes),
    )
    save(path, page)


def _matrix(confusion: collections.Counter[tuple[int, int]]) -> dict[str, object]:
    """Returns what the template needs beside the confusion matrix's counts.

    That is the `labels` to show, which have the most mistakes, each row's sum in `totals`, the
    number of classes `left_out`, and the number of objects that are `confused` with another class.
    """
    errors: collections.Counter[int] = collections.Counter()
    totals: collections.Counter[int] = collections.Counter()
    for (truth, found), number in confusion.items():
        totals[truth] += number
        errors.update(dict.fromkeys((truth, found), number * (truth != found)))
    del errors[BACKGROUND]
    labels = sorted(label for label, _ in errors.most_common(MOST_IN_MATRIX))
    return {
        "labels": labels,
        "totals": totals,
        "left_out": len(errors) - len(labels),
        "confused": sum(n for (a, b), n in confusion.items() if BACKGROUND != a != b != BACKGROUND),
    }
