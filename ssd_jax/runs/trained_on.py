"""The images that a run was trained and scored on.

A run keeps its splits when its data grows, and no image that it or an ancestor was trained on is
ever scored as held out.
"""

import dataclasses
import json
import os
from collections.abc import Sequence
from typing import NamedTuple

import msgspec
import numpy as np
from etils import epath

from ssd_jax.core.errors import UserError
from ssd_jax.data import Dataset, Example, Splits, select_split
from ssd_jax.data.discovery.copies import find_copies, sketch_of
from ssd_jax.data.discovery.neighbours import Signature
from ssd_jax.data.discovery.splits import FIFTH, HELD_OUT, describe_split
from ssd_jax.runs.folders import run_folder
from ssd_jax.runs.migrations import infer_members
from ssd_jax.runs.model_files import Sketch, is_model_file, read_images
from ssd_jax.runs.record import TRAINED_ON, read_record, write_json, write_whole

SKETCHES = ".sketches.msgpack"
MEMBERS = ".splits.json"  # for "train" and "test", each image's digest by its name, in order

_BOX_UNITS = 2**16 - 1  # a model file stores corners as integers, with this many to an image's side

_Row = tuple[str, str, bytes, tuple[int, int], list[tuple[float, float, float, float]]]


class TrainedOn(NamedTuple):
    """The images that a run and its ancestors were trained on.

    An image that is in `digests` but not in `pictures` is recognized only if it is unchanged.
    """

    digests: frozenset[str] = frozenset()
    pictures: Sequence[Signature] = ()

    def plus(self, examples: Sequence[Example]) -> "TrainedOn":
        """Returns these images together with those of the examples."""
        distinct = {_identity(p): p for p in (*self.pictures, *map(Signature.of, examples))}
        digests = self.digests | {example.digest for example in examples}
        return TrainedOn(digests, list(distinct.values()))

    def sharpened(self, at_hand: Sequence[Example]) -> "TrainedOn":
        """Returns the same images, with thumbnails in place of sketches for those in `at_hand`.

        Thumbnails tell similar images apart better than the sketches that a run stores.
        """
        known = set(map(_identity, self.pictures))
        likely = (example for example in at_hand if example.digest in self.digests)
        return self.plus([e for e in likely if _identity(Signature.of(e)) in known])

    def unseen(self, examples: Sequence[Example]) -> list[Example]:
        """Returns the examples that are neither among these images nor copies of them."""
        bare = self.digests - {picture.digest for picture in self.pictures}
        pictures = [Signature.of(example) for example in examples]
        copies = find_copies(pictures, [p for p in self.pictures if not p.is_sketch])
        if sketches := [p for p in self.pictures if p.is_sketch]:
            copies |= find_copies([*map(sketch_of, pictures)], sketches)
        return [e for i, e in enumerate(examples) if i not in copies and e.digest not in bare]

    def sketches(self) -> list[Sketch]:
        """Returns each image's 8×8 sketch, hashed name and boxes, as a model file stores them."""
        return [
            Sketch(*p[:4], (p.boxes.clip(0, 1) * _BOX_UNITS).round().astype("<u2").tobytes())
            for p in map(sketch_of, self.pictures)
        ]


def _from_sketch(sketch: Sketch) -> Signature:
    boxes = np.frombuffer(sketch.boxes, "<u2").reshape(-1, 4) / _BOX_UNITS
    return Signature(sketch.name, sketch.digest, sketch.pixels, sketch.size, boxes)


def _identity(picture: Signature) -> tuple[str, str, bytes]:
    """Returns a key that is the same for an image's signature and for its sketch."""
    return sketch_of(picture)[:3]


