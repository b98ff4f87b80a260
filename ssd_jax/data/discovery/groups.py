"""Chooses a validation split for data that has none, in whole groups of related images.

A group is the frames of one video, near-identical images, or the copies of one photograph. A series
is the files whose names differ only in numbers, and a sequence is the part of a series in which
only one number changes. A shot is a part of a sequence without a jump in its content.
"""

import hashlib
import itertools
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from ssd_jax.data.discovery.copies import MAX_VERSIONS, source_name, turned_pairs
from ssd_jax.data.discovery.neighbours import Gallery, Signature, candidates, squared_distances
from ssd_jax.data.example import Example
from ssd_jax.data.sizes import group_by, grouped

MOST_OF_A_CLASS = 0.7  # the largest share of a class's images that may be held out

_NEAR = 0.25  # images are near-identical within this share of the 90th-percentile distance
_STILL = 0.2  # a distance between two images' `looks` at which the camera has hardly moved
_VIDEO = re.compile(r"(?<![a-z])(frames?|vid|video|clip|seq|mp4|mov|avi)(?![a-z])", re.IGNORECASE)
_NUMBER = re.compile(r"((?<==)[0-9]+\.[0-9]+|[0-9]{1,15})")  # VoTT's frames end in #t=1.5
_UPLOAD = re.compile(r"(?:[0-9]{8}|([0-9a-f]{8}))-")  # Label Studio's random prefix, or a date

Link = Sequence[int]  # indices of examples that stay together
_Series = dict[int, tuple[float, ...]]  # by an example's index, the numbers in its name


def choose_fifth(examples: Sequence[Example]) -> list[Example]:
    """Returns about a fifth of the examples, in whole groups, as a validation split.

    It uses the first of `groupings` that lets a tenth to a half of the examples be held out.
    """
    totals = class_counts(examples)
    held: list[int] = []
    for groups in groupings(examples):
        held = _choose_groups(groups, examples, totals)
        if len(held) >= 0.1 * len(examples):
            break
    # If each image has its own class, any choice takes a whole class, so that limit is dropped.
    return [examples[index] for index in sorted(held or _choose_groups(groups, examples, None))]


def draw(name: str) -> float:
    """Returns a number from 0 to 1 that depends on the name alone, and not on the other images."""
    return int.from_bytes(hashlib.sha256(name.encode(errors="replace")).digest()[:6]) / 2**48


def _choose_groups(
    groups: Sequence[list[int]], examples: Sequence[Example], totals: Counter[int] | None
) -> list[int]:
    """Returns the indices to hold out: those of the groups whose `draw` is below 0.2.

    Groups are added or left out if that is far from a fifth of the examples, and a class that would
    go unscored gets a group too. If `totals` gives the number of images of each class, at most
    `MOST_OF_A_CLASS` of them are taken.
    """
    names = [source_name(example.name) or example.name for example in examples]
    draws = [draw(min(names[index] for index in group)) for group in groups]
    held: list[int] = []
    taken: Counter[int] = Counter()
    for number, group in sorted(zip(draws, groups, strict=True)):
        added = class_counts(examples[index] for index in group)
        wanted = number < 0.2 or any(label not in taken for label in added)
        most = 0.5 if len(held) < 0.1 * len(examples) else 0.3 if wanted else 0.15
        if len(held) + len(group) > most * len(examples):
            continue
        after = Counter({label: taken[label] + added[label] for label in added})
        if totals is None or largest_share(after, totals) <= MOST_OF_A_CLASS:
            held += group
            taken.update(added)
    return held


