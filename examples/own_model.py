"""SSD's priors, matching, loss and detection around a model and a loop that are not ssd-jax's.

It learns to find a bright square in noise, in seconds: python examples/own_model.py
"""

import jax
import jax.numpy as jnp
import optax

import ssd_jax

SIZE, CELLS, PER_CELL, LABELS = 32, 4, 2, 2  # the labels are background and square
PRIORS = ssd_jax.make_priors(
    ssd_jax.PriorSpec.square(SIZE, maps=[CELLS], steps=[8], sizes=[10, 20], per_cell=[PER_CELL])
)
OPTIMIZER = optax.adam(optax.cosine_decay_schedule(5e-3, 400))

Weights = list[jax.Array]


def model(weights: Weights, image: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Any model will do that gives a row for each prior, ordered by row, column and shape."""
    padded, starts = jnp.pad(image, 8), range(0, SIZE, 8)
    patches = jnp.stack([padded[y : y + 24, x : x + 24].ravel() for y in starts for x in starts])
    hidden = jax.nn.relu(patches @ weights[0])
    outputs = (hidden @ weights[1]).reshape(len(PRIORS), 4 + LABELS)
    return outputs[:, :4], outputs[:, 4:]


def draw(key: jax.Array) -> tuple[jax.Array, ssd_jax.Objects]:
    """A picture and its one object, whose corners are fractions of the picture."""
    x, y, side = jax.random.uniform(key, [3]) * jnp.array([0.5, 0.5, 0.2]) + jnp.array([0, 0, 0.3])
    at = (jnp.arange(SIZE) + 0.5) / SIZE
    square = ((y < at) & (at < y + side))[:, None] & (x < at) & (at < x + side)
    noise = 0.1 * jax.random.normal(jax.random.fold_in(key, 1), square.shape)
    boxes = jnp.array([[x, y, x + side, y + side]])
    return square + noise, ssd_jax.Objects(boxes, labels=jnp.array([1]), valid=jnp.array([True]))


def loss(weights: Weights, images: jax.Array, objects: ssd_jax.Objects) -> jax.Array:
    def image_loss(image: jax.Array, objects: ssd_jax.Objects) -> ssd_jax.Loss:
        return ssd_jax.multibox_loss(*model(weights, image), objects, PRIORS)

    return ssd_jax.mean_loss(jax.vmap(image_loss)(images, objects))


@jax.jit
def step(weights: Weights, state: optax.OptState, key: jax.Array) -> tuple[Weights, optax.OptState]:
    gradients = jax.grad(loss)(weights, *jax.vmap(draw)(jax.random.split(key, 16)))
    updates, state = OPTIMIZER.update(gradients, state)
    return optax.apply_updates(weights, updates), state


def best_overlap(weights: Weights, key: jax.Array) -> jax.Array:
    image, objects = draw(key)
    found = ssd_jax.detect(*model(weights, image), PRIORS, max_detections=1)
    return ssd_jax.iou(found.boxes, objects.boxes)


def main() -> None:
    first, second, training, testing = jax.random.split(jax.random.key(0), 4)
    weights = [
        0.04 * jax.random.normal(first, (24 * 24, 64)),
        0.04 * jax.random.normal(second, (64, PER_CELL * (4 + LABELS))),
    ]
    state = OPTIMIZER.init(weights)
    for key in jax.random.split(training, 400):
        weights, state = step(weights, state, key)
    overlaps = jax.jit(jax.vmap(best_overlap, (None, 0)))(weights, jax.random.split(testing, 100))
    print(f"Mean IoU of the best detection on new pictures: {overlaps.mean():.2f}")


if __name__ == "__main__":
    main()
