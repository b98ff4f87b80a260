"""The pictures that a run and its ancestors were trained on, so that none is scored as held out."""

import os
from collections.abc import Sequence
from typing import NamedTuple

import msgspec
import numpy as np
from etils import epath

from ssd_jax.core.errors import UserError
from ssd_jax.data import Example
from ssd_jax.data.discovery.copies import find_copies, source_name
from ssd_jax.data.discovery.neighbours import Picture
from ssd_jax.runs.folders import run_folder
from ssd_jax.runs.record import TRAINED_ON, write_whole

THUMBNAILS = ".thumbnails.msgpack"  # hidden, like the paths: it shows a little of each picture

_Row = tuple[str, str, bytes, tuple[int, int], list[tuple[float, float, float, float]]]


class TrainedOn(NamedTuple):
    """A picture that is known by its digest alone is recognized only if it is unchanged."""

    digests: frozenset[str] = frozenset()
    pictures: Sequence[Picture] = ()

    def plus(self, examples: Sequence[Example]) -> "TrainedOn":
        pictures = [*self.pictures, *map(Picture.of, examples)]
        distinct = {(p.digest, p.thumbnail, source_name(p.name)): p for p in pictures}
        return TrainedOn(self.digests | {p.digest for p in pictures}, list(distinct.values()))

    def unseen(self, examples: Sequence[Example]) -> list[Example]:
        """The examples that are neither among these pictures nor copies of them."""
        bare = self.digests - {picture.digest for picture in self.pictures}
        copies = find_copies([Picture.of(example) for example in examples], self.pictures)
        return [e for i, e in enumerate(examples) if i not in copies and e.digest not in bare]


def write_trained_on(run: epath.Path, trained_on: TrainedOn) -> None:
    rows = [
        (p.name if source_name(p.name) else "", p.digest, p.thumbnail, p.size, p.boxes.tolist())
        for p in trained_on.pictures
    ]
    digests = sorted(trained_on.digests)
    write_whole(run / THUMBNAILS, msgspec.msgpack.encode((digests, rows)))
    write_whole(run / TRAINED_ON, "\n".join(digests))


def read_trained_on(run: str | os.PathLike[str]) -> TrainedOn | None:
    """What a run's files tell, or None if it has lost them."""
    thumbnails, digests = (run_folder(run) / name for name in (THUMBNAILS, TRAINED_ON))
    if not thumbnails.exists():
        return TrainedOn(frozenset(digests.read_text().split())) if digests.exists() else None
    try:
        content = thumbnails.read_bytes()
        known, rows = msgspec.msgpack.decode(content, type=tuple[frozenset[str], list[_Row]])
    except msgspec.DecodeError as error:
        raise UserError(f"{thumbnails} is damaged, so delete it: {error}") from None
    return TrainedOn(known, [Picture(*row[:4], np.reshape(row[4], (-1, 4))) for row in rows])
