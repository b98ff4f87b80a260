"""Matching against the plain loop, over every training annotation of VOC 2007 and 2012."""

import functools
import itertools

import jax
import numpy as np
import pytest

import ssd_jax
from tests.reference import plain
from tests.reference.batches import padded

pytestmark = pytest.mark.slow

TIE = 1e-6
BATCH = 64
PRIORS = np.asfortranarray(plain.voc_priors())


def our_matches(truths, **keywords):
    """Each image's boxes with the truth of each prior, or -1. Small images go first."""
    match = functools.partial(ssd_jax.match, priors=ssd_jax.make_priors(), **keywords)
    match_batch = jax.jit(jax.vmap(match))
    by_rows = itertools.groupby(
        sorted(truths, key=len), lambda boxes: next(n for n in (2, 8, 56) if len(boxes) <= n)
    )
    for rows, group in by_rows:
        while batch := list(itertools.islice(group, BATCH)):
            found = jax.device_get(match_batch(padded((batch * BATCH)[:BATCH], rows)))
            yield from zip(batch, np.where(found.positive, found.index, -1), strict=False)


def follows_from_ties(overlaps, truth_of):
    """Whether the plain loop gives this matching too, once overlaps move by at most `TIE`.

    The chosen pairs rise and the others fall. A truth with several chosen priors that tie for its
    own may still take any of them, so each order among those is tried.
    """
    chosen = np.arange(len(overlaps))[:, None] == truth_of
    random = np.random.default_rng(0)
    nudges = (random.uniform(0, TIE / 2, overlaps.shape) for _ in range(100))
    return any(
        np.array_equal(plain.match(overlaps + np.where(chosen, nudge, -nudge)), truth_of)
        for nudge in itertools.chain([TIE / 2], nudges)
    )


def test_priors():
    priors = ssd_jax.to_corners(ssd_jax.make_priors())
    np.testing.assert_allclose(priors, PRIORS, atol=2e-7)


def test_every_training_annotation(voc_truths):
    identical = tied = objects = 0
    for boxes, truth_of in our_matches(voc_truths):
        overlaps = plain.overlaps_with(boxes, PRIORS)
        if np.array_equal(truth_of, plain.match(overlaps)):
            identical += 1
        else:
            assert follows_from_ties(overlaps, truth_of), boxes
            tied += 1
        assert set(truth_of[truth_of >= 0].tolist()) == set(range(len(boxes))), boxes
        objects += len(boxes)
    print(f"\n{identical} images identical, {tied} up to ties; {objects} objects, all with a prior")
    assert identical + tied == 16_551


def test_ties_do_not_excuse_a_wrong_matching(voc_truths):
    pairs = [boxes for boxes in voc_truths if len(boxes) == 2][:BATCH]
    for wrong in ({"threshold": 0.499}, {"force_best": False}):
        assert not all(
            follows_from_ties(plain.overlaps_with(boxes, PRIORS), truth_of)
            for boxes, truth_of in our_matches(pairs, **wrong)
        )