def groupings(examples: Sequence[Example]) -> Iterator[list[list[int]]]:
    """Yields ways to group the examples' indices. Later ones have smaller groups, and leak more."""
    indices = range(len(examples))
    versions = group_by(indices, lambda index: source_name(examples[index].name))
    copies: list[Link] = [v for source, v in versions.items() if source and len(v) <= MAX_VERSIONS]
    if all(example.thumbnail for example in examples) and len(examples) > 2:
        gallery = Gallery([Signature.of(example) for example in examples])
        copies += turned_pairs(gallery.pictures)
        usual, far = _distance_quantiles(gallery)
        near = _near_pairs(gallery, _NEAR * far)
        series = _series(examples)
        numbered = [sequence for each in series for sequence in _sequences(each, gallery)]
        sequences = _videos(numbered, examples, gallery, usual)
        # In a timestamp, seconds carry into minutes. That ends a sequence, but not its video.
        for clocked in (list(each) for each in series if len(next(iter(each.values()))) > 1):
            if np.median(_steps(clocked, gallery)) < 0.7 * usual:
                near += _shots(clocked, gallery, far)
        shots = [_shots(sequence, gallery, far) for sequence in sequences]
        totals = class_counts(examples)
        videos: list[Link] = []
        for sequence, cut in zip(sequences, shots, strict=True):
            # A sequence that is all there is of a class is named after that class, not a video.
            share = largest_share(class_counts(examples[index] for index in sequence), totals)
            videos += [sequence] if share < 0.9 else cut
        yield _join(len(examples), itertools.chain(copies, near, videos))
        yield _join(len(examples), itertools.chain(copies, near, *shots))
        yield _join(len(examples), itertools.chain(copies, sequences))  # one camera, several videos
        yield _join(len(examples), itertools.chain(copies, *shots))
        parts = (_cut_last_fifth(sequence, examples) for sequence in sequences)
        yield _join(len(examples), itertools.chain(copies, *parts))
    contents = [(example.digest or example.name, example.thumbnail) for example in examples]
    twins = group_by(indices, contents.__getitem__)
    yield _join(len(examples), [*copies, *twins.values()])


def near_identical(scored: Sequence[Example], trained: Sequence[Example]) -> dict[str, str]:
    """Returns the names of scored images that are nearly identical to a training image.

    Each is mapped to that training image's name, and the closest pair comes first.
    """
    asked, known = (
        Gallery([Signature.of(example) for example in side if example.thumbnail])
        for side in (scored, trained)
    )
    if len(known.pictures) < 3:
        return {}
    limit = _NEAR * _distance_quantiles(known)[1]
    pairs = []
    for rows, columns in candidates(asked, known):
        distances = squared_distances(asked.looks[rows], known.looks[columns])
        nearest = zip(distances.min(axis=1), rows, columns[distances.argmin(axis=1)], strict=True)
        pairs += [pair for pair in nearest if pair[0] <= limit**2]
    names: dict[str, str] = {}
    for _, row, column in sorted(pairs):
        names.setdefault(asked.pictures[row].name, known.pictures[column].name)
    return names


def class_counts(examples: Iterable[Example]) -> Counter[int]:
    """Returns the number of images that show each class."""
    return Counter(label for example in examples for label in set(example.labels.tolist()))


def largest_share(taken: Counter[int], totals: Counter[int]) -> float:
    """Returns the largest share of any class's images that is taken, given counts by class."""
    return max((number / totals[label] for label, number in taken.items()), default=0)


