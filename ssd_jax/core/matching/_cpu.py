"""Matching on a CPU, where a loop that depends on the data is cheap and skips the padding."""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp

from ssd_jax.core.boxes import iou
from ssd_jax.core.selection import Best, first_max

State = TypeVar("State")


def stop_early_on_cpu(
    turns: int, needed: jax.Array, turn: Callable[[jax.Array, State], State], start: State
) -> State:
    """A `fori_loop` whose turns change nothing after the first `needed`, which a CPU stops at.

    An accelerator takes them all: the host would have to wait for it to learn when to stop.
    """
    return jax.lax.platform_dependent(
        cpu=lambda: jax.lax.fori_loop(0, needed, turn, start),
        default=lambda: jax.lax.fori_loop(0, turns, turn, start),
    )


@jax.custom_batching.sequential_vmap  # or every image would loop as long as the most crowded
def visit_objects(boxes: jax.Array, valid: jax.Array, corners: jax.Array) -> tuple[Best, Best]:
    """Each prior's best object, and each object's own prior. Equal to `best_pairs`."""
    count, columns = len(corners), corners.T
    rows = jnp.argsort(~valid, stable=True).astype(jnp.int32)  # the real ones first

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
        """The waiting object with the highest overlap takes its prior, or looks for a free one."""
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
    by_prior, wishes = jax.lax.fori_loop(0, valid.sum(), visit, (by_prior, nothing))
    _, own = jax.lax.while_loop(lambda state: state[0][0].max() > 0, serve_best, (wishes, nothing))
    return by_prior, own
