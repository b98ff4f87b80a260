"""A training loop of your own on the `shapes` pictures, with mAP from plain arrays.

python examples/own_loop.py [STEPS]
"""

import sys
from collections.abc import Sequence

import jax
import numpy as np
import optax
from flax import nnx

import ssd_jax
from ssd_jax import models
from ssd_jax.data import Example, load_pixels, open_dataset
from ssd_jax.metrics import Scorer
from ssd_jax.training import load_config

SHAPES = load_config("shapes")
PRIORS = ssd_jax.make_priors(SHAPES.priors)


def as_arrays(examples: Sequence[Example]) -> tuple[np.ndarray, ssd_jax.Objects]:
    resize = models.Preprocess(SHAPES.priors.image_size).apply
    objects = [ssd_jax.pad_objects(*example.trained_objects(), size=4) for example in examples]
    images = np.stack([resize(load_pixels(example)) for example in examples])
    return images, jax.tree.map(lambda *rows: np.stack(rows), *objects)


@nnx.jit
def step(
    model: models.SSD, optimizer: nnx.Optimizer, images: jax.Array, objects: ssd_jax.Objects
) -> None:
    def loss(model: models.SSD) -> jax.Array:
        by_image = jax.vmap(ssd_jax.multibox_loss, (0, 0, 0, None))
        return ssd_jax.mean_loss(by_image(*model(images), objects, PRIORS))

    optimizer.update(model, nnx.grad(loss)(model))


@nnx.jit
def detect(model: models.SSD, images: jax.Array) -> ssd_jax.Detections:
    return jax.vmap(ssd_jax.detect, (0, 0, None))(*model(images), PRIORS)


def main(steps: int = 300) -> None:
    data, rng = open_dataset("builtin:shapes", images=False), np.random.default_rng(0)
    parts = {"backbone": SHAPES.backbone, "neck": SHAPES.neck}
    model = models.SSD(len(data.classes), SHAPES.priors, **parts, rngs=nnx.Rngs(0))
    optimizer = nnx.Optimizer(
        model, optax.adam(optax.cosine_decay_schedule(4e-3, steps)), wrt=nnx.Param
    )
    train = as_arrays(data.splits["train"])
    for rows in rng.integers(len(train[0]), size=(steps, 16)):
        step(model, optimizer, *jax.tree.map(lambda array: array[rows], train))  # noqa: B023

    model.eval()
    scorer, test = Scorer(data.classes), data.splits["test"]
    for start in range(0, len(test), 20):
        images, objects = as_arrays(test[start : start + 20])
        scorer.add(detect(model, images), objects, sizes=(256, 256))
    print(f"Area mAP on new pictures: {scorer.scores().map_area:.3f}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
