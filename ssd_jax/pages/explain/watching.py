"""Runs training's own objective on one image, and records its parts' arguments and results.

An objective may call the config's matcher and losses, or have its own. Only a part that it did
call is explained, so that no caption describes a part that the run never used.
"""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import get_opaque_trace_state

from ssd_jax.core.losses.multibox import mean_loss
from ssd_jax.core.structs import Objects, Outputs
from ssd_jax.models import Blueprint
from ssd_jax.training import Config
from ssd_jax.training.step import image_sums


class Call(NamedTuple):
    """One call that the objective made of the matcher or of a loss."""

    function: Callable[..., Any]
    arrays: dict[str, np.ndarray]  # its arguments that have a row for each prior, by name
    settings: dict[str, Any]  # its arguments that are plain numbers, by name
    result: Any

    def by_prior(self, **settings: Any) -> np.ndarray:
        """Returns `[P]` losses, by calling this loss on each prior alone. `settings` override."""
        alone = functools.partial(self.function, **self.settings | settings)
        rows = {name: values[:, None] for name, values in self.arrays.items()}
        return np.asarray(jax.jit(jax.vmap(alone))(**rows))


class Watched(NamedTuple):
    """The objective's results for one image, and the calls that it made."""

    loss: float
    sums: dict[str, Any]  # as `image_sums` gives them
    gradients: dict[str, np.ndarray]  # of the loss, by output
    calls: dict[str, Call]  # by role, of each part that was called just once, for all priors


def watch(
    config: Config, blueprint: Blueprint, outputs: Outputs, objects: Objects, image: np.ndarray
) -> Watched:
    """Returns the loss of a batch of this one image, and what the objective's parts did.

    The parts' arrays leave the compiled function as its results. A host callback could hang: on
    one core, it waits for arrays while the main thread waits for it.
    """
    once: dict[str, Call] = {}

    def loss(outputs: Outputs, objects: Objects, image: jax.Array) -> tuple[jax.Array, Any]:
        sums, calls = _traced_calls(config, blueprint, outputs, objects, image)
        if any(call is None for seen in calls.values() for call in seen):
            # This inlines a `jit` of the objective's own. It unrolls scans too, which can be slow.
            with jax.disable_jit():
                sums, calls = _traced_calls(config, blueprint, outputs, objects, image)
        for role, seen in calls.items():
            if len(seen) == 1 and seen[0] and seen[0].arrays:
                once[role] = seen[0]
        values = {role: (call.arrays, call.result) for role, call in once.items()}
        return mean_loss(sums, box_weight=config.box_weight), (sums, values)

    results = jax.jit(jax.value_and_grad(loss, has_aux=True))(outputs, objects, image)
    (total, (sums, values)), gradients = jax.device_get(results)
    for role, (arrays, result) in values.items():
        once[role] = once[role]._replace(arrays=arrays, result=result)
    return Watched(float(total), sums, gradients, once)


def _traced_calls(
    config: Config, blueprint: Blueprint, outputs: Outputs, objects: Objects, image: jax.Array
) -> tuple[dict[str, Any], dict[str, list[Call | None]]]:
    """Returns the objective's sums, and the calls that it made of each part, by role."""
    calls: dict[str, list[Call | None]] = {"matcher": [], "box_loss": [], "class_loss": []}
    recording = functools.partial(_recording, priors=len(outputs["logits"]))
    class_loss = recording(config.class_loss.loss, calls["class_loss"])
    config = dataclasses.replace(
        config,
        matcher=recording(config.matcher, calls["matcher"]),
        box_loss=recording(config.box_loss, calls["box_loss"]),
        class_loss=config.class_loss._replace(loss=class_loss),
    )
    return image_sums(config, blueprint, outputs, objects, image), calls


def _recording(
    part: Callable[..., Any], calls: list[Call | None], priors: int
) -> Callable[..., Any]:
    """Returns the same part, with the same signature, which adds each of its calls to `calls`.

    A call from within a further transformation, such as `jit` or `vmap`, is added as `None`,
    because its arrays cannot leave that transformation.
    """
    given = part if isinstance(part, functools.partial) else functools.partial(part)
    outer_trace = get_opaque_trace_state()

    @functools.wraps(given.func)
    def recorded(*arguments: Any, **keywords: Any) -> Any:
        with jax.disable_jit(False):  # a part's own loops stay loops
            result = given.func(*arguments, **keywords)
        bound = inspect.signature(given.func).bind(*arguments, **keywords)
        bound.apply_defaults()
        named = bound.arguments.items()
        arrays = {name: x for name, x in named if getattr(x, "shape", ())[:1] == (priors,)}
        settings = {name: x for name, x in named if isinstance(x, int | float)}
        reachable = get_opaque_trace_state() == outer_trace
        calls.append(Call(given.func, arrays, settings, result) if reachable else None)
        return result

    return functools.partial(recorded, *given.args, **given.keywords)
