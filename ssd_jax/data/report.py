"""A data set in figures: what `ssd-jax check` prints."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from ssd_jax.core.errors import UserError
from ssd_jax.core.priors import PriorSpec
from ssd_jax.data.discovery.splits import Splits, choose_splits, in_no_split
from ssd_jax.data.example import Dataset, Example, Problem
from ssd_jax.data.problems import describe
from ssd_jax.data.text import align, count, printable, some
from ssd_jax.data.tones import choose_tones

REACH = 0.5  # the IoU from which a prior is matched without being forced


@dataclasses.dataclass(frozen=True)
class ClassFigures:
    """One class. The figures besides `objects` leave crowd boxes out, as training does."""

    objects: int
    sides: tuple[float, ...] | None  # sqrt(area) in pixels: smallest, median, largest
    reached: float | None  # the share that some prior overlaps by REACH
    unreached: int


@dataclasses.dataclass(frozen=True)
class Report:
    """What a data set holds, and what training would do with it."""

    dataset: Dataset
    classes: dict[str, ClassFigures]
    chosen: Splits | None  # None where training would refuse
    problems: Sequence[Problem]

    @property
    def usable(self) -> bool:
        return not any(problem.fatal for problem in self.problems)

    def to_json(self) -> dict[str, Any]:
        examples, chosen = self.dataset.examples, self.chosen
        return {
            "usable": self.usable,
            "images": len(examples),
            "objects": _objects(examples),
            "classes": {name: figures.objects for name, figures in self.classes.items()},
            "box_sides": {name: figures.sides for name, figures in self.classes.items()},
            "reached": {name: figures.reached for name, figures in self.classes.items()},
            "unreached": sum(figures.unreached for figures in self.classes.values()),
            "background_images": sum(not len(example.labels) for example in examples),
            "splits": {name: len(members) for name, members in self.dataset.splits.items()},
            "in_no_split": in_no_split(self.dataset),
            "train": chosen and {"split": chosen.train_name, "images": len(chosen.train)},
            "test": chosen and {"split": chosen.test_name, "images": len(chosen.test)},
            "problems": [problem._asdict() for problem in self.problems],
        }

    def text(self) -> str:
        sections = [self._totals(), self._split_table(), self._class_table(), *self._verdict()]
        return "\n\n".join("\n".join(lines) for lines in sections if lines)

    def _totals(self) -> list[str]:
        examples = self.dataset.examples
        background = sum(not len(example.labels) for example in examples)
        totals = {"image": len(examples), "object": _objects(examples), "class": len(self.classes)}
        line = ", ".join(count(number, noun) for noun, number in totals.items())
        return [line + (f"; {count(background, 'image')} without objects" if background else "")]

    def _split_table(self) -> list[str]:
        if not self.dataset.splits:
            return ["The data declares no splits."] if self.dataset.examples else []
        rows = [(n, f"{len(m):,}", f"{_objects(m):,}") for n, m in self.dataset.splits.items()]
        lines = align([("split", "images", "objects"), *rows])
        if spare := in_no_split(self.dataset):
            lines.append(printable(f"{count(len(spare), 'image')} in no split: {some(spare)}"))
        return lines

    def _class_table(self) -> list[str]:
        rows = [
            (
                name,
                f"{figures.objects:,}",
                *([f"{side:.0f}" for side in figures.sides] if figures.sides else "---"),
                "-" if figures.reached is None else f"{figures.reached:.0%}",
            )
            for name, figures in self.classes.items()
        ]
        if not rows:
            return []
        unreached = sum(figures.unreached for figures in self.classes.values())
        return [
            *align([("class", "objects", "smallest", "median", "largest", "reached"), *rows]),
            "A box's size is the side of a square of its area, in the image's pixels.",
            f"No prior reaches {count(unreached, 'object')} at IoU {REACH}."
            + (" Each still trains its best prior, but is harder to learn." if unreached else ""),
        ]

    def _verdict(self) -> list[list[str]]:
        notes = [problem for problem in self.problems if not problem.fatal]
        fatal = [problem for problem in self.problems if problem.fatal]
        if fatal or not self.chosen:
            last = [f"Training would stop for {count(len(fatal), 'problem')}:", *describe(fatal)]
        else:
            train, test = self.chosen.train, self.chosen.test
            last = [
                f"Ready to train on {count(len(train), 'image')} ({self.chosen.train_name}) "
                f"and score on {len(test):,} ({self.chosen.test_name})."
            ]
            if tones := choose_tones(train):
                last.insert(0, "Values from {:g} to {:g} become black to white.".format(*tones))
        return [["Worked around:", *describe(notes)] if notes else [], last]


def make_report(dataset: Dataset, priors: PriorSpec) -> Report:
    problems, chosen = list(dataset.problems), None
    if not any(problem.fatal for problem in problems):
        try:
            chosen = choose_splits(dataset)
            problems += chosen.problems
        except UserError as error:
            problems.append(Problem(".", str(error), fatal=True))
    return Report(dataset, _class_figures(dataset, priors), chosen, problems)


def best_overlaps(boxes: np.ndarray, priors: PriorSpec) -> np.ndarray:
    """The highest IoU with any unclipped prior, for `[n, 4]` corners in fractions of the image.

    Among priors of one shape the nearest overlaps most, so 30 candidates stand in for 8,732.
    """
    pixels = (boxes * np.tile(priors.image_size[::-1], 2)).T
    low, high = np.ascontiguousarray(pixels[:2]), np.ascontiguousarray(pixels[2:])
    areas = (high - low).prod(axis=0)
    best = np.zeros(len(boxes))
    for level in priors.levels:
        step, cells = np.array(level.step)[::-1, None], np.array(level.cells)[::-1, None]
        centers = (((low + high) / 2 // step).clip(0, cells - 1) + 0.5) * step
        for shape in np.array(level.shapes)[:, :, None]:
            sides = np.minimum(high, centers + shape / 2) - np.maximum(low, centers - shape / 2)
            shared = sides.clip(0).prod(axis=0)
            best = np.maximum(best, shared / (areas + shape.prod() - shared))
    return best


def _class_figures(dataset: Dataset, priors: PriorSpec) -> dict[str, ClassFigures]:
    examples = dataset.examples
    if not examples:
        return dict.fromkeys(dataset.classes, ClassFigures(0, None, None, 0))
    boxes = np.concatenate([example.boxes for example in examples])
    labels = np.concatenate([example.labels for example in examples])
    trained = ~np.concatenate([example.crowd for example in examples])
    sizes = np.repeat(
        [(e.width, e.height) * 2 for e in examples], [len(e.labels) for e in examples], 0
    )
    sides = np.sqrt((boxes[:, 2:] - boxes[:, :2]).prod(axis=1))
    reached = best_overlaps((boxes / sizes).clip(0, 1), priors) >= REACH
    figures = {}
    for label, name in enumerate(dataset.classes, start=1):
        own = labels == label
        seen = np.flatnonzero(own & trained)
        figures[name] = ClassFigures(
            objects=int(own.sum()),
            sides=tuple(np.quantile(sides[seen], (0, 0.5, 1)).round(1).tolist())
            if len(seen)
            else None,
            reached=float(reached[seen].mean()) if len(seen) else None,
            unreached=int((~reached[seen]).sum()),
        )
    return figures


def _objects(examples: Sequence[Example]) -> int:
    return sum(len(example.labels) for example in examples)
