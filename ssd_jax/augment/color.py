"""Random changes of brightness, contrast, saturation and hue."""

import jax
import jax.numpy as jnp

from ssd_jax.core.boxes import widen
from ssd_jax.core.checks import check_fraction, check_image


def distort_colors(
    key: jax.Array,
    image: jax.Array,
    *,
    brightness: float = 32.0,
    contrast: float = 0.5,
    saturation: float = 0.5,
    hue: float = 36.0,
    probability: float = 0.5,
) -> jax.Array:
    """Returns the image with random changes of brightness, contrast, saturation and hue.

    Each change is applied with `probability`, and the pixels are clipped to 0 to 255 after each.
    Brightness comes first. Contrast comes before or after the other two, with equal chances.

    Args:
        key: A random key.
        image: `[height, width, 3]` RGB from 0 to 255.
        brightness: The largest change of brightness, out of 255.
        contrast: Pixels are multiplied by 1 ± this.
        saturation: HSV saturation is multiplied by 1 ± this.
        hue: The largest rotation of the hue, in degrees.
        probability: The chance of each change.

    Returns:
        `[height, width, 3]` floats from 0 to 255.

    >>> distort_colors(jax.random.key(0), jnp.full((2, 2, 3), 128)).shape
    (2, 2, 3)
    """
    check_image(image)
    check_fraction("probability", probability)
    amounts, coins, order = jax.random.uniform(key, (3, 4))
    limits = jnp.array([brightness, contrast, saturation, hue])
    shift, gain, vividness, turn = jnp.where(coins < probability, (2 * amounts - 1) * limits, 0)
    early_gain, late_gain = jnp.where(order[0] < 0.5, gain, 0), jnp.where(order[0] < 0.5, 0, gain)
    image = (widen(image) + shift).clip(0, 255)
    image = (image * (1 + early_gain)).clip(0, 255)
    if isinstance(hue, int | float) and hue == 0:
        image = saturate(image, 1 + vividness)
    else:
        image = adjust_hsv(image, 1 + vividness, turn)
    return (image * (1 + late_gain)).clip(0, 255)


def saturate(image: jax.Array, saturation: jax.Array) -> jax.Array:
    """Returns what `adjust_hsv` does without a rotation, and spares the work on the hue."""
    value, chroma = _value_and_chroma(image)
    gain = jnp.minimum(saturation, value / jnp.where(chroma > 0, chroma, 1))
    return value[..., None] - gain[..., None] * (value[..., None] - image)


def adjust_hsv(image: jax.Array, saturation: jax.Array, degrees: jax.Array) -> jax.Array:
    """Returns `[..., 3]` RGB with its saturation multiplied, up to 1, and its hue rotated.

    >>> adjust_hsv(jnp.array([255.0, 0.0, 0.0]), 1.0, 120.0).round().tolist()
    [0.0, 255.0, 0.0]
    """
    red, green, blue = image[..., 0], image[..., 1], image[..., 2]
    value, chroma = _value_and_chroma(image)
    rise = jnp.where(
        value == red,
        green - blue,
        jnp.where(value == green, blue - red + 2 * chroma, red - green + 4 * chroma),
    )
    sextant = rise / jnp.where(chroma > 0, chroma, 1) + degrees / 60
    chroma = jnp.minimum(chroma * saturation, value)
    position = sextant[..., None] + jnp.array([5, 3, 1])  # of red, green and blue
    position -= 6 * jnp.floor(position / 6)
    return value[..., None] - chroma[..., None] * jnp.minimum(position, 4 - position).clip(0, 1)


def _value_and_chroma(image: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Returns each pixel's greatest channel, and how far its least lies below that."""
    red, green, blue = image[..., 0], image[..., 1], image[..., 2]
    value = jnp.maximum(red, jnp.maximum(green, blue))
    return value, value - jnp.minimum(red, jnp.minimum(green, blue))
