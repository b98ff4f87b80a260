"""Which images to train on and which to score, with none on both sides."""

import dataclasses
import hashlib
import json
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ssd_jax.core.errors import UserError
from ssd_jax.data.discovery.folder import split_named
from ssd_jax.data.example import Dataset, Example, Problem
from ssd_jax.data.text import count, printable, some

HELD_OUT = ("test", "val")  # the splits to score, in order of preference

_FIFTH, _REST = "fifth-of-", "rest-of-"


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
    test_name = test or _default_test(dataset, train_name, pool, problems)
    if not train and (train_name, test_name) == ("trainval", "val") and "train" in dataset.splits:
        train_name, pool = "train", dataset.splits["train"]
    held_out = select_split(dataset, test_name)
    if test_name == _FIFTH + train_name:
        train_name = _REST + train_name
        pool = select_split(dataset, train_name)
    kept = _without(pool, held_out, test_name, problems)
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
    if name.startswith(_FIFTH):
        return _fifth(select_split(dataset, name.removeprefix(_FIFTH)))
    if name.startswith(_REST):
        whole = select_split(dataset, name.removeprefix(_REST))
        fifth = {example.name for example in _fifth(whole)}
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
) -> str:
    for name in HELD_OUT:
        if name not in dataset.splits:
            continue
        if not _has_objects(dataset.splits[name]):
            problems.append(Problem(name, "this split has no objects, so it is not scored"))
        elif not _without(pool, dataset.splits[name], name, []):
            problems.append(
                Problem(name, "this split holds every training image, so it is not scored")
            )
        else:
            return name
    fifth = _fifth(pool)
    if fifth and _can_train(_without(pool, fifth, "", [])):
        return _FIFTH + train_name
    problems.append(Problem(train_name, "too few different pictures to hold any out for a score"))
    return "none"


def _fifth(examples: Sequence[Example]) -> list[Example]:
    """Hold out by a hash of the name, so that new images move no old one to the other side."""
    draws = [_draw(example) for example in examples]
    distinct = sorted(set(draws))
    chosen = {draw for draw in distinct if draw < 0.2}
    if not 0 < len(chosen) <= len(distinct) / 2:  # chance does this to a handful of images
        chosen = set(distinct[: max(1, len(distinct) // 5)])
    return [example for example, draw in zip(examples, draws, strict=True) if draw in chosen]


def _draw(example: Example) -> float:
    name = _original(example) or example.name.rpartition("/")[2]
    return int.from_bytes(hashlib.sha256(name.encode(errors="replace")).digest()[:6]) / 2**48


def _original(example: Example) -> str | None:
    """The name that Roboflow's augmented copies of one photograph share."""
    match = re.fullmatch(r"(?:.*/)?(.+)\.rf\.[0-9A-Za-z]+", example.name)
    return match[1] if match else None


def _without(
    pool: Sequence[Example], held_out: Sequence[Example], split: str, problems: list[Problem]
) -> list[Example]:
    """Drop the held-out examples and their copies from `pool`, and report them."""
    names = {example.name for example in held_out}
    marks = {mark: e for e in held_out for mark in (e.digest, _original(e)) if mark}
    kept, shared = [], []
    for example in pool:
        if example.name in names:
            shared.append(example.name)
        elif twin := marks.get(example.digest) or marks.get(_original(example) or ""):
            message = f"left out of training: the same picture as {twin.name} in {split}"
            file = example.image.name if isinstance(example.image, Path) else example.name
            problems.append(Problem(file, message))
        else:
            kept.append(example)
    if shared:
        message = (
            f"left {count(len(shared), 'image')} of this split out of training: {some(shared)}"
        )
        problems.append(Problem(split, message))
    return kept
