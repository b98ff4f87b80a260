"""A run keeps the splits that it began with, whatever would be chosen for its data today.

It stores each split's name, size and fingerprint, and the digests of the images that it trains
on. Those suggest a few lists of examples, and the fingerprint tells which one is right.
"""

import contextlib
import dataclasses
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from ssd_jax.core.errors import UserError
from ssd_jax.data.discovery.copies import source_name
from ssd_jax.data.discovery.folder import split_named
from ssd_jax.data.discovery.groups import draw
from ssd_jax.data.discovery.splits import (
    FIFTH,
    HELD_OUT,
    REST,
    Splits,
    choose_splits,
    fingerprint,
    select_split,
)
from ssd_jax.data.example import Dataset, Example

Stored = Mapping[str, Any]  # as `describe_split` makes it


def describe_split(name: str, examples: Sequence[Example]) -> dict[str, Any]:
    return {"split": name, "images": len(examples), "fingerprint": fingerprint(examples)}


def find_splits(
    dataset: Dataset, stored: Mapping[str, Stored], trained: Collection[str]
) -> Splits | None:
    """A run's own splits, or None if the data no longer holds them as they were."""
    train, test = stored["train"], stored["test"]
    with contextlib.suppress(UserError):
        today = choose_splits(dataset, train["split"], test["split"])
        if _matching(train, [today.train]) and _matching(test, [today.test]) is not None:
            return today
    for reading in _readings(dataset):
        held_out = _matching(test, _tests(reading, test, trained))
        if held_out is not None and (
            kept := _matching(train, _trains(reading, train, held_out, trained))
        ):
            return Splits(kept, held_out, train["split"], test["split"])
    return None


def find_held_out(dataset: Dataset, test: Stored, trained: Collection[str]) -> Sequence[Example]:
    """A run's own held-out examples, or the nearest to them if the data has changed since."""
    tests = (found for reading in _readings(dataset) for found in _tests(reading, test, trained))
    if (exact := _matching(test, tests)) is not None:
        return exact
    # Today's fifth may be one that it was trained on, and a folder may no longer count as a split.
    if test["split"].startswith(FIFTH) or test["split"] in {*HELD_OUT} - dataset.splits.keys():
        options = [
            [example for example in found if example.digest not in trained]
            for found in _tests(dataset, test, trained)
        ]
        return min(options, key=lambda found: abs(len(found) - test["images"]))
    return select_split(dataset, test["split"])


def _matching(stored: Stored, options: Iterable[Sequence[Example]]) -> Sequence[Example] | None:
    sized = (found for found in options if len(found) == stored["images"])
    return next((found for found in sized if fingerprint(found) == stored["fingerprint"]), None)


def _readings(dataset: Dataset) -> Iterator[Dataset]:
    def as_stated(examples: Sequence[Example]) -> list[Example]:
        return [dataset.as_stated.get(example.name, example) for example in examples]

    yield dataset
    if dataset.as_stated:
        splits = {name: as_stated(members) for name, members in dataset.splits.items()}
        yield dataclasses.replace(dataset, examples=as_stated(dataset.examples), splits=splits)


def _pools(dataset: Dataset, split: str) -> Iterator[Sequence[Example]]:
    """What a split may have been drawn from: its namesake, the folders of that name, or all."""
    name = re.sub(f"^({FIFTH}|{REST})+", "", split)
    with contextlib.suppress(UserError):
        yield select_split(dataset, name)
    if paths := {e: e.image for e in dataset.examples if isinstance(e.image, Path)}:
        root = os.path.commonpath([path.absolute().parent for path in paths.values()])
        yield [example for example, path in paths.items() if _mentioned(path, root) == name]
    yield dataset.examples


def _mentioned(path: Path, root: str) -> str | None:
    """Returns the split that the nearest folder below `root` mentions, whatever else it says."""
    folders = path.absolute().relative_to(root).parts[:-1]
    return next(filter(None, map(split_named, reversed(folders))), None)


def _tests(dataset: Dataset, test: Stored, trained: Collection[str]) -> Iterator[Sequence[Example]]:
    with contextlib.suppress(UserError):
        yield select_split(dataset, test["split"])
    for pool in _pools(dataset, test["split"]):
        yield [example for example in pool if example.digest not in trained]
        # That takes in copies that were left out, and misses what an earlier run had trained on.
        drawn = sorted(pool, key=lambda e: draw(source_name(e.name) or e.name.rpartition("/")[2]))
        first = set(drawn[: test["images"]])
        yield [example for example in pool if example in first]


def _trains(
    dataset: Dataset, train: Stored, held_out: Sequence[Example], trained: Collection[str]
) -> Iterator[Sequence[Example]]:
    for pool in _pools(dataset, train["split"]):
        # The digests include an earlier run's, which may have trained on what this one holds out.
        for unseen in (held_out, [*held_out, *dataset.splits.get("test", ())]):
            apart = {example.digest for example in unseen}
            yield [e for e in pool if e.digest in trained and e.digest not in apart]
            yield [e for e in pool if e.digest not in apart]  # where the digests are lost
