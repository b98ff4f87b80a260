"""Finds the objects that stand out from their class by appearance, size or shape."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ssd_jax.data.sizes import Labelled, grouped
from ssd_jax.pages.labels.looks import Likeness, size_and_shape

NEARER = 1.1  # an object is a suspect if another class is this many times nearer than its own
FAR = 3.0  # an outlier's deviations from its class's median; twice that if the image cuts it
LEAST_DEVIATION = 0.1  # of a logarithm, so that one pixel makes no outlier among equal boxes
EDGE = 0.005  # a box within this fraction of the image's edge is taken to be cut by it


class Pick(NamedTuple):
    """An object to show, and the reason if it is an outlier."""

    row: int  # its index in the data set's `Labelled` objects
    reason: str = ""


def look_like_others(objects: Labelled, likeness: Likeness, classes: Sequence[str]) -> list[Pick]:
    """Returns the objects that look more like another class than their own, the clearest first."""
    picks = (
        Pick(int(likeness.sample[at]), f"Looks like {classes[likeness.other_label[at] - 1]}")
        for at in _beyond(likeness.own / (likeness.other + 1e-3), NEARER)
    )
    return list(_once_each(picks, objects, likeness))


def rank_classes(
    objects: Labelled, likeness: Likeness, suspects: Sequence[Pick], most: int
) -> dict[int, tuple[list[Pick], list[Pick]]]:
    """Returns, for each sampled class, its outliers and some typical objects: `most` in all.

    The most striking outliers come first. Size and shape are judged among all of the class's
    objects, and appearance among the sampled ones.
    """
    sizes, shapes = size_and_shape(objects)
    limits = np.where((np.abs(objects.boxes - 0.5) > 0.5 - EDGE).any(axis=1), 2 * FAR, FAR)
    members, rankings, usuals = grouped(objects.labels), {}, max(most // 4, 1)
    for label, sampled in grouped(objects.labels[likeness.sample]).items():
        rows, looked_at = members[label], likeness.sample[sampled]
        distances = np.log(likeness.own[sampled] + 1e-3)
        mistaken = (pick for pick in suspects if objects.labels[pick.row] == label)
        by_size = _far(rows, _deviations(sizes[rows]), limits, "Unusually small", "Unusually large")
        by_shape = _far(rows, _deviations(shapes[rows]), limits, "Unusually tall", "Unusually wide")
        by_looks = _far(looked_at, _deviations(distances).clip(0), limits, "", "Unlike the others")
        # The kinds of outlier take turns, so that none crowds out another. Suspects of a wrong
        # class get every second turn.
        turns = itertools.zip_longest(mistaken, by_size, mistaken, by_shape, mistaken, by_looks)
        picks = _once_each(filter(None, itertools.chain.from_iterable(turns)), objects, likeness)
        odd = list(itertools.islice(picks, most - usuals))
        # A typical object is near the median in every measure. Those with the smallest distance
        # to their class would all be frames of one video.
        strangeness = sum(
            np.abs(_deviations(values))
            for values in (distances, sizes[looked_at], shapes[looked_at])
        )
        plain = map(Pick, looked_at[np.argsort(strangeness)].tolist())
        after_odd = _once_each(itertools.chain(odd, plain), objects, likeness)
        usual = itertools.islice(after_odd, len(odd), len(odd) + usuals)
        rankings[label] = odd, list(usual)
    return rankings


def _deviations(values: np.ndarray) -> np.ndarray:
    """Returns how many robust standard deviations each value lies above the median. NaN gives 0."""
    known = values[np.isfinite(values)]
    if not len(known):
        return np.zeros(len(values))
    median = np.median(known)
    deviation = 1.4826 * np.median(np.abs(known - median))  # scaled for a normal distribution
    return np.nan_to_num(values - median) / max(deviation, LEAST_DEVIATION)


def _far(
    rows: np.ndarray, deviations: np.ndarray, limits: np.ndarray, low: str, high: str
) -> Iterator[Pick]:
    """Yields the rows whose deviation exceeds their limit, furthest first, as `low` or `high`."""
    for at in _beyond(np.abs(deviations) / limits[rows], 1):
        yield Pick(int(rows[at]), high if deviations[at] > 0 else low)


def _beyond(values: np.ndarray, limit: float) -> np.ndarray:
    """Returns the indices of the values over a limit, the highest first."""
    over = np.flatnonzero(values > limit)
    return over[np.argsort(-values[over], kind="stable")]


def _once_each(picks: Iterable[Pick], objects: Labelled, likeness: Likeness) -> Iterator[Pick]:
    """Yields each picked object once, from only one augmented version of each photograph."""
    seen, versions = set(), dict[int, int]()
    for pick in picks:
        owner = objects.owners[pick.row]
        shown = versions.setdefault(likeness.photographs[owner], owner)
        if owner == shown and pick.row not in seen:
            seen.add(pick.row)
            yield pick
