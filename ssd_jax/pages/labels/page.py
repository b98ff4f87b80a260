"""Writes the page of `check --report`. Each section is limited in size, however large the data."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ssd_jax.data import Dataset, Example, Splits, Tones, select_split
from ssd_jax.data.discovery.copies import find_copies
from ssd_jax.data.discovery.groups import near_identical
from ssd_jax.data.discovery.neighbours import Signature
from ssd_jax.data.discovery.splits import REST
from ssd_jax.data.report import Report
from ssd_jax.data.sizes import grouped
from ssd_jax.pages.figures import (
    Control,
    Figure,
    Note,
    Panel,
)
from ssd_jax.pages.labels import looks, outliers
from ssd_jax.pages.labels.outliers import Pick
from ssd_jax.pages.labels.panels import close_ups, shortened, training_views, whole_image
from ssd_jax.pages.rendering import render_page, save
from ssd_jax.training import Config

MOST_CLASSES, MOST_PROBLEMS, MOST_PAIRS = 100, 50, 4
MOST_CLOSE_UPS, MOST_OF_A_CLASS, MOST_SUSPECTS = 600, 24, 24
CELLS, SHADES = 20, 5  # a heat map's cells along each side, and its shades of colour

Pairs = list[tuple[Example, Example]]


def write_labels_page(path: Path, title: str, report: Report, config: Config) -> None:
    """Writes the HTML page for a data set's report. `config` is the complete one from its plan."""
    classes = [shortened(name) for name in report.dataset.classes]
    totals = np.array([figures.objects for figures in report.classes.values()], int)
    labels = sorted((1 + np.argsort(-totals, kind="stable")[:MOST_CLASSES]).tolist())
    head, *rows = report.class_table()
    heat, splits = _heat_maps(report, labels, classes), report.chosen
    page = render_page(
        "ssd_jax.pages.labels",
        [Control("class", "Class", [name for name, *_ in heat])],
        title=title,
        report=report,
        shortened=shortened,
        classes=classes,
        table=[head, *(rows[label - 1] for label in labels)],
        problems=sorted(report.problems, key=lambda problem: not problem.fatal)[:MOST_PROBLEMS],
        views=splits and training_views(config, splits.train, classes),
        heat=heat,
        copies=splits and _copies(report.dataset, splits, classes, config.tones),
        **_objects(report, labels, classes, config.tones),
    )
    save(path, page)


