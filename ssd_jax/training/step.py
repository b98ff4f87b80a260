"""One training step as a pure function: augmentation, model, objective and update."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from ssd_jax.core import Loss, Objects, UserError, make_priors, prior_levels
from ssd_jax.core.losses.multibox import by_name, divisor, mean_loss, summed_loss, terms
from ssd_jax.core.parts import call_part, name_of, require_pair, require_shape
from ssd_jax.core.structs import Outputs
from ssd_jax.data.batches import Batch
from ssd_jax.devices import Devices
from ssd_jax.models import Blueprint
from ssd_jax.models.network import Network, Weights
from ssd_jax.training._gpu import laid_out
from ssd_jax.training.config import Config
from ssd_jax.training.state import State

TABLE_STEPS = 2**20  # a shorter run gets its rates as an input, see `rate_table`

# The names that the run logs itself, which an objective or a callback therefore cannot use.
TAKEN = {"step", "time", "loss", "gradient_norm", "learning_rate", "stop"}
TAKEN |= {"images_per_second", "waiting", "map_11_point", "map_area"}

Pass = tuple[Weights, dict[str, Any], Weights]  # gradients, the objective's sums, new weights


@dataclasses.dataclass(frozen=True, eq=False)
class TrainStep:
    """The function from a state and a batch to the next state and the scalars to log.

    It is ready for `jax.jit`. Its random numbers depend only on the seed and the step.
    """

    config: Config
    network: Network
    steps: int
    devices: Devices = dataclasses.field(default_factory=Devices)
    rates: jax.Array | None = None  # a `rate_table` to read in place of the schedule

    def __call__(self, state: State, batch: Batch) -> tuple[State, dict[str, jax.Array]]:
        keys = image_keys(self.config, state.step, batch)
        gradients, sums, weights = self._accumulate(state.weights, batch, keys)

        # Dividing only now makes the result the same for any number of devices and passes.
        gradients = jax.tree.map(lambda gradient: gradient / divisor(sums), laid_out(gradients))
        trainable = self._trainable(weights)
        updates, optimizer = self.optimizer.update(gradients, state.optimizer, trainable)
        weights = weights | optax.apply_updates(trainable, updates)
        return State(state.step + 1, weights, optimizer), {
            "loss": mean_loss(sums, box_weight=self.config.box_weight),
            **{name: total / divisor(sums) for name, total in terms(sums).items()},
            **{name: total / self.config.batch_size for name, total in sums["logged"].items()},
            "positives": sums["positives"],
            "gradient_norm": optax.tree.norm(gradients),
            "learning_rate": jnp.asarray(self.schedule(state.step)),
        }

    def _accumulate(self, weights: Weights, batch: Batch, keys: jax.Array) -> Pass:
        """Returns the batch's summed gradients and losses, computed in the config's passes."""
        passes = self.config.accumulate
        if passes == 1:
            return self._differentiate(weights, batch, keys)

        def add_pass(carry: tuple[Weights, Weights], part: tuple[Batch, jax.Array]) -> Any:
            gradients, sums, weights = self._differentiate(carry[1], *part)
            return (optax.tree.add(carry[0], gradients), weights), sums

        # A pass takes every n-th image, so that no image leaves its device.
        parts = jax.tree.map(
            lambda x: x.reshape(-1, passes, *x.shape[1:]).swapaxes(0, 1), (batch, keys)
        )
        zeros = optax.tree.zeros_like(self._trainable(weights))
        (gradients, weights), sums = jax.lax.scan(add_pass, (zeros, weights), parts)
        return gradients, jax.tree.map(jnp.sum, sums), weights

    def _differentiate(self, weights: Weights, batch: Batch, keys: jax.Array) -> Pass:
        """Returns the gradient of the summed loss, its sums, and the updated batch statistics."""
        images, objects = augment_batch(self.config, keys, batch)
        objective = functools.partial(image_sums, self.config, self.network.blueprint)
        model_key = jax.random.fold_in(keys[0], 2**31)  # a number that no image has

        def loss(trainable: Weights) -> tuple[jax.Array, Any]:
            every = weights | trainable
            outputs, statistics = self.network.apply_training(every, images, model_key)
            by_image = self.devices.vmap(objective)(outputs, objects, images)
            sums = jax.tree.map(lambda values: values.sum(where=batch.real), by_image)
            return summed_loss(sums, self.config.box_weight), (sums, statistics)

        gradients, (sums, statistics) = jax.grad(loss, has_aux=True)(self._trainable(weights))
        return gradients, sums, weights | statistics

    def check(self, weights: Weights) -> None:
        """Tries the config's parts on shapes alone, so that none first fails after a long run."""
        config, network = self.config, self.network
        network.check(weights)
        # Filler images make a batch divide among the devices, and would enter the statistics.
        parts = self.devices.count * config.accumulate
        if network.uses_batch_statistics and config.batch_size % parts:
            raise UserError(
                f"With batch norm in training, batch_size must be a multiple of {parts}"
                f" (devices × accumulate), and it is {config.batch_size}."
            )
        _require(callable(self.schedule), config.schedule, "a function from the step to the rate")
        has_update = hasattr(self.optimizer, "update")
        _require(has_update, config.optimizer, "an optax.GradientTransformation")
        if config.scored_weights:
            scored = jax.eval_shape(lambda given: self.scored_weights(self.init(given)), weights)
            fits = isinstance(scored, Mapping) and all(
                network.shapes.get(name) == getattr(value, "shape", ...)
                for name, value in scored.items()
            )
            _require(fits, config.scored_weights, "weights by name, in the shapes that it is given")
        shapes = network.blueprint.output_shapes
        outputs = {name: jax.ShapeDtypeStruct(shape, "float32") for name, shape in shapes.items()}
        jax.eval_shape(network.blueprint.decode, outputs)

    def init(self, weights: Weights) -> State:
        """Returns the state before the first step."""
        return State(jnp.int32(0), weights, self.optimizer.init(self._trainable(weights)))

    def scored_weights(self, state: State) -> Weights:
        """Returns the weights, such as averages, that replace the trained ones in a detector."""
        choose = self.config.scored_weights
        return call_part(choose, state.optimizer, self._trainable(state.weights)) if choose else {}

    def rate_table(self) -> Any:
        """Returns the rate of every step. As an input, it lets one program serve any length."""
        if self.steps >= TABLE_STEPS:
            return None
        table = jax.jit(jax.vmap(self.schedule))(np.arange(TABLE_STEPS, dtype=np.int32))
        return self.devices.replicate(np.asarray(table))

    @functools.cached_property
    def schedule(self) -> optax.Schedule:
        if self.rates is not None:
            return functools.partial(jnp.take, self.rates, mode="clip")
        return call_part(self.config.schedule, self.config.learning_rate, self.steps)

    @functools.cached_property
    def optimizer(self) -> optax.GradientTransformation:
        return call_part(self.config.optimizer, self.schedule)

    def _trainable(self, weights: Weights) -> Weights:
        return {name: weights[name] for name in self.network.trainable}


