"""Which objects stand out from their class, and why."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ssd_jax.data.sizes import Labelled, grouped
from ssd_jax.pages.labels.looks import Likeness, size_and_shape

NEARER = 1.1  # how many times nearer another class must be than the object's own
FAR = 3.0  # deviations from the class's median; twice that for an object that the edge cuts
LEAST_DEVIATION = 0.1  # of a logarithm, so that a class of equal boxes makes nothing of a pixel
EDGE = 0.005  # of the picture: a box that comes this near is taken to be cut


class Pick(NamedTuple):
    """An object to show."""

    row: int  # of the data set's `Labelled`
    reason: str = ""


class Ranking(NamedTuple):
    """A class's outliers, the most striking first, and some of its usual objects."""

    outliers: list[Pick]
    usual: list[Pick]


def look_like_others(objects: Labelled, likeness: Likeness, classes: Sequence[str]) -> list[Pick]:
    """The objects that another class fits better than their own, the surest first."""
    picks = (
        Pick(int(likeness.sample[at]), f"Looks like {classes[likeness.rival[at] - 1]}")
        for at in _beyond(likeness.own / (likeness.other + 1e-3), NEARER)
    )
    return list(_once_each(picks, objects, likeness))


def rank_classes(
    objects: Labelled, likeness: Likeness, suspects: Sequence[Pick], most: int
) -> dict[int, Ranking]:
    """For each sampled class, `most` objects. Sizes and shapes are judged among all it has."""
    sizes, shapes = size_and_shape(objects)
    limits = np.where((np.abs(objects.boxes - 0.5) > 0.5 - EDGE).any(axis=1), 2 * FAR, FAR)
    members, rankings, usuals = grouped(objects.labels), {}, max(most // 4, 1)
    for label, sampled in grouped(objects.labels[likeness.sample]).items():
        rows, looked_at = members[label], likeness.sample[sampled]
        distances = np.log(likeness.own[sampled] + 1e-3)
        unlike = _deviations(distances).clip(0)
        mistaken = (pick for pick in suspects if objects.labels[pick.row] == label)
        # The kinds take turns, so that none crowds out another. Wrong classes get every other one.
        turns = itertools.zip_longest(
            mistaken,
            _far(
                rows, _deviations(sizes[rows]) / limits[rows], "Unusually small", "Unusually large"
            ),
            mistaken,
            _far(
                rows, _deviations(shapes[rows]) / limits[rows], "Unusually tall", "Unusually wide"
            ),
            mistaken,
            _far(looked_at, unlike / limits[looked_at], "", "Unlike the others"),
        )
        picks = _once_each(filter(None, itertools.chain.from_iterable(turns)), objects, likeness)
        odd = list(itertools.islice(picks, most - usuals))
        # Those nearest to their class would be frames of one video, so these are as near as most.
        strangeness = sum(
            np.abs(_deviations(values))
            for values in (distances, sizes[looked_at], shapes[looked_at])
        )
        plain = map(Pick, looked_at[np.argsort(strangeness)].tolist())
        after_odd = _once_each(itertools.chain(odd, plain), objects, likeness)
        usual = itertools.islice(after_odd, len(odd), len(odd) + usuals)
        rankings[label] = Ranking(odd, list(usual))
    return rankings


def _deviations(values: np.ndarray) -> np.ndarray:
    """How far values lie above their median, by a spread that outliers do not move. NaN gives 0."""
    known = values[np.isfinite(values)]
    if not len(known):
        return np.zeros(len(values))
    median = np.median(known)
    deviation = 1.4826 * np.median(np.abs(known - median))  # as of a normal distribution
    return np.nan_to_num(values - median) / max(deviation, LEAST_DEVIATION)


def _far(rows: np.ndarray, shares: np.ndarray, low: str, high: str) -> Iterator[Pick]:
    """The rows whose deviations, as `shares` of their limits, are past those."""
    for at in _beyond(np.abs(shares), 1):
        yield Pick(int(rows[at]), high if shares[at] > 0 else low)


def _beyond(values: np.ndarray, limit: float) -> np.ndarray:
    """The indices of the values over a limit, the highest first."""
    over = np.flatnonzero(values > limit)
    return over[np.argsort(-values[over], kind="stable")]


def _once_each(picks: Iterable[Pick], objects: Labelled, likeness: Likeness) -> Iterator[Pick]:
    """Passes over an object that comes again, and all but one version of each photograph."""
    seen, versions = set(), dict[int, int]()
    for pick in picks:
        owner = objects.owners[pick.row]
        shown = versions.setdefault(likeness.photographs[owner], owner)
        if owner == shown and pick.row not in seen:
            seen.add(pick.row)
            yield pick
