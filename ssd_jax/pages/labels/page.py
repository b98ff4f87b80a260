"""Puts the page of labels together. Every part of it has a limit, whatever the data's size."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ssd_jax.data import Tones
from ssd_jax.data.report import Report
from ssd_jax.data.sizes import grouped
from ssd_jax.pages.drawing.pages import render_page
from ssd_jax.pages.drawing.panels import Control, Figure, Note, Panel
from ssd_jax.pages.drawing.saving import save
from ssd_jax.pages.labels import looks, maps, outliers, pictures
from ssd_jax.pages.labels.outliers import Pick
from ssd_jax.pages.labels.twins import Pairs, find_twins, same_labels
from ssd_jax.training import Config

MOST_CLASSES, MOST_PROBLEMS, MOST_PAIRS = 100, 50, 4
MOST_CLOSE_UPS, MOST_OF_A_CLASS, MOST_SUSPECTS = 600, 24, 24


def write_labels_page(path: Path, title: str, report: Report, config: Config) -> None:
    """Writes one HTML page. `config` is complete: it follows the report's plan."""
    classes = [pictures.short(name) for name in report.dataset.classes]
    totals = np.array([figures.objects for figures in report.classes.values()], int)
    labels = sorted((1 + np.argsort(-totals, kind="stable")[:MOST_CLASSES]).tolist())
    head, *rows = report.class_table()
    heat = _heat_maps(report, labels, classes)
    page = render_page(
        "ssd_jax.pages.labels",
        [Control("class", "Class", [name for name, *_ in heat])],
        title=title,
        report=report,
        short=pictures.short,
        classes=classes,
        table=[head, *(rows[label - 1] for label in labels)],
        problems=sorted(report.problems, key=lambda problem: not problem.fatal)[:MOST_PROBLEMS],
        views=report.chosen and pictures.training_views(config, report.chosen.train, classes),
        heat=heat,
        twins=_twins(report, classes, config.tones),
        **_objects(report, labels, classes, config.tones),
    )
    save(path, page)


def _objects(
    report: Report, labels: Sequence[int], classes: Sequence[str], tones: Tones | None
) -> dict[str, Any]:
    """Close-ups of the likeliest wrong classes, and of each class's outliers and usual objects."""
    examples, objects = report.dataset.examples, report.objects
    sample = looks.draw_sample(objects, labels)
    likeness = looks.compare(examples, objects, sample, tones)
    suspects = outliers.look_like_others(objects, likeness, classes)
    each = min(MOST_OF_A_CLASS, MOST_CLOSE_UPS // max(len(labels), 1))
    rankings = outliers.rank_classes(objects, likeness, suspects, each)
    shown = [suspects[:MOST_SUSPECTS], *(picks for both in rankings.values() for picks in both)]
    rows = {pick.row for picks in shown for pick in picks}
    close_ups = pictures.close_ups(examples, objects, rows, tones)

    def panels(picks: Sequence[Pick], named: bool = False) -> list[Panel]:
        def panel(row: int, reason: str) -> Panel:
            close_up, name = close_ups[row], classes[objects.labels[row] - 1]
            notes = [Note(f"Labelled {name}")] * named + [*close_up.notes]
            return dataclasses.replace(close_up, title=reason or name, notes=notes)

        return [panel(*pick) for pick in picks]

    return {
        "sampled": (len(sample), len(np.unique(objects.owners[sample]))),
        "suspect_count": len(suspects),
        "suspects": panels(suspects[:MOST_SUSPECTS], named=True),
        "rankings": {label: [*map(panels, both)] for label, both in rankings.items()},
    }


def _heat_maps(
    report: Report, labels: Sequence[int], classes: Sequence[str]
) -> list[tuple[str, maps.HeatMap, maps.HeatMap]]:
    """For all objects together and for each class, its name, sizes and places."""
    if not report.planned:
        return []
    objects, size = report.objects, report.planned.preprocess.size
    sizes, members = report.inputs, grouped(objects.labels)
    groups = [(classes[label - 1], members[label]) for label in labels if label in members]
    return [
        (name, maps.size_map(sizes[rows], max(size)), maps.place_map(objects.boxes[rows]))
        for name, rows in [("All classes", np.arange(len(sizes))), *groups]
    ]


def _twins(
    report: Report, classes: Sequence[str], tones: Tones | None
) -> dict[str, tuple[int, Figure]] | None:
    """By kind, the number of pairs, and the first few side by side."""
    if not report.chosen:
        return None
    twins = find_twins(report.dataset, report.chosen)

    def figure(pairs: Pairs, first: str, second: str = "") -> tuple[int, Figure]:
        panels = []
        for pair in pairs[:MOST_PAIRS]:
            titles = first, second or ("The same labels" if same_labels(*pair) else "Other labels")
            for example, title in zip(pair, titles, strict=True):
                panels.append(pictures.whole_picture(example, title, classes, tones))
        return len(pairs), Figure(panels, 4, [])

    return {
        "left_out": figure(twins.left_out, "Held out", "Left out of training"),
        "alike": figure(twins.alike, "Scored", "Trained on"),
        "repeated": figure(twins.repeated, "Trained on"),
    }
