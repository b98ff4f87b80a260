"""The state of training, and its stored form."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
import optax

from ssd_jax.models.network import Weights
from ssd_jax.runs.checkpoints import Checkpoint


class State(NamedTuple):
    """All that changes in training."""

    step: jax.Array
    weights: Weights
    optimizer: optax.OptState


def to_state(checkpoint: Checkpoint, init: Callable[[Weights], State]) -> State:
    """The state that a checkpoint holds. `init` gives the state before the first step."""
    if checkpoint.step == 0:
        return jax.device_get(jax.jit(init)(checkpoint.weights))
    template = jax.eval_shape(init, checkpoint.weights).optimizer
    optimizer = jax.tree.map_with_path(lambda path, _: checkpoint.optimizer[_name(path)], template)
    return State(np.asarray(checkpoint.step, np.int32), checkpoint.weights, optimizer)  # type: ignore[arg-type]


def to_checkpoint(state: State) -> Checkpoint:
    """A copy of the state on the host, which the next step's donation cannot touch."""
    step, weights, optimizer = jax.tree.map(np.array, jax.device_get(state))
    leaves = jax.tree.leaves_with_path(optimizer)
    return Checkpoint(int(step), weights, {_name(path): leaf for path, leaf in leaves})


def _name(path: jax.tree_util.KeyPath) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".")