def _objects(
    report: Report, labels: Sequence[int], classes: Sequence[str], tones: Tones | None
) -> dict[str, Any]:
    """Returns the template's close-ups: likely wrong classes, outliers and typical objects."""
    examples, objects = report.dataset.examples, report.objects
    sample = looks.draw_sample(objects, labels)
    likeness = looks.compare(examples, objects, sample, tones)
    suspects = outliers.look_like_others(objects, likeness, classes)
    each = min(MOST_OF_A_CLASS, MOST_CLOSE_UPS // max(len(labels), 1))
    rankings = outliers.rank_classes(objects, likeness, suspects, each)
    shown = [suspects[:MOST_SUSPECTS], *(picks for both in rankings.values() for picks in both)]
    by_row = close_ups(examples, objects, {pick.row for picks in shown for pick in picks}, tones)

    def panel(pick: Pick, named: bool = False) -> Panel:
        close_up, name = by_row[pick.row], classes[objects.labels[pick.row] - 1]
        notes = [Note(f"Labelled {name}")] * named + [*close_up.notes]
        return close_up._replace(title=pick.reason or name, notes=notes)

    return {
        "sampled": (len(sample), len(np.unique(objects.owners[sample]))),
        "suspect_count": len(suspects),
        "suspects": [panel(pick, named=True) for pick in suspects[:MOST_SUSPECTS]],
        "rankings": {label: [[*map(panel, p)] for p in both] for label, both in rankings.items()},
    }


class HeatMap(NamedTuple):
    """Counts of objects on a square grid. It takes the same room for any number of objects."""

    counts: np.ndarray  # [CELLS, CELLS], indexed by (x, y), with y = 0 at the bottom
    ticks: Sequence[tuple[float, str]] = ()  # a position from 0 to 1 on both axes, and its text

    def paths(self) -> list[str]:
        """Returns an SVG path of the cells of each shade. Shades follow the count's square root."""
        shades = np.ceil(SHADES * np.sqrt(self.counts / (self.counts.max() or 1)))
        return [
            "".join(f"M{x} {CELLS - y}h1v-1h-1z" for x, y in np.argwhere(shades == shade).tolist())
            for shade in range(1, SHADES + 1)
        ]


def size_map(sizes: np.ndarray, longest: float) -> HeatMap:
    """Returns a heat map of `[n, 2]` widths and heights, on log axes from 1 to `longest` pixels."""
    top = math.log2(max(longest, 4))
    ticks = [(power / top, f"{2**power:,}") for power in range(0, int(top) + 1, 2)]
    return HeatMap(_count_by_cell(np.log2(sizes.clip(1)) / top), ticks)


def centre_map(boxes: np.ndarray) -> HeatMap:
    """Returns a heat map of where in the image the centres of `[n, 4]` corners in fractions lie."""
    x, y = (boxes[:, :2] + boxes[:, 2:]).T / 2
    return HeatMap(_count_by_cell(np.column_stack([x, 1 - y])))


def _count_by_cell(points: np.ndarray) -> np.ndarray:
    """Returns how many of `[n, 2]` points in the unit square fall into each cell of a heat map."""
    x, y = (points * CELLS).astype(int).clip(0, CELLS - 1).T
    return np.bincount(x * CELLS + y, minlength=CELLS**2).reshape(CELLS, CELLS)


def _heat_maps(
    report: Report, labels: Sequence[int], classes: Sequence[str]
) -> list[tuple[str, HeatMap, HeatMap]]:
    """Returns a name and heat maps of sizes and centres, for all objects and for each class."""
    if not report.planned:
        return []
    objects, size = report.objects, report.planned.preprocess.size
    sizes, members = report.inputs, grouped(objects.labels)
    groups = [(classes[label - 1], members[label]) for label in labels if label in members]
    return [
        (name, size_map(sizes[rows], max(size)), centre_map(objects.boxes[rows]))
        for name, rows in [("All classes", np.arange(len(sizes))), *groups]
    ]


def _copies(
    dataset: Dataset, splits: Splits, classes: Sequence[str], tones: Tones | None
) -> dict[str, tuple[int, Figure]]:
    """Returns, for three kinds of copy, the number of pairs and a figure of the first few."""

    def figure(pairs: Pairs, first: str, second: str = "") -> tuple[int, Figure]:
        panels = []
        for pair in pairs[:MOST_PAIRS]:
            titles = first, second or ("The same labels" if _same_labels(pair) else "Other labels")
            for example, title in zip(pair, titles, strict=True):
                panels.append(whole_image(example, title, classes, tones))
        return len(pairs), Figure(panels, 4, [])

    by_name = {example.name: example for example in dataset.examples}
    left_out = [(by_name[name], copy) for name, copy in _left_out_copies(dataset, splits)]
    alike = near_identical(splits.test, splits.train).items()
    return {
        "left_out": figure(left_out, "Held out", "Left out of training"),
        "alike": figure([(by_name[a], by_name[b]) for a, b in alike], "Scored", "Trained on"),
        "repeated": figure(sorted(_repeated(splits.train), key=_same_labels), "Trained on"),
    }


def _left_out_copies(dataset: Dataset, splits: Splits) -> list[tuple[str, Example]]:
    """Returns each image that training drops as a copy, after the name of its held-out original."""
    used = {*splits.train, *splits.test}
    pool = select_split(dataset, splits.train_name.removeprefix(REST))
    dropped = [example for example in pool if example not in used]
    held_out = {*splits.test, *dataset.splits.get("test", ())} if dropped else ()
    known = [Signature.of(example) for example in dataset.examples if example in held_out]
    dropped = [example for example in dropped if example not in held_out]
    copies = find_copies([*map(Signature.of, dropped)], known)
    return [(original.name, dropped[index]) for index, original in copies.items()]


def _repeated(examples: Sequence[Example]) -> Pairs:
    """Returns each example whose pixels an earlier one has too, as (earlier, repeat)."""
    first: dict[tuple[str, bytes], Example] = {}
    pairs = [(first.setdefault((e.digest, e.thumbnail), e), e) for e in examples if e.digest]
    return [(original, repeat) for original, repeat in pairs if original is not repeat]


def _same_labels(pair: tuple[Example, Example]) -> bool:
    """Returns whether two examples have the same classes and boxes, to the nearest pixel."""
    one, other = (
        sorted(zip(example.labels.tolist(), example.boxes.round().tolist(), strict=True))
        for example in pair
    )
    return one == other
