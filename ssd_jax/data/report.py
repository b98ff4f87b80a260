"""Summarizes a data set in figures, as `ssd-jax check` prints them."""

import dataclasses
import functools
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ssd_jax.core.errors import UserError
from ssd_jax.core.priors import PriorSpec
from ssd_jax.data.discovery.splits import Splits, choose_splits, in_no_split
from ssd_jax.data.example import Dataset, Example, Problem
from ssd_jax.data.reading import describe
from ssd_jax.data.sizes import Labelled, grouped, reach
from ssd_jax.data.text import align, count, printable, some
from ssd_jax.models.preprocess import Preprocess


class Planned(NamedTuple):
    """The settings that a config's plan would choose for a data set."""

    config: str  # its name
    choices: Mapping[str, tuple[Any, str]]  # by setting, the plan's value and its reason
    preprocess: Preprocess
    priors: PriorSpec

    @property
    def scale(self) -> str:
        """Returns the size that whole images are resized to, in words."""
        size = "{}×{}".format(*self.preprocess.size)
        return f"{size}, or that area in their own shape" if self.preprocess.window else size


@dataclasses.dataclass
class ClassFigures:
    """The statistics of one class. All but `objects` leave crowd boxes out, as training does."""

    objects: int
    sides: list[float] | None = None  # sqrt(area) in pixels: smallest, median, largest
    input_sides: list[float] | None = None  # the same in the network's input
    reached: float | None = None  # the share that some prior reaches


