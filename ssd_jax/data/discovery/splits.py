"""Chooses which images to train on and which to score, with none on both sides."""

import dataclasses
import hashlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ssd_jax.core.errors import UserError
from ssd_jax.data.discovery.copies import find_copies
from ssd_jax.data.discovery.folder import split_named
from ssd_jax.data.discovery.groups import choose_fifth, near_identical
from ssd_jax.data.discovery.neighbours import Signature
from ssd_jax.data.example import Dataset, Example, Problem
from ssd_jax.data.text import count, printable, some

HELD_OUT = ("test", "val")  # the splits that are meant for scoring

FIFTH, REST, BUT_TEST = "fifth-of-", "rest-of-", "-but-test"


@dataclasses.dataclass(frozen=True)
class Splits:
    """The examples that a run trains on and scores, with names that `select_split` accepts."""

    train: Sequence[Example]
    test: Sequence[Example]
    train_name: str
    test_name: str
    problems: Sequence[Problem] = ()


def choose_splits(dataset: Dataset, train: str | None = None, test: str | None = None) -> Splits:
    """Returns the examples to train on and to score, by the splits' names or else by default.

    The default training split is `trainval`, else `train`, else all the images. The default split
    to score is `val` if that lies outside the training split, else `test`, else `val`, else a
    stable fifth of the training split. `test="none"` scores nothing. Whatever the choice, an image
    that is scored is left out of training, and so are its copies.
    """
    problems: list[Problem] = []
    train_name = train or _default_train(dataset)
    order = _scoring_order(dataset, train)
    if not (train or test or _labelled(dataset, order)):
        train_name = _outside_test(dataset, train_name)  # no fifth is drawn from an unlabelled test
    if test:
        pool = select_split(dataset, train_name)
        test_name, held_out = test, select_split(dataset, test)
        kept = _without(pool, held_out, test, problems)
    else:
        test_name, held_out, kept = _default_test(dataset, order, train_name, problems)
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
    if not can_train(kept):
        apart = f" that are not also in {test_name!r}" if held_out else ""
        raise UserError(f"The split {train_name!r} has no objects to train on{apart}.")
    if not train and "all" not in train_name.split("-") and (spare := in_no_split(dataset)):
        message = f"not trained on, being in no split: {count(len(spare), 'image')}, {some(spare)}"
        problems.append(Problem(".", message))
    return Splits(kept, held_out, train_name, test_name, problems)


def validation_splits(dataset: Dataset, train: str | None = None) -> tuple[str, str]:
    """Returns the names of a split to train on and a split to score, with no image of `test`."""
    has_both = {"train", "val"} <= dataset.splits.keys()
    name = (train or ("train" if has_both else _default_train(dataset))).removeprefix(REST)
    name = _outside_test(dataset, name)
    pool, val = set(select_split(dataset, name)), dataset.splits.get("val", ())
    is_test = not set(val).isdisjoint(dataset.splits.get("test", ()))
    is_trained_on = pool.issubset(val) or (train not in (None, "train") and pool.issuperset(val))
    return name, "val" if _has_objects(val) and not (is_test or is_trained_on) else FIFTH + name


def own_splits(dataset: Dataset) -> tuple[str, tuple[str, ...]]:
    """Returns the name of the default training split, and of those that can be scored, best first.

    A split cannot be scored if it has no objects, or holds the whole of a declared training split.
    """
    train = _default_train(dataset)
    trained = set(dataset.splits.get(train, ()))
    labelled = _labelled(dataset, _scoring_order(dataset, None))
    held_out = tuple(n for n in labelled if not (trained and trained.issubset(dataset.splits[n])))
    if "test" in dataset.splits and not _has_objects(dataset.splits["test"]):
        train += BUT_TEST  # its images were not labelled, so they are no background
    return train, held_out[:1] if held_out[:1] == ("test",) else held_out


def select_split(dataset: Dataset, name: str) -> Sequence[Example]:
    """Returns the examples of a split.

    `name` is one of the data set's own, `all`, `none`, `fifth-of-NAME`, `rest-of-NAME`, or
    `NAME-but-test`, which leaves out the images of `test` and their copies.
    """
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
    if name.endswith(BUT_TEST):
        whole = select_split(dataset, name.removesuffix(BUT_TEST))
        return _without(whole, dataset.splits.get("test", ()), "test", [])
    if name.isalpha() and (usual := split_named(name)) and usual in dataset.splits:
        return dataset.splits[usual]  # "valid", as the export spells it
    known = printable(", ".join([*dataset.splits, "all"]))
    raise UserError(f"The data has no split {name!r}. It has: {known}.")


def split_to_score(dataset: Dataset, preferred: Sequence[str] = ()) -> str:
    """Returns the split to score a detector on that was trained elsewhere.

    That is the first with objects among `preferred` and those that training would score, or `all`.
    """
    return next(iter(_labelled(dataset, [*preferred, *_scoring_order(dataset, None)])), "all")


