"""Ideas that docs/recipes.md tried and that did not help, written as a user would write them."""

import dataclasses
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
import optax

from ssd_jax import Objects, models
from ssd_jax.data import Example
from ssd_jax.training import Config


class SeparateLevels(models.FeaturePyramid):
    """The pyramid's layers without its top-down sums."""

    def __call__(self, maps: Sequence[jax.Array]) -> list[jax.Array]:
        layers = zip(self.laterals, self.blends, maps, strict=True)
        levels = [blend(lateral(x)) for lateral, blend, x in layers]
        return [jax.nn.relu(x) for x in (*levels, self.extras[0](levels[-1]))]


def with_fitted_priors(config: Config, examples: Sequence[Example]) -> Config:
    """Spreads the priors' sizes evenly, in ratio, from the smallest objects to the largest."""
    sides = [(e.boxes[:, 2:] - e.boxes[:, :2]) / (e.width, e.height) for e in examples]
    scales = np.sqrt(np.concatenate(sides).prod(axis=1)) * config.priors.image_size[0]
    sizes = np.geomspace(*np.quantile(scales, [0.02, 0.98]), len(config.priors.levels)).tolist()
    levels = tuple(
        dataclasses.replace(level, min_size=size)
        for level, size in zip(config.priors.levels, sizes, strict=True)
    )
    return dataclasses.replace(config, priors=dataclasses.replace(config.priors, levels=levels))


def mosaic(
    augment: Callable[..., tuple[jax.Array, Objects]],
    key: jax.Array,
    image: jax.Array,
    objects: Objects,
    size: tuple[int, int],
) -> tuple[jax.Array, Objects]:
    """Bochkovskiy et al., 2020: half of the images become four of their batch, at half size."""
    whole_key, coin_key, *keys = jax.random.split(key, 6)
    batch, place = jax.lax.all_gather((image, objects), "batch"), jax.lax.axis_index("batch")
    four = jax.tree.map(lambda x: x[(place + jnp.arange(4)) % len(x)], batch)
    half = size[0] // 2, size[1] // 2
    parts, found = jax.vmap(lambda *one: augment(*one, half))(jnp.stack(keys), *four)
    tiled = parts.reshape(2, 2, *half, 3).swapaxes(1, 2).reshape(*size, 3)
    corners = jnp.tile(jnp.array([[0, 0], [1, 0], [0, 1], [1, 1]]), 2)[:, None]
    found = jax.tree.map(jnp.concatenate, found._replace(boxes=(found.boxes + corners) / 2))
    whole, own = augment(whole_key, image, objects, size)
    own = jax.tree.map(lambda x: jnp.concatenate([x, *[jnp.zeros_like(x)] * 3]), own)
    mixed = jax.random.bernoulli(coin_key)
    return jax.tree.map(lambda a, b: jnp.where(mixed, a, b), (tiled, found), (whole, own))


def averaged(
    optimizer: Callable[..., optax.GradientTransformation],
    schedule: optax.Schedule,
    decay: float = 0.95,
) -> optax.GradientTransformation:
    """Ends on a moving average of the weights. After the last step the rate is all but 0."""

    def update(updates: dict, state: tuple, weights: dict) -> tuple[dict, tuple]:
        step, average = state
        average = optax.incremental_update(
            optax.apply_updates(weights, updates), average, 1 - decay
        )
        jump = optax.tree.sub(average, weights)
        last = schedule(step + 1) < schedule(step) / 4  # rounding keeps it from being exactly 0
        return optax.tree.where(last, jump, updates), (step + 1, average)

    ending = optax.GradientTransformation(lambda weights: (jnp.int32(0), weights), update)
    return optax.chain(optimizer(schedule), ending)