def _distance_quantiles(gallery: Gallery) -> tuple[float, float]:
    """Returns the median and the 90th percentile of the distance between two images' `looks`."""
    sample = gallery.looks[:: len(gallery.looks) // 128 + 1]
    distances = squared_distances(sample, sample)[np.triu_indices(len(sample), 1)]
    usual, far = np.sqrt(np.quantile(distances, (0.5, 0.9)).clip(0)).tolist()
    return usual, far


def _near_pairs(gallery: Gallery, limit: float) -> list[Link]:
    """Returns enough of the pairs of images within the distance `limit` to connect them all.

    Each image is paired with the nearest, the first and the last of those that are within it.
    """
    pairs: set[tuple[int, int]] = set()
    for rows, columns in candidates(gallery, gallery):
        distances = squared_distances(gallery.looks[rows], gallery.looks[columns])
        distances[rows[:, None] == columns] = np.inf
        near = distances <= limit**2
        linked = near.any(axis=1)
        last = len(columns) - 1 - near[:, ::-1].argmax(axis=1)
        for choice in (distances.argmin(axis=1), near.argmax(axis=1), last):
            pairs.update(zip(rows[linked].tolist(), columns[choice[linked]].tolist(), strict=True))
    return list(pairs)


def _series(examples: Sequence[Example]) -> list[_Series]:
    """Returns each series: the files of a folder whose names differ only in numbers, in order."""
    stems = [source_name(e.name) or e.name.rpartition("/")[2] for e in examples]
    prefixes = [_UPLOAD.match(stem) for stem in stems]
    if any(prefix and prefix[1] for prefix in prefixes):
        stems = [stem[p.end() :] if p else stem for stem, p in zip(stems, prefixes, strict=True)]
    found = defaultdict(list)
    for index, (example, stem) in enumerate(zip(examples, stems, strict=True)):
        parts = _NUMBER.split(stem)
        home = str(example.image).rpartition(os.sep)[0] if isinstance(example.image, Path) else ""
        found[home, *parts[::2]].append((tuple(map(float, parts[1::2])), index))
    return [{i: numbers for numbers, i in sorted(each)} for each in found.values() if len(each) > 2]


def _sequences(series: _Series, gallery: Gallery) -> list[list[int]]:
    """Returns the sequences of a series: lists of its files whose names differ in one number only.

    That is the last number, unless consecutive images are more alike by an earlier one, as in
    `0042_cam2`.
    """
    best: list[list[int]] = []
    least = np.inf
    for place in list(reversed(range(len(next(iter(series.values()))))))[:3]:
        by_others = group_by(series, key=lambda i: (series[i][:place], series[i][place + 1 :]))
        sequences = [sequence for sequence in by_others.values() if len(sequence) > 2]
        if sequences and 2 * sum(map(len, sequences)) >= sum(map(len, best)):
            step = np.median(np.concatenate([_steps(sequence, gallery) for sequence in sequences]))
            if step < 0.8 * least or sum(map(len, sequences)) > 2 * sum(map(len, best)):
                best, least = sequences, step
    return best


def _steps(sequence: Link, gallery: Gallery) -> np.ndarray:
    """Returns the distance between the `looks` of each image of a sequence and the next."""
    return np.linalg.norm(np.diff(gallery.looks[sequence], axis=0), axis=1)


def _videos(
    sequences: Sequence[list[int]], examples: Sequence[Example], gallery: Gallery, usual: float
) -> list[list[int]]:
    """Returns the file sequences that are videos: their images look alike, or their names say so.

    Being numbered is not enough, since photographs are numbered too.
    """
    steps = np.array([np.median(_steps(sequence, gallery)) for sequence in sequences])
    smooth = steps < max(0.7 * usual, _STILL)
    if 2 * smooth.sum() > len(sequences):  # among videos, this is one with a faster camera
        smooth |= steps < 0.95 * usual
    named = [_says_video(examples[sequence[0]]) for sequence in sequences]
    return list(itertools.compress(sequences, np.logical_or(smooth, named)))


def _says_video(example: Example) -> bool:
    """Returns whether an image's name or folder has a word such as `frame` or `video`."""
    folder = example.image.parent.name if isinstance(example.image, Path) else ""
    return bool(_VIDEO.search(f"{folder}/{source_name(example.name) or example.name}"))


def _shots(sequence: list[int], gallery: Gallery, far: float) -> list[list[int]]:
    """Returns a sequence cut where its content jumps, as between videos with one numbering."""
    steps = _steps(sequence, gallery)
    usual = np.median(steps)
    cuts = np.flatnonzero(steps > max(1.3 * usual, usual + 0.3 * (far - usual))) + 1
    return [shot.tolist() for shot in np.split(np.array(sequence), cuts)]


def _cut_last_fifth(sequence: Link, examples: Sequence[Example]) -> Iterator[Link]:
    """Yields the first four fifths of a sequence, and then its last fifth.

    If the classes appear one after another, it does so for each class's images.
    """
    totals = class_counts(examples[index] for index in sequence)
    end = class_counts(examples[index] for index in sequence[len(sequence) * 4 // 5 :])
    by_class = largest_share(end, totals) > MOST_OF_A_CLASS or 2 * len(end) <= len(totals)

    def rarest_class(index: int) -> int:
        return min(examples[index].labels.tolist(), key=totals.__getitem__, default=0)

    for part in group_by(sequence, rarest_class).values() if by_class else [sequence]:
        yield from (part[: len(part) * 4 // 5], part[len(part) * 4 // 5 :])


def _join(total: int, links: Iterable[Link]) -> list[list[int]]:
    """Returns the groups of the indices below `total` that the links connect."""
    from scipy.sparse import coo_array, csgraph  # slow to import, and prediction never needs it

    pairs = np.array([pair for link in links for pair in itertools.pairwise(link)], np.int32)
    graph = coo_array((np.ones(len(pairs)), pairs.reshape(-1, 2).T), shape=(total, total))
    _, components = csgraph.connected_components(graph, directed=False)
    return [group.tolist() for group in grouped(components).values()]