def write_trained_on(run: epath.Path, trained_on: TrainedOn) -> None:
    """Stores the digests and the sketches of the training images in a run's folder."""
    rows = [(*p[:4], p.boxes.tolist()) for p in map(sketch_of, trained_on.pictures)]
    digests = sorted(trained_on.digests)
    write_whole(run / SKETCHES, msgspec.msgpack.encode((digests, rows)))
    write_whole(run / TRAINED_ON, "\n".join(digests))


def read_trained_on(run: str | os.PathLike[str]) -> TrainedOn | None:
    """Returns the training images that a run or model file stores, or None if they are lost."""
    if is_model_file(run):
        known, stored = read_images(run)
        return TrainedOn(known, [_from_sketch(sketch) for sketch in stored]) if known else None
    sketches, digests = (run_folder(run) / name for name in (SKETCHES, TRAINED_ON))
    if not sketches.exists():
        return TrainedOn(frozenset(digests.read_text().split())) if digests.exists() else None
    try:
        content = sketches.read_bytes()
        known, rows = msgspec.msgpack.decode(content, type=tuple[frozenset[str], list[_Row]])
    except msgspec.DecodeError as error:
        raise UserError(f"{sketches} is damaged, so delete it: {error}") from None
    return TrainedOn(known, [Signature(*row[:4], np.reshape(row[4], (-1, 4))) for row in rows])


def write_members(run: epath.Path, splits: Splits) -> None:
    """Stores the names of the images in a run's splits, so that it keeps them if the data grows."""
    both = {"train": splits.train, "test": splits.test}
    write_json(run / MEMBERS, {role: {e.name: e.digest for e in both[role]} for role in both})


def find_splits(run: str | os.PathLike[str], dataset: Dataset) -> Splits | None:
    """Returns the splits that a run began with, or None if the data no longer holds them unchanged.

    Images that were added to the data since are in neither split. An imported run has no splits.
    """
    if not (stored := read_record(run).get("data")):
        return None
    found = {}
    for role in ("test", "train"):
        found[role] = _find_members(run, dataset, role)
        if describe_split(stored[role]["split"], found[role]) != stored[role]:
            return None
    return Splits(found["train"], found["test"], stored["train"]["split"], stored["test"]["split"])


def find_held_out(run: str | os.PathLike[str], dataset: Dataset) -> Sequence[Example]:
    """Returns the examples that a run held out, even if their labels were corrected since.

    If those have changed and are one of the data's own splits, that split is returned as it is now.
    """
    stored, found = read_record(run)["data"]["test"], _find_members(run, dataset, "test")
    name = stored["split"]
    # A fifth that is chosen anew may hold training images, and a folder may no longer be a split.
    cannot_select = name.startswith(FIFTH) or name in {*HELD_OUT} - dataset.splits.keys()
    unchanged = describe_split(name, found) == stored
    return found if unchanged or cannot_select else select_split(dataset, name)


def stem_and_digest(example: Example) -> tuple[str, str]:
    """Returns what still identifies an image when an added namesake puts a folder in its name."""
    return example.name.rpartition("/")[2], example.digest


def _find_members(run: str | os.PathLike[str], dataset: Dataset, role: str) -> Sequence[Example]:
    """Returns the examples of a run's "train" or "test" split that the data still has."""
    if is_model_file(run) or not (path := run_folder(run) / MEMBERS).exists():
        trained = (read_trained_on(run) or TrainedOn()).digests
        return infer_members(dataset, read_record(run)["data"], role, trained)
    try:
        digests = msgspec.convert(json.loads(path.read_bytes())[role], dict[str, str])
    except (LookupError, TypeError, ValueError) as error:
        raise UserError(f"{path} is damaged, so delete it: {error}") from None
    by_name = {example.name: example for example in dataset.examples}
    by_stem = {stem_and_digest(example): example for example in dataset.examples}
    members = []
    for name, digest in digests.items():
        if name in by_name:
            members.append(by_name[name])
        elif renamed := by_stem.get((name.rpartition("/")[2], digest)):
            members.append(dataclasses.replace(renamed, name=name))
    return members
