"""Which images to train on and which to score, with none on both sides."""

import dataclasses
import hashlib
import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ssd_jax.core.errors import UserError
from ssd_jax.data.discovery.copies import find_copies
from ssd_jax.data.discovery.fifth import choose_fifth
from ssd_jax.data.discovery.folder import split_named
from ssd_jax.data.discovery.groups import near_identical
from ssd_jax.data.discovery.neighbours import Picture
from ssd_jax.data.example import Dataset, Example, Problem
from ssd_jax.data.text import count, printable, some

HELD_OUT = ("test", "val")  # the splits to score, in order of preference

FIFTH, REST = "fifth-of-", "rest-of-"


@dataclasses.dataclass(frozen=True)
class Splits:
    """The examples of a run. `select_split` accepts both names."""

    train: Sequence[Example]
    test: Sequence[Example]
    train_name: str
    test_name: str
    problems: Sequence[Problem] = ()


def choose_splits(dataset: Dataset, train: str | None = None, test: str | None = None) -> Splits:
    """Choose the examples to train on and to score.

    Training takes `trainval`, else `train`, else all. The score takes `test`, else `val`, else a
    stable fifth of the training split; `test="none"` scores nothing. Whatever the choice, a picture
    that is scored is left out of training, and so are its copies.
    """
    problems: list[Problem] = []
    train_name = train or next((n for n in ("trainval", "train") if n in dataset.splits), "all")
    pool = select_split(dataset, train_name)
    if test:
        test_name, held_out = test, select_split(dataset, test)
        kept = _without(pool, held_out, test, problems)
    else:
        test_name, held_out, kept = _default_test(dataset, train_name, pool, problems)
    if not train and (train_name, test_name) == ("trainval", "val") and "train" in dataset.splits:
        problems = [problem for problem in problems if problem.file == "test"]
        train_name, kept = "train", _without(dataset.splits["train"], held_out, "val", problems)
    if test_name == FIFTH + train_name:
        train_name = REST + train_name
    elif near := near_identical(held_out, kept):
        pairs = some([f"{scored} and {trained}" for scored, trained in near.items()])
        message = f"{len(near):,} of its {count(len(held_out), 'image')} look much like a training "
        message += f"image, so new scenes may score lower: {pairs}"
        problems.append(Problem(test_name, message))
    if train in (None, "train", "trainval") and test_name != "test":
        # The export's test images stay unseen even when another split is scored.
        kept = _without(kept, dataset.splits.get("test", ()), "test", problems) or kept
    if not _can_train(kept):
        apart = f" that are not also in {test_name!r}" if held_out else ""
        raise UserError(f"The split {train_name!r} has no objects to train on{apart}.")
    if not train and not train_name.endswith("all") and (spare := in_no_split(dataset)):
        message = f"not trained on, being in no split: {count(len(spare), 'image')}, {some(spare)}"
        problems.append(Problem(".", message))
    return Splits(kept, held_out, train_name, test_name, problems)


def select_split(dataset: Dataset, name: str) -> Sequence[Example]:
    """Return one of the data set's own splits, `all`, `none`, `fifth-of-NAME` or `rest-of-NAME`."""
    if name == "all":
        return dataset.examples
    if name in dataset.splits:
        return dataset.splits[name]
    if name == "none":
        return []
    if name.startswith(FIFTH):
        return choose_fifth(select_split(dataset, name.removeprefix(FIFTH)))
    if name.startswith(REST):
        whole = select_split(dataset, name.removeprefix(REST))
        fifth = {example.name for example in choose_fifth(whole)}
        return [example for example in whole if example.name not in fifth]
    if name.isalpha() and (usual := split_named(name)) and usual in dataset.splits:
        return dataset.splits[usual]  # "valid", as the export spells it
    known = printable(", ".join([*dataset.splits, "all"]))
    raise UserError(f"The data has no split {name!r}. It has: {known}.")


def split_to_score(dataset: Dataset) -> str:
    """For a detector that was trained elsewhere: the first held-out split with objects, or all."""
    labelled = (name for name in HELD_OUT if _has_objects(dataset.splits.get(name, ())))
    return next(labelled, "all")


def in_no_split(dataset: Dataset) -> list[str]:
    """Name the examples that none of the data set's own splits holds."""
    placed = {example.name for members in dataset.splits.values() for example in members}
    return [example.name for example in dataset.examples if example.name not in placed]


def fingerprint(examples: Sequence[Example]) -> str:
    """Hash the examples' names, annotations and pictures, in order, but not where they lie."""
    digest = hashlib.sha256()
    for e in examples:
        head = [e.name, int(e.height), int(e.width), len(e.labels), e.unrotated, e.digest]
        digest.update(json.dumps(head).encode())
        for column in (e.boxes, e.labels, e.difficult, e.crowd):
            digest.update(np.asarray(column, "<f8").tobytes())
    return digest.hexdigest()


def _has_objects(examples: Sequence[Example]) -> bool:
    return any(len(example.labels) for example in examples)


def _can_train(examples: Sequence[Example]) -> bool:
    return any((~example.crowd).any() for example in examples)


def _default_test(
    dataset: Dataset, train_name: str, pool: Sequence[Example], problems: list[Problem]
) -> tuple[str, Sequence[Example], list[Example]]:
    """Return the name and the examples of the split to score, and what is left to train on."""
    for name in (name for name in HELD_OUT if name in dataset.splits):
        notes: list[Problem] = []
        if not _has_objects(dataset.splits[name]):
            problems.append(Problem(name, "this split has no objects, so it is not scored"))
        elif kept := _without(pool, dataset.splits[name], name, notes):
            problems += notes
            return name, dataset.splits[name], kept
        else:
            problems.append(
                Problem(name, "this split holds every training image, so it is not scored")
            )
    fifth, notes = choose_fifth(pool), []
    if fifth and _can_train(kept := _without(pool, fifth, FIFTH + train_name, notes)):
        problems += notes
        return FIFTH + train_name, fifth, kept
    problems.append(Problem(train_name, "too few different pictures to hold any out for a score"))
    return "none", [], list(pool)


def _without(
    pool: Sequence[Example], held_out: Sequence[Example], split: str, problems: list[Problem]
) -> list[Example]:
    """Drop the held-out examples and their copies from `pool`, and report them."""
    if not held_out:
        return list(pool)
    names = {example.name for example in held_out}
    others = [example for example in pool if example.name not in names]
    copies = find_copies([*map(Picture.of, others)], [*map(Picture.of, held_out)])
    for index, twin in copies.items():
        example = others[index]
        file = example.image.name if isinstance(example.image, Path) else example.name
        message = f"left out of training: the same picture as {twin.name} in {split}"
        problems.append(Problem(file, message))
    if len(others) < len(pool) and not split.startswith(FIFTH):
        shared = [example.name for example in pool if example.name in names]
        message = (
            f"left {count(len(shared), 'image')} of this split out of training: {some(shared)}"
        )
        problems.append(Problem(split, message))
    return [example for index, example in enumerate(others) if index not in copies]
