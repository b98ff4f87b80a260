"""Resampling on a TPU, whose gathers are slow and whose matrix products are nearly free."""

import jax
import jax.numpy as jnp


def interpolate_by_product(image: jax.Array, positions: jax.Array, axis: int) -> jax.Array:
    """Returns the same as `interpolate`, as a matrix product of bilinear weights and the image."""
    weights = jnp.maximum(1 - jnp.abs(positions[:, None] - jnp.arange(image.shape[axis])), 0)
    operands = weights.astype(jnp.float32), image.astype(jnp.float32)
    # By default a TPU would round both to bfloat16.
    return jnp.einsum(("nh,hwc->nwc", "nw,hwc->hnc")[axis], *operands, precision="highest")
