"""Whether a picture with an EXIF rotation was labelled as a viewer shows it, or as it is stored.

A stated size tells only for a quarter turn of a picture that is not square, and some tools state
the stored size of a picture that they showed upright. So the pictures that do tell decide for those
that do not.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from ssd_jax.data.formats.records import Record
from ssd_jax.data.images import ImageFacts

_SHOW_UPRIGHT = ("Label Studio",)  # whatever size they state
_OVERHANG = 1.05  # how far past an edge a careless box may reach


def labelled_unrotated(facts: Mapping[Record, ImageFacts]) -> set[Record]:
    """The records whose boxes lie on the pixels as they are stored."""
    folders: dict[Path | None, dict[Record, ImageFacts]] = defaultdict(dict)
    for record, seen in facts.items():
        if seen.turned and not record.error:
            folders[record.image.parent if isinstance(record.image, Path) else None][record] = seen
    turned = {record: seen for folder in folders.values() for record, seen in folder.items()}
    fits = {record: _fit(record, seen) for record, seen in turned.items()}
    # Does a stored size mean anything here? Not if the boxes beside it mostly fit only upright.
    tally = Counter(fits[r] for r, seen in turned.items() if states_stored_size(r, seen))
    sizes_tell = tally[False] <= tally[True]

    def told(record: Record, seen: ImageFacts) -> bool | None:
        if record.unrotated:
            return True
        if states_stored_size(record, seen):
            if fits[record] is not None:
                return fits[record]
            return sizes_tell and record.tool not in _SHOW_UPRIGHT
        if record.unrotated is False or record.tool in _SHOW_UPRIGHT:
            return False
        stated = record.size and min(record.size) > 0
        return False if stated and _changes_shape(seen) else fits[record]

    verdicts = {record: told(record, seen) for record, seen in turned.items()}
    everywhere = Counter(verdicts.values())
    unrotated = {record for record, verdict in verdicts.items() if verdict}
    for folder in folders.values():
        votes = Counter(verdicts[record] for record in folder)
        votes = votes if votes[True] != votes[False] else everywhere
        if votes[True] > votes[False]:
            unrotated |= {record for record in folder if verdicts[record] is None}
    return unrotated


def states_stored_size(record: Record, facts: ImageFacts) -> bool:
    return _changes_shape(facts) and record.size == (facts.width, facts.height)


def may_be_turned(record: Record) -> bool:
    """Whether the boxes fit the stated size only with its sides exchanged."""
    if not record.size or record.fractions:
        return False
    return not _fits(record, record.size) and _fits(record, record.size[::-1])


def _changes_shape(facts: ImageFacts) -> bool:
    return facts.sideways and facts.height != facts.width


def _fit(record: Record, facts: ImageFacts) -> bool | None:
    """True if the boxes fit only the stored picture, False if only the shown one."""
    if record.fractions or not _changes_shape(facts):
        return None
    stored = _fits(record, (facts.width, facts.height))
    return None if stored == _fits(record, (facts.height, facts.width)) else stored


def _fits(record: Record, size: tuple[int, int]) -> bool:
    height, width = size[0] * _OVERHANG, size[1] * _OVERHANG
    boxes = record.boxes
    rows = boxes.reshape(-1, 4).tolist() if isinstance(boxes, np.ndarray) else boxes
    return all(xmax <= width and ymax <= height for _, _, xmax, ymax in rows)
