"""The CPU's forms of the method, against the plain ones that accelerators run."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given

from ssd_jax import (
    PriorSpec,
    detect,
    make_priors,
    match_adaptive,
    pad_objects,
    prior_levels,
    to_corners,
)
from ssd_jax.core import _cpu as cpu
from ssd_jax.core._cpu import visit_objects
from ssd_jax.core.matching.threshold import best_pairs
from ssd_jax.core.selection import pick_columns
from tests.strategies import random_boxes, rngs

pytestmark = pytest.mark.slow

both_matchings = jax.jit(
    jax.vmap(lambda *one: (visit_objects(*one), best_pairs(*one)), (0, 0, None))
)
sparse_candidates = jax.jit(cpu.sparse_candidates, static_argnums=1)


@pytest.mark.parametrize("priors", [9, 31])
@given(rngs)
def test_visiting_objects_equals_the_matrix(priors, rng):
    # Coarse coordinates make conflicts and exact ties. Padding may lie anywhere, or be all.
    def coarse(*shape):
        corner = rng.integers(0, 6, (*shape, 2))
        return np.float32(
            np.concatenate([corner, corner + rng.integers(0, 4, (*shape, 2))], -1) / 8
        )

    valid = rng.random((4, 12)) < np.array([[0], [0.3], [0.7], [1]])
    visited, plain = both_matchings(coarse(4, 12), valid, coarse(priors))
    jax.tree.map(np.testing.assert_array_equal, visited, plain)


def test_a_crowd_of_twins_that_needs_every_turn_is_matched_alike():
    twins = random_boxes(np.random.default_rng(0), 2, 0.02, 0.3)[:, None].repeat(56, 1)
    # On this grid products are exact, however a device fuses them.
    boxes, corners = (
        np.float32(np.round(x * 512) / 512) for x in (twins, to_corners(make_priors()))
    )
    visited, plain = both_matchings(boxes, np.ones((2, 56), bool), corners)
    assert [len(set(own)) for own in plain[1][1].tolist()] == [56, 56]
    jax.tree.map(np.testing.assert_array_equal, visited, plain)


def test_adaptive_matching_stops_early_without_a_change(monkeypatch):
    spec = PriorSpec.points(64, steps=(8, 16))
    crowd = pad_objects(random_boxes(np.random.default_rng(0), 50, 0.01, 0.1), [1] * 50, 64)
    arguments = crowd, make_priors(spec), prior_levels(spec)
    early = jax.jit(functools.partial(match_adaptive, *arguments))()
    monkeypatch.setattr(jax.lax, "platform_dependent", lambda *x, default, **_: default(*x))
    every_turn = jax.jit(functools.partial(match_adaptive, *arguments))()
    jax.tree.map(np.testing.assert_array_equal, early, every_turn)


def test_gathered_columns_and_their_gradient_are_those_of_the_mask():
    values, columns = np.float32([[1, 2, -np.inf], [4, 5, 6], [7, 8, 9]]), np.array([1, 3, 0])
    for form in (cpu.gather_columns, pick_columns):
        picked, backward = jax.vjp(functools.partial(form, columns=columns), values)
        np.testing.assert_array_equal(picked, [2, np.nan, 7])
        assert backward(jnp.ones(3))[0].tolist() == [[0, 1, 0], [0, 0, 0], [1, 0, 0]]


@pytest.mark.parametrize("density", [0, 0.001, 0.02, 0.9], ids=["none", "few", "capped", "dense"])
@given(rngs)
def test_sparse_candidates_are_those_of_top_k(density, rng):
    scores = rng.integers(1, 9, (3000, 3)).astype(np.float32)
    scores[rng.random(scores.shape) >= density] = -np.inf
    scores[0, 1] = 5 if density else -np.inf  # the first row also serves as filler
    for column, best, rows in zip(
        scores.T, *map(np.asarray, sparse_candidates(scores, 40)), strict=True
    ):
        expected = [row for row in np.argsort(-column, kind="stable")[:40] if column[row] > 0]
        order = np.argsort(-best, kind="stable")[: np.sum(best > 0)]
        assert rows[order].tolist() == expected
        np.testing.assert_array_equal(best[order], column[expected])


def test_a_batch_of_detections_has_a_gradient():
    priors, logits = jnp.array([[0.5, 0.5, 0.5, 0.5]]), jnp.zeros((2, 1, 2))

    def total(logits):
        return jax.vmap(detect, (0, 0, None))(jnp.zeros((2, 1, 4)), logits, priors).scores.sum()

    np.testing.assert_allclose(jax.jit(jax.grad(total))(logits), [[[-0.25, 0.25]]] * 2)


def test_thresholds_can_be_batched():
    priors = make_priors()[:1]
    found = jax.vmap(
        lambda least: detect(jnp.zeros((1, 4)), jnp.zeros((1, 2)), priors, score_threshold=least)
    )(jnp.array([0.4, 0.6]))
    assert found.valid.sum(axis=1).tolist() == [1, 0]
    np.testing.assert_allclose(found.boxes[0, 0], to_corners(priors)[0].clip(0, 1))
