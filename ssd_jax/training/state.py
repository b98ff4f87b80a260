"""The state of training, and its stored form."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
import optax

from ssd_jax.core.errors import UserError
from ssd_jax.models.network import Weights
from ssd_jax.runs.checkpoints import Checkpoint

_TRAINED = "trained/"


class State(NamedTuple):
    """All that changes in training."""

    step: jax.Array
    weights: Weights
    optimizer: optax.OptState


def to_state(checkpoint: Checkpoint, init: Callable[[Weights], State]) -> State:
    """Returns the state that a checkpoint holds. `init` gives the state before the first step."""
    if checkpoint.step == 0:
        return jax.device_get(jax.jit(init)(checkpoint.weights))
    stored = checkpoint.optimizer
    weights = {name: stored.get(_TRAINED + name, w) for name, w in checkpoint.weights.items()}

    def leaf(path: jax.tree_util.KeyPath, wanted: jax.ShapeDtypeStruct) -> np.ndarray:
        if _name(path) not in stored or stored[_name(path)].shape != wanted.shape:
            raise UserError(
                f"The checkpoint has no optimizer state for {_name(path)}. With another optimizer"
                " or other frozen stages, start from its weights with --init."
            )
        return stored[_name(path)]

    optimizer = jax.tree.map_with_path(leaf, jax.eval_shape(init, weights).optimizer)
    return State(np.asarray(checkpoint.step, np.int32), weights, optimizer)  # type: ignore[arg-type]


def to_checkpoint(state: State, scored: Weights) -> Checkpoint:
    """Returns a copy of the state on the host, which the next step's donation cannot touch.

    Its weights are those to use: `scored`, where that has others than training goes on from.
    """
    (step, weights, optimizer), scored = jax.tree.map(np.array, jax.device_get((state, scored)))
    rest = {_name(path): leaf for path, leaf in jax.tree.leaves_with_path(optimizer)}
    rest |= {_TRAINED + name: weights[name] for name in scored}
    return Checkpoint(int(step), weights | scored, rest)


def _name(path: jax.tree_util.KeyPath) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".")
