"""Puts the report together. Every count comes from `Scores`, as those of `--json` do."""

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
from ssd_jax.pages.drawing.pages import render_page, rounded
from ssd_jax.pages.drawing.panels import Control
from ssd_jax.pages.drawing.saving import save
from ssd_jax.pages.report import curves, gallery, progress
from ssd_jax.pages.report.remedies import remedies

MOST_IN_MATRIX = 80
MOST_LISTED = 200  # suspects


class Evaluation(NamedTuple):
    """What was scored, and how it scored."""

    split: str
    examples: Sequence[Example]
    scores: Scores
    trained_on: int = 0  # how many of the examples the detector was trained on
    training_split: str | None = None  # if this is the data of a run
    input_size: Size | None = None  # what a run's network sees of a picture


def write_report(
    path: Path, title: str, evaluation: Evaluation, journal: progress.Journal = ()
) -> None:
    """Writes one HTML page. `journal` is a run's log, from `runs.journal.read_journal`."""
    scores = evaluation.scores
    mistakes, curve = scores.mistakes, scores.shown.curve()
    threshold, best = mistakes.threshold, best_threshold(curve)
    ticks = curves.score_axis(curve).ticks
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
        remedies=remedies(scores, evaluation.input_size),
        trend=progress.trend(journal),
        training=progress.charts(journal),
        best=best,
        tallies={stop: tally(curve, stop) for stop in stops},
        trade_off=curves.threshold_chart(curve, stops),
        precision={
            name: curves.precision_chart(c, by_class[name]) for name, c in scores.curves.items()
        },
        confusion=confusion,
        **_matrix(confusion),
        suspects=gallery.suspect_gallery(scores.suspects),
        listed=[suspect.to_json() for suspect in scores.suspects[:MOST_LISTED]],
        misses=gallery.miss_gallery(mistakes),
        alarms=gallery.alarm_gallery(mistakes),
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
    return {
        "labels": labels,
        "totals": totals,
        "left_out": len(errors) - len(labels),
        "confused": sum(n for (a, b), n in confusion.items() if BACKGROUND != a != b != BACKGROUND),
    }
