"""The pictures that a run and its ancestors were trained on, so that none is scored as held out."""

import os
from collections.abc import Sequence
from typing import NamedTuple

import msgspec
import numpy as np
from etils import epath

from ssd_jax.core.errors import UserError
from ssd_jax.data import Example
from ssd_jax.data.discovery.copies import find_copies, sketch_of
from ssd_jax.data.discovery.neighbours import Picture
from ssd_jax.runs.folders import run_folder
from ssd_jax.runs.model_files import Sketch, is_model_file, read_header
from ssd_jax.runs.record import TRAINED_ON, write_whole

SKETCHES = ".sketches.msgpack"

_BOX_UNITS = 2**16 - 1  # to the side of an image, in a model file

_Row = tuple[str, str, bytes, tuple[int, int], list[tuple[float, float, float, float]]]


class TrainedOn(NamedTuple):
    """A picture that is known by its digest alone is recognized only if it is unchanged."""

    digests: frozenset[str] = frozenset()
    pictures: Sequence[Picture] = ()

    def plus(self, examples: Sequence[Example]) -> "TrainedOn":
        distinct = {_identity(p): p for p in (*self.pictures, *map(Picture.of, examples))}
        digests = self.digests | {example.digest for example in examples}
        return TrainedOn(digests, list(distinct.values()))

    def sharpened(self, at_hand: Sequence[Example]) -> "TrainedOn":
        """Thumbnails tell close pictures apart better than sketches, so take those at hand."""
        known = set(map(_identity, self.pictures))
        likely = (example for example in at_hand if example.digest in self.digests)
        return self.plus([e for e in likely if _identity(Picture.of(e)) in known])

    def unseen(self, examples: Sequence[Example]) -> list[Example]:
        """The examples that are neither among these pictures nor copies of them."""
        bare = self.digests - {picture.digest for picture in self.pictures}
        pictures = [Picture.of(example) for example in examples]
        copies = find_copies(pictures, [p for p in self.pictures if not p.is_sketch])
        if sketches := [p for p in self.pictures if p.is_sketch]:
            copies |= find_copies([*map(sketch_of, pictures)], sketches)
        return [e for i, e in enumerate(examples) if i not in copies and e.digest not in bare]

    def sketches(self) -> list[Sketch]:
        """Returns the images in the form that a model file stores."""
        return [
            Sketch(*p[:4], (p.boxes.clip(0, 1) * _BOX_UNITS).round().astype("<u2").tobytes())
            for p in map(sketch_of, self.pictures)
        ]


def _from_sketch(sketch: Sketch) -> Picture:
    boxes = np.frombuffer(sketch.boxes, "<u2").reshape(-1, 4) / _BOX_UNITS
    return Picture(sketch.name, sketch.digest, sketch.pixels, sketch.size, boxes)


def _identity(picture: Picture) -> tuple[str, str, bytes]:
    return sketch_of(picture)[:3]


def write_trained_on(run: epath.Path, trained_on: TrainedOn) -> None:
    rows = [(*p[:4], p.boxes.tolist()) for p in map(sketch_of, trained_on.pictures)]
    digests = sorted(trained_on.digests)
    write_whole(run / SKETCHES, msgspec.msgpack.encode((digests, rows)))
    write_whole(run / TRAINED_ON, "\n".join(digests))


def read_trained_on(run: str | os.PathLike[str]) -> TrainedOn | None:
    """Returns what a run's files or a model file tell, or None if that has been lost."""
    if is_model_file(run):
        header = read_header(run)
        pictures = [_from_sketch(sketch) for sketch in header.sketches]
        return TrainedOn(frozenset(header.trained_on), pictures) if header.trained_on else None
    sketches, digests = (run_folder(run) / name for name in (SKETCHES, TRAINED_ON))
    if not sketches.exists():
        return TrainedOn(frozenset(digests.read_text().split())) if digests.exists() else None
    try:
        content = sketches.read_bytes()
        known, rows = msgspec.msgpack.decode(content, type=tuple[frozenset[str], list[_Row]])
    except msgspec.DecodeError as error:
        raise UserError(f"{sketches} is damaged, so delete it: {error}") from None
    return TrainedOn(known, [Picture(*row[:4], np.reshape(row[4], (-1, 4))) for row in rows])
