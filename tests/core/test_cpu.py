"""The CPU's forms of the method, against the plain ones that accelerators run."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given

from ssd_jax import detect, make_priors, to_corners
from ssd_jax.core import _cpu as cpu
from ssd_jax.core.matching._cpu import visit_objects
from ssd_jax.core.matching.threshold import best_pairs
from tests.strategies import rngs

both_matchings = jax.jit(
    jax.vmap(lambda *one: (visit_objects(*one), best_pairs(*one)), (0, 0, None))
)
sparse_candidates = jax.jit(cpu.sparse_candidates, static_argnums=1)


@given(rngs)
def test_visiting_objects_equals_the_matrix(rng):
    # Coarse coordinates make conflicts and exact ties. Padding may lie anywhere, or be all.
    def coarse(*shape):
        corner = rng.integers(0, 6, (*shape, 2))
        return np.float32(
            np.concatenate([corner, corner + rng.integers(0, 4, (*shape, 2))], -1) / 8
        )

    valid = rng.random((4, 12)) < np.array([[0], [0.3], [0.7], [1]])
    visited, plain = both_matchings(coarse(4, 12), valid, coarse(9))
    jax.tree.map(np.testing.assert_array_equal, visited, plain)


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
