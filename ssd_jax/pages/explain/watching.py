"""Runs training's own objective on one picture, and notes what its parts get and give.

An objective may call the config's matcher and losses, or have its own. Only a part that was seen
at work is explained, so no caption describes one that the run never used.
"""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from ssd_jax.core.losses.multibox import mean_loss
from ssd_jax.core.structs import Objects, Outputs
from ssd_jax.models import Blueprint
from ssd_jax.training import Config
from ssd_jax.training.objective import image_sums


class Call(NamedTuple):
    """One call of a part."""

    function: Callable[..., Any]
    arrays: dict[str, np.ndarray]  # its arguments that have a row for each prior, by name
    settings: dict[str, Any]  # and those that are plain numbers
    result: Any

    def by_prior(self, **settings: Any) -> np.ndarray:
        """`[P]`: what a loss gives for each prior alone."""
        alone = functools.partial(self.function, **self.settings | settings)
        rows = {name: values[:, None] for name, values in self.arrays.items()}
        return np.asarray(jax.jit(jax.vmap(alone))(**rows))


class Watched(NamedTuple):
    """What the objective did with a picture."""

    loss: float
    sums: dict[str, Any]  # as `image_sums` gives them
    gradients: dict[str, np.ndarray]  # of the loss, by output
    calls: dict[str, Call]  # by role, of each part that was called just once, for all priors


def watch(
    config: Config, blueprint: Blueprint, outputs: Outputs, objects: Objects, image: np.ndarray
) -> Watched:
    """The loss of a batch of this one image."""
    calls: dict[str, list[Call]] = {"matcher": [], "box_loss": [], "class_loss": []}
    noting = functools.partial(_noting, priors=len(outputs["logits"]))
    class_loss = noting(config.class_loss.loss, calls["class_loss"])
    config = dataclasses.replace(
        config,
        matcher=noting(config.matcher, calls["matcher"]),
        box_loss=noting(config.box_loss, calls["box_loss"]),
        class_loss=config.class_loss._replace(loss=class_loss),
    )

    def loss(outputs: Outputs, objects: Objects, image: jax.Array) -> tuple[jax.Array, Any]:
        sums = image_sums(config, blueprint, outputs, objects, image)
        return mean_loss(sums, box_weight=config.box_weight), sums

    results = jax.jit(jax.value_and_grad(loss, has_aux=True))(outputs, objects, image)
    (total, sums), gradients = jax.device_get(results)
    jax.effects_barrier()
    once = {role: seen[0] for role, seen in calls.items() if len(seen) == 1 and seen[0].arrays}
    return Watched(float(total), sums, gradients, once)


def _noting(part: Callable[..., Any], calls: list[Call], priors: int) -> Callable[..., Any]:
    """The same part, with the same signature, which adds each of its calls to `calls`."""
    given = part if isinstance(part, functools.partial) else functools.partial(part)

    @functools.wraps(given.func)
    def noted(*arguments: Any, **keywords: Any) -> Any:
        result = given.func(*arguments, **keywords)
        bound = inspect.signature(given.func).bind(*arguments, **keywords)
        bound.apply_defaults()
        named = bound.arguments.items()
        arrays = {name: x for name, x in named if getattr(x, "shape", ())[:1] == (priors,)}
        settings = {name: x for name, x in named if isinstance(x, int | float)}

        def note(arrays: Any, result: Any) -> None:
            arrays, result = jax.tree.map(np.array, (arrays, result))
            calls.append(Call(given.func, arrays, settings, result))

        jax.debug.callback(note, arrays, result)  # which works within the objective's own jit too
        return result

    return functools.partial(noted, *given.args, **given.keywords)