def training_network(config: Config, blueprint: Blueprint) -> Network:
    """Returns the network as a complete config trains it: on windows, with its frozen layers."""
    return Network(
        blueprint.for_training(),
        config.precision,
        frozen_stages=config.frozen_stages,
        frozen_batch_norm=config.frozen_batch_norm,
    )


def image_keys(config: Config, step: jax.Array, batch: Batch) -> jax.Array:
    """Returns a key for each image, from its place in the global batch and not from its device."""
    key = jax.random.fold_in(jax.random.key(config.seed), step)
    return jax.vmap(jax.random.fold_in, (None, 0))(key, jnp.arange(len(batch.real)))


def augment_batch(config: Config, keys: jax.Array, batch: Batch) -> tuple[jax.Array, Objects]:
    """Returns the augmented images and objects. The mapped axis is named "batch"."""
    augment, size = config.augment, config.size

    def one(key: jax.Array, image: jax.Array, objects: Objects, extent: Any) -> Any:
        result = call_part(augment, key, image, objects, size, extent=extent)
        image, found = require_pair(augment, "(image, objects)", result)
        require_shape(augment, "the image", image, (*size, 3))
        if not isinstance(found, Objects):
            raise UserError(f"{name_of(augment)} must return its objects as ssd_jax.Objects.")
        return image, found

    return jax.vmap(one, axis_name="batch")(keys, batch.images, batch.objects, batch.extents)


def image_sums(
    config: Config, blueprint: Blueprint, outputs: Outputs, objects: Objects, image: jax.Array
) -> dict[str, Any]:
    """Returns the objective's terms for one image, its `positives`, and its `logged` scalars."""
    objective, priors = config.objective, make_priors(blueprint.priors)
    offered = outputs | {
        "image": image,
        "levels": prior_levels(blueprint.priors),
        "variances": blueprint.variances,
        "matcher": config.matcher,
        "box_loss": config.box_loss,
        "class_loss": config.class_loss.loss,
    }
    offsets, logits = offered.pop("offsets"), offered.pop("logits")
    result = call_part(objective, offsets, logits, objects, priors, **offered)
    if not isinstance(result, Loss | dict) or "positives" not in by_name(result):
        raise UserError(
            f"{name_of(objective)} must return a Loss, or a dictionary of sums with `positives`."
        )
    sums: dict[str, Any] = {"logged": {}} | by_name(result)
    if not (isinstance(logged := sums["logged"], dict) and terms(sums)):
        raise UserError(
            f"{name_of(objective)} must return at least one term, and any `logged` as a dictionary."
        )
    if taken := (TAKEN & (sums.keys() | logged.keys())) | (sums.keys() & logged.keys()):
        raise UserError(f"{name_of(objective)} cannot use the name {min(taken)}: it is taken.")
    for name, value in (terms(sums) | logged | {"positives": sums["positives"]}).items():
        require_shape(objective, name, value, ())
    return jax.tree.map(jnp.asarray, sums)


def _require(holds: bool, part: Any, result: str) -> None:
    if not holds:
        raise UserError(f"{name_of(part)} must return {result}.")
