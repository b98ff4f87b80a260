"""A training loop of your own, with a pretrained backbone and real data, on all devices.

    python examples/own_loop.py --data=DIR [--steps=300] [--config=classic]

It takes the parts of a config, so `ssd-jax train` with that config is its baseline. To try it on
two devices without an accelerator, set JAX_NUM_CPU_DEVICES=2.
"""

import functools

import jax
import optax
import tyro

import ssd_jax
from ssd_jax.data import choose_splits, load_pixels, open_dataset
from ssd_jax.devices import Devices, compiler_options, keep_scratch_memory
from ssd_jax.inference import Detector
from ssd_jax.metrics import score
from ssd_jax.training import load_config, pretrained_model, training_batches


def main(data: str, steps: int = 300, config: str = "classic") -> None:
    keep_scratch_memory()
    recipe, dataset = load_config(config), open_dataset(data)
    splits = choose_splits(dataset)
    network, weights = pretrained_model(recipe, dataset.classes)
    image_loss = functools.partial(
        ssd_jax.multibox_loss,
        priors=ssd_jax.make_priors(network.blueprint.priors),
        levels=ssd_jax.prior_levels(network.blueprint.priors),
        variances=recipe.variances,
        matcher=recipe.matcher,
        box_loss=recipe.box_loss,
        class_loss=recipe.class_loss.loss,
    )
    optimizer = recipe.optimizer(recipe.schedule(recipe.learning_rate, steps))

    def trained(weights: dict) -> dict:
        return {name: weights[name] for name in network.trainable}

    def step(
        weights: dict, state: optax.OptState, images: jax.Array, objects: ssd_jax.Objects
    ) -> tuple[dict, optax.OptState, jax.Array]:
        def loss_of(parameters: dict) -> tuple[jax.Array, dict]:
            key = jax.random.key(0)  # for dropout, which the shipped models lack
            outputs, statistics = network.apply_training(weights | parameters, images, key)
            losses = jax.vmap(image_loss)(outputs["offsets"], outputs["logits"], objects)
            return ssd_jax.mean_loss(losses, box_weight=recipe.box_weight), statistics

        (loss, statistics), gradients = jax.value_and_grad(loss_of, has_aux=True)(trained(weights))
        updates, state = optimizer.update(gradients, state, trained(weights))
        return weights | statistics | optax.apply_updates(trained(weights), updates), state, loss

    # The batches come split over the devices, and each device gets all the weights.
    weights, state = jax.device_put(
        (weights, optimizer.init(trained(weights))), Devices().replicated
    )
    jitted = jax.jit(step, donate_argnums=(0, 1), compiler_options=compiler_options())
    for number, (images, objects) in enumerate(
        training_batches(recipe, splits.train, range(steps))
    ):
        weights, state, loss = jitted(weights, state, images, objects)
        if number % 50 == 0:
            print(f"Step {number}: loss {loss:.3f}")

    detector = Detector(network.blueprint, jax.device_get(weights))
    found = [detector(load_pixels(example), threshold=0) for example in splits.test]
    print(
        f"Area mAP on {splits.test_name}: {score(splits.test, dataset.classes, found).map_area:.3f}"
    )


if __name__ == "__main__":
    tyro.cli(main)