@dataclasses.dataclass(frozen=True)
class Report:
    """What a data set holds, and what training would do with it."""

    dataset: Dataset
    chosen: Splits | None  # of the usable images; None where those leave nothing to train on
    problems: Sequence[Problem]
    planned: Planned | None = None

    @property
    def usable(self) -> bool:
        return not any(problem.fatal for problem in self.problems)

    @functools.cached_property
    def objects(self) -> Labelled:
        return Labelled.of(self.dataset.examples)

    @functools.cached_property
    def inputs(self) -> np.ndarray:
        """Returns each object's (width, height) in the network's input, before augmentation."""
        assert self.planned
        input_for = functools.cache(self.planned.preprocess.input_for)
        sizes = np.array([input_for((e.height, e.width)) for e in self.dataset.examples])
        return self.objects.shares * sizes[self.objects.owners, ::-1]

    @functools.cached_property
    def classes(self) -> dict[str, ClassFigures]:
        """Returns the statistics of each class, by its name."""
        names, examples = self.dataset.classes, self.dataset.examples
        totals = Counter(label for example in examples for label in example.labels.tolist())
        figures = {name: ClassFigures(totals[label]) for label, name in enumerate(names, 1)}
        for label, rows in grouped(self.objects.labels).items():
            own = figures[names[label - 1]]
            own.sides = _spread(self.objects.pixels[rows])
            if self.planned:
                own.input_sides = _spread(self.inputs[rows])
                own.reached = float(self._reach[0][rows].mean())
        return figures

    @functools.cached_property
    def _reach(self) -> tuple[np.ndarray, str]:
        assert self.planned
        return reach(self.objects, self.inputs, self.planned.priors)

    def to_json(self) -> dict[str, Any]:
        """Returns the object that `check --json` prints."""
        examples, chosen = self.dataset.examples, self.chosen if self.usable else None
        choices = self.planned.choices if self.planned else {}
        return {
            "usable": self.usable,
            "images": len(examples),
            "objects": _objects(examples),
            "classes": {name: figures.objects for name, figures in self.classes.items()},
            "box_sides": {name: figures.sides for name, figures in self.classes.items()},
            "input_sides": {name: figures.input_sides for name, figures in self.classes.items()},
            "reached": {name: figures.reached for name, figures in self.classes.items()},
            "unreached": int((~self._reach[0]).sum()) if self.planned else 0,
            "background_images": sum(not len(example.labels) for example in examples),
            "splits": {name: len(members) for name, members in self.dataset.splits.items()},
            "in_no_split": in_no_split(self.dataset),
            "train": chosen and {"split": chosen.train_name, "images": len(chosen.train)},
            "test": chosen and {"split": chosen.test_name, "images": len(chosen.test)},
            "plan": {name: {"value": v, "reason": reason} for name, (v, reason) in choices.items()},
            "problems": [problem._asdict() for problem in self.problems],
        }

    def text(self) -> str:
        """Returns the whole report as text for a terminal."""
        notes = [problem for problem in self.problems if not problem.fatal]
        fatal = [problem for problem in self.problems if problem.fatal]
        sections = [
            [self.totals()],
            self._split_table(),
            [*align(self.class_table()), *self.size_notes()] if self.classes else [],
            self._plan(),
            ["Worked around:", *describe(notes)] if notes else [],
            [self.verdict() + (":" if fatal else "."), *describe(fatal)],
        ]
        return "\n\n".join("\n".join(lines) for lines in sections if lines)

    def totals(self) -> str:
        """Returns a line with the numbers of images, objects and classes."""
        examples = self.dataset.examples
        background = sum(not len(example.labels) for example in examples)
        totals = {"image": len(examples), "object": _objects(examples), "class": len(self.classes)}
        line = ", ".join(count(number, noun) for noun, number in totals.items())
        return line + (f"; {count(background, 'image')} without objects" if background else "")

    def class_table(self) -> list[tuple[str, ...]]:
        """Returns the cells of the table of classes: a heading, and a row for each class."""
        rows = [
            (
                name,
                f"{figures.objects:,}",
                *([f"{side:.0f}" for side in figures.sides] if figures.sides else "---"),
                f"{figures.input_sides[1]:.0f}" if figures.input_sides else "-",
                "-" if figures.reached is None else f"{figures.reached:.0%}",
            )
            for name, figures in self.classes.items()
        ]
        return [("class", "objects", "smallest", "median", "largest", "input", "reached"), *rows]

    def size_notes(self) -> list[str]:
        """Returns sentences that explain the sizes in the table of classes."""
        notes = ["A box's size is the side of a square of its area, in the image's pixels."]
        if not self.planned:
            return notes
        window, (reached, needed) = self.planned.preprocess.window, self._reach
        notes += [
            f"The column input is the median once images are resized to {self.planned.scale}.",
            f"To be reached, an object there needs {needed}.",
        ]
        if unreached := int((~reached).sum()):
            harder = "Each still trains its best prior, but is harder to learn."
            notes.append(f"No prior reaches {count(unreached, 'object')}. {harder}")
        if window and (cut := int((self.inputs > window[::-1]).any(axis=1).sum())):
            notes.append(f"A window of {window[0]}×{window[1]} cuts {count(cut, 'large object')}.")
        return notes

    def verdict(self) -> str:
        """Returns a sentence that says whether training would start, and on which splits."""
        if not (self.usable and self.chosen):
            fatal = sum(problem.fatal for problem in self.problems)
            return f"Training would stop for {count(fatal, 'problem')}"
        return (
            f"Ready to train on {count(len(self.chosen.train), 'image')} ({self.chosen.train_name})"
            f" and score on {len(self.chosen.test):,} ({self.chosen.test_name})"
        )

    def _split_table(self) -> list[str]:
        if not self.dataset.splits:
            return ["The data declares no splits."] if self.dataset.examples else []
        rows = [(n, f"{len(m):,}", f"{_objects(m):,}") for n, m in self.dataset.splits.items()]
        lines = align([("split", "images", "objects"), *rows])
        if spare := in_no_split(self.dataset):
            lines.append(printable(f"{count(len(spare), 'image')} in no split: {some(spare)}"))
        return lines

    def _plan(self) -> list[str]:
        if not self.planned:
            return []
        lines = [f"  {name}={value}: {why}" for name, (value, why) in self.planned.choices.items()]
        if tones := self.planned.preprocess.tones:
            lines.append("  Values from {:g} to {:g} become black to white.".format(*tones))
        title = f"The plan for {self.planned.config}"
        return [*map(printable, [title + (":" if lines else " changes no setting."), *lines])]


def make_report(dataset: Dataset, train: str | None = None, test: str | None = None) -> Report:
    """Returns the report, still without a plan, for a run on the splits with these names."""
    sound, chosen = not any(problem.fatal for problem in dataset.problems), None
    try:
        chosen = choose_splits(dataset, train, test)
        more = chosen.problems
    except UserError as error:
        more = [Problem(".", str(error), fatal=True)]
    # What is wrong with the splits may only follow from the files that cannot be read.
    return Report(dataset, chosen, [*dataset.problems, *(more if sound else ())])


def _spread(shapes: np.ndarray) -> list[float]:
    """Returns the smallest, median and largest square root of the areas of `[n, 2]` sizes."""
    return np.quantile(np.sqrt(shapes.prod(axis=1)), (0, 0.5, 1)).round(1).tolist()


def _objects(examples: Sequence[Example]) -> int:
    return sum(len(example.labels) for example in examples)