def has_spare_test(dataset: Dataset, splits: Splits) -> bool:
    """Returns whether the data has a labelled `test` split that these splits make no use of."""
    test = dataset.splits.get("test", ())
    return _has_objects(test) and {*splits.train, *splits.test}.isdisjoint(test)


def in_no_split(dataset: Dataset) -> list[str]:
    """Returns the names of the examples that are in none of the data set's own splits."""
    placed = {example.name for members in dataset.splits.values() for example in members}
    return [example.name for example in dataset.examples if example.name not in placed]


def fingerprint(examples: Sequence[Example]) -> str:
    """Returns a hash of the examples' names, annotations and pixels, in order, without paths."""
    digest = hashlib.sha256()
    for e in examples:
        head = [e.name, int(e.height), int(e.width), len(e.labels), e.unrotated, e.digest]
        digest.update(json.dumps(head).encode())
        for column in (e.boxes, e.labels, e.difficult, e.crowd):
            digest.update(np.asarray(column, "<f8").tobytes())
    return digest.hexdigest()


def describe_split(name: str, examples: Sequence[Example]) -> dict[str, Any]:
    """Returns what `run.json` stores about a split: its name, its size and its fingerprint."""
    return {"split": name, "images": len(examples), "fingerprint": fingerprint(examples)}


def _has_objects(examples: Sequence[Example]) -> bool:
    return any(len(example.labels) for example in examples)


def can_train(examples: Sequence[Example]) -> bool:
    """Returns whether the examples have any object that is not a crowd box."""
    return any((~example.crowd).any() for example in examples)


def _labelled(dataset: Dataset, names: Sequence[str]) -> list[str]:
    """Returns those of the names that are splits with objects."""
    return [name for name in names if _has_objects(dataset.splits.get(name, ()))]


def _default_train(dataset: Dataset) -> str:
    return next((name for name in ("trainval", "train") if name in dataset.splits), "all")


def _scoring_order(dataset: Dataset, train: str | None) -> tuple[str, ...]:
    """Returns the splits to try for scoring: `val` before `test`, unless `val` is trained on."""
    name = train or _default_train(dataset)
    if name == "trainval" or "val" not in dataset.splits:
        return HELD_OUT
    pool = set(select_split(dataset, name)) if train or name == "train" else set()
    return HELD_OUT if pool.issuperset(dataset.splits["val"]) else HELD_OUT[::-1]


def _outside_test(dataset: Dataset, name: str) -> str:
    """Returns `NAME-but-test` if the split overlaps `test` and has other objects, else `name`."""
    if not dataset.splits.get("test"):
        return name
    outside = select_split(dataset, name + BUT_TEST)
    differs = len(outside) < len(select_split(dataset, name))
    return name + BUT_TEST if differs and can_train(outside) else name


def _default_test(
    dataset: Dataset, order: Sequence[str], train_name: str, problems: list[Problem]
) -> tuple[str, Sequence[Example], list[Example]]:
    """Returns the name and the examples of the split to score, and what is left to train on."""
    pool = select_split(dataset, train_name)
    for name in (name for name in order if name in dataset.splits):
        notes: list[Problem] = []
        labelled = _has_objects(dataset.splits[name])
        if labelled and (kept := _without(pool, dataset.splits[name], name, notes)):
            problems += notes
            return name, dataset.splits[name], kept
        fault = "holds every training image" if labelled else "has no objects"
        problems.append(Problem(name, f"this split {fault}, so it is not scored"))
    fifth, notes = choose_fifth(pool), []
    if fifth and can_train(kept := _without(pool, fifth, FIFTH + train_name, notes)):
        problems += notes
        return FIFTH + train_name, fifth, kept
    problems.append(Problem(train_name, "too few different images to hold any out for a score"))
    return "none", [], list(pool)


def _without(
    pool: Sequence[Example], held_out: Sequence[Example], split: str, problems: list[Problem]
) -> list[Example]:
    """Returns `pool` without the held-out examples and their copies, and reports what it drops."""
    if not held_out:
        return list(pool)
    names = {example.name for example in held_out}
    others = [example for example in pool if example.name not in names]
    copies = find_copies([*map(Signature.of, others)], [*map(Signature.of, held_out)])
    for index, twin in copies.items():
        example = others[index]
        file = example.image.name if isinstance(example.image, Path) else example.name
        message = f"left out of training: the same image as {twin.name} in {split}"
        problems.append(Problem(file, message))
    if len(others) < len(pool) and not split.startswith(FIFTH):
        shared = [example.name for example in pool if example.name in names]
        message = f"left {count(len(shared), 'image')} of this split out of training"
        problems.append(Problem(split, f"{message}: {some(shared)}"))
    return [example for index, example in enumerate(others) if index not in copies]
