"""Faster forms of matching, the class loss and detection for a CPU.

Each gives the same result as the plain form that accelerators run. They use loops and branches that
depend on the data, which are cheap on a CPU and would stall an accelerator.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp

from ssd_jax.core.boxes import iou
from ssd_jax.core.selection import Best, first_max
from ssd_jax.core.sharding import is_split, varying_like

FEW_PRIORS = 1024  # a trained detector seldom has more priors that score above 0.01

Result = TypeVar("Result")
State = TypeVar("State")


def by_platform(*arrays: Any, cpu: Callable[..., Result], default: Callable[..., Result]) -> Result:
    """Calls `cpu` with the arrays on a CPU, and `default` on any other device.

    If the compiler splits a batch among several CPU devices, they run `default` too. With a loop
    that depends on the data, they would have to exchange their images.
    """
    if is_split(arrays):
        return default(*arrays)
    return jax.lax.platform_dependent(*arrays, cpu=cpu, default=default)


def one_by_one_on_cpu(function: Callable[..., Result]) -> Callable[..., Result]:
    """Wraps a function of arrays so that, on a CPU, `vmap` runs it for one image at a time.

    One image's intermediate arrays stay in the processor's cache. The operating system would have
    to allocate those of a whole batch at every call, which takes longer than the arithmetic.

    >>> jax.vmap(one_by_one_on_cpu(lambda row: row.sum()))(jnp.ones((2, 3))).tolist()
    [3.0, 3.0]
    """

    @jax.custom_jvp  # `sequential_vmap` has no gradient
    def wrapped(*arrays: Any) -> Result:
        on_cpu = jax.custom_batching.sequential_vmap(function)
        return by_platform(*arrays, cpu=on_cpu, default=function)

    wrapped.defjvp(functools.partial(jax.jvp, function))
    return wrapped


def gather_columns(values: jax.Array, columns: jax.Array) -> jax.Array:
    """Returns `values[i, columns[i]]` for each row i, like `pick_columns` but with a gather."""
    return jnp.take_along_axis(values, columns[:, None], axis=1)[:, 0]


def sparse_candidates(scores: jax.Array, count: int) -> Best:
    """Returns the `count` best scores of each class, and their priors, each `[C, count]`.

    The `[P, C]` scores are minus infinity below the score threshold, which nearly all are. If the
    others fit in the result, they are copied without sorting, so the order is not that of `top_k`.
    """
    size, classes = scores.shape
    live, few = scores.max(axis=1) > -jnp.inf, min(FEW_PRIORS, size)
    rows = jnp.nonzero(live, size=few)[0].astype(jnp.int32)
    found = (scores[rows] > -jnp.inf) & (jnp.arange(few)[:, None] < live.sum())
    ranks = jnp.cumsum(found, axis=0, dtype=jnp.int32)

    def copy() -> jax.Array:
        slots = jnp.where(found, ranks - 1, count)
        empty = jnp.full((classes, count), size, jnp.int32)
        return empty.at[jnp.arange(classes), slots].set(rows[:, None], mode="drop")

    fixed = jax.lax.stop_gradient(scores)
    fits = (live.sum() <= few) & (ranks[-1].max() <= count)
    places = jax.lax.cond(fits, copy, lambda: jax.lax.top_k(fixed.T, count)[1])
    best = scores.at[places, jnp.arange(classes)[:, None]].get(mode="fill", fill_value=-jnp.inf)
    return best, places % size


def stop_early_on_cpu(
    turns: int, needed: jax.Array, turn: Callable[[jax.Array, State], State], start: State
) -> State:
    """Returns `fori_loop(0, turns, turn, start)`, but runs only `needed` turns on a CPU.

    The later turns must change nothing. An accelerator runs them all, because the host would have
    to wait for it at every turn to learn when to stop.
    """
    return by_platform(
        needed,
        cpu=lambda needed: jax.lax.fori_loop(0, needed, turn, start),
        default=lambda _: jax.lax.fori_loop(0, turns, turn, start),
    )


def any_marked(
    test: Callable[..., jax.Array], boxes: jax.Array, marked: jax.Array, priors: jax.Array
) -> jax.Array:
    """Returns `test(boxes, marked, priors)`, a `[P]` mask, by a loop over only the marked boxes."""
    if not len(boxes):  # even a loop of no turns is traced, and would index them
        return test(boxes, marked, priors)
    rows = jnp.argsort(~marked)[:, None]

    def add(turn: jax.Array, mask: jax.Array) -> jax.Array:
        return mask | test(boxes[rows[turn]], marked[rows[turn]], priors)

    none = varying_like(jnp.zeros(len(priors), bool), boxes, marked, priors)
    return jax.lax.fori_loop(0, marked.sum(), add, none)


@jax.custom_batching.sequential_vmap  # or each image would loop as long as the most crowded one
def visit_objects(boxes: jax.Array, valid: jax.Array, corners: jax.Array) -> tuple[Best, Best]:
    """Returns the same as `best_pairs`, with a loop over the objects that skips the padding."""
    count, columns = len(corners), corners.T
    rows = jnp.argsort(~valid, stable=True).astype(jnp.int32)  # the real objects come first

    def overlaps_of(row: jax.Array) -> jax.Array:
        return iou(boxes[row][None], columns.T)[0]

    def visit(turn: jax.Array, state: tuple[Best, Best]) -> tuple[Best, Best]:
        (overlap, index), (wanted_overlap, wanted) = state
        row = rows[turn]
        overlaps = overlaps_of(row)
        best, prior = first_max(overlaps)
        by_prior = jnp.maximum(overlaps, overlap), jnp.where(overlaps > overlap, row, index)
        return by_prior, (wanted_overlap.at[row].set(best), wanted.at[row].set(prior))

    def serve_best(state: tuple[Best, Best]) -> tuple[Best, Best]:
        """Gives the best waiting object the prior that it wants, or picks a new one if taken."""
        (wanted_overlap, wanted), (own_overlap, own) = state
        overlap, row = first_max(wanted_overlap)

        def take() -> tuple[Best, Best]:
            served = own_overlap.at[row].set(overlap), own.at[row].set(wanted[row])
            return (wanted_overlap.at[row].set(0), wanted), served

        def look_again() -> tuple[Best, Best]:
            best, prior = first_max(overlaps_of(row).at[own].set(-1, mode="drop"))
            return (wanted_overlap.at[row].set(best), wanted.at[row].set(prior)), (own_overlap, own)

        return jax.lax.cond((own == wanted[row]).any(), look_again, take)

    dtype = jnp.result_type(boxes, corners)
    by_prior = jnp.full(count, -1, dtype), jnp.zeros(count, jnp.int32)
    nothing = jnp.zeros(len(boxes), dtype), jnp.full(len(boxes), count, jnp.int32)
    by_prior, nothing = varying_like((by_prior, nothing), boxes, valid, corners)
    by_prior, wishes = jax.lax.fori_loop(0, valid.sum(), visit, (by_prior, nothing))
    _, own = jax.lax.while_loop(lambda state: state[0][0].max() > 0, serve_best, (wishes, nothing))
    return by_prior, own
