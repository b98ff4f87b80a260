"""The model as pure functions of a flat dictionary of weights."""

import contextlib
import dataclasses
import functools
from collections.abc import Collection, Mapping
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike

from ssd_jax.core.errors import UserError
from ssd_jax.core.structs import Outputs
from ssd_jax.models.blueprint import Blueprint
from ssd_jax.models.ssd import SSD, shapes_only

Weights = dict[str, Any]  # arrays by dotted path, such as "backbone.conv1.kernel"


class Network:
    """An `SSD` as pure functions of its weights, so that plain `jax.jit` and `jax.grad` apply.

    Args:
        blueprint: The description of the model to build.
        dtype: The type that the layers compute in.
        frozen_stages: How many of the backbone's `stages`, from the input on, do not learn.
        frozen_batch_norm: Whether the backbone's batch norm keeps its weights and statistics.

    Attributes:
        shapes: The shape of each weight.
        trainable: The names of the weights that learn by gradient.
        uses_batch_statistics: Whether an image's outputs in training depend on its batch.
    """

    def __init__(
        self,
        blueprint: Blueprint,
        dtype: DTypeLike = jnp.float32,
        *,
        frozen_stages: int = 0,
        frozen_batch_norm: bool = False,
    ) -> None:
        self.blueprint, self.dtype = blueprint, jnp.dtype(dtype)
        try:
            model = nnx.eval_shape(lambda: self._build(shapes_only()))
        except (TypeError, ValueError) as error:
            raise UserError(f"The model cannot be built: {error}") from error
        self.backbone = model.backbone
        model.eval()
        self._graph, state = nnx.split(model)
        self._random_state, self._state = nnx.split_state(state, nnx.RngState, ...)[:2]
        self.shapes = {name: value.shape for name, value in _flatten(self._state).items()}

        model.train()
        frozen = _stage_paths(model.backbone, frozen_stages)
        self.uses_batch_statistics = False
        for path, module in nnx.iter_modules(model):
            if isinstance(module, nnx.BatchNorm):
                if frozen_batch_norm and path[0] == "backbone":
                    frozen.append(_dotted(path))
                module.use_running_average = _under(_dotted(path), frozen)
                self.uses_batch_statistics |= not module.use_running_average
        self._training_graph = nnx.graphdef(model)
        parameters = _flatten(nnx.state(model, nnx.Param))
        self.trainable = tuple(name for name in parameters if not _under(name, frozen))

    def init(self, key: jax.Array, given: Mapping[str, Any] | None = None) -> Weights:
        """Returns all the weights: those that are `given`, and initial values for the rest."""
        given = dict(given or {})

        def fresh(key: jax.Array) -> Weights:
            weights = _flatten(nnx.state(self._build(nnx.Rngs(key)), nnx.Not(nnx.RngState)))
            return {name: value for name, value in weights.items() if name not in given}

        # This program runs only once, and compiling it with optimisation takes ten times as long.
        unoptimized: dict[str, Any] = {"xla_backend_optimization_level": 0}
        weights = jax.jit(fresh).lower(key).compile(unoptimized)(key) | given
        self.check(weights)
        return weights

    def apply(self, weights: Weights, images: jax.Array) -> Outputs:
        """Returns the outputs by name, each `[B, P, ...]`, in inference mode.

        `images` are `[B, height, width, 3]` RGB from 0 to 255.
        """
        with self._precision():
            return self._merge(self._graph, weights, jax.random.key(0)).outputs(images)

    def apply_training(
        self, weights: Weights, images: jax.Array, key: jax.Array
    ) -> tuple[Outputs, Weights]:
        """Returns the outputs in training mode, and the updated statistics of batch norm."""
        model = self.training_model(weights, key)
        with self._precision():
            return model.outputs(images), _flatten(nnx.state(model, nnx.BatchStat))

    def training_model(self, weights: Weights, key: jax.Array) -> SSD:
        """Returns the NNX model with these weights in training mode, to call its parts singly."""
        return self._merge(self._training_graph, weights, key)

    def check(self, weights: Weights) -> None:
        """Raises `UserError` unless the weights have exactly this network's names and shapes."""
        found = {name: tuple(value.shape) for name, value in weights.items()}
        for name in sorted(self.shapes.keys() | found.keys()):
            if found.get(name) != self.shapes.get(name):
                raise UserError(
                    f"The weights do not fit the model: {name} is {found.get(name, 'missing')},"
                    f" and should be {self.shapes.get(name, 'absent')}."
                )

    @functools.cached_property
    def class_weights(self) -> list[str]:
        """Returns the names of the weights whose shape depends on the number of classes.

        Their last axis runs over a cell's priors and, within each prior, over the classes.
        """
        more = dataclasses.replace(self.blueprint, classes=(*self.blueprint.classes, ""))
        return [name for name, shape in Network(more).shapes.items() if shape != self.shapes[name]]

    def _precision(self) -> contextlib.AbstractContextManager[None]:
        """Returns a context in which float32 layers compute in full float32.

        By default, accelerators round the inputs of a float32 convolution to fewer bits.
        """
        return jax.default_matmul_precision(None if self.dtype == "bfloat16" else "float32")

    def _build(self, rngs: nnx.Rngs) -> SSD:
        blueprint, roles = self.blueprint, ("backbone", "neck", "head", "outputs", "normalization")
        parts = {role: getattr(blueprint, role) for role in roles}
        return SSD(len(blueprint.classes), blueprint.priors, **parts, rngs=rngs, dtype=self.dtype)

    def _merge(self, graph: nnx.GraphDef[SSD], weights: Weights, key: jax.Array) -> SSD:
        """Returns the NNX model that has this graph and these weights."""
        state = nnx.map_state(lambda path, old: old.replace(weights[_dotted(path)]), self._state)
        # Layers such as dropout draw from the step's key, so a checkpoint needs no random state.
        keys = iter(jax.random.split(key, len(jax.tree.leaves(self._random_state))))

        def reseed(_: Any, old: nnx.Variable) -> nnx.Variable:
            return old.replace(next(keys) if isinstance(old, nnx.RngKey) else jnp.uint32(0))

        return nnx.merge(graph, nnx.map_state(reseed, self._random_state), state)


def _dotted(path: tuple[Any, ...]) -> str:
    return ".".join(map(str, path))


def _flatten(state: nnx.State) -> Weights:
    return {_dotted(path): variable.get_value() for path, variable in nnx.to_flat_state(state)}


def _under(name: str, paths: Collection[str]) -> bool:
    """Returns whether a dotted name is one of the paths, or lies inside one."""
    return any(f"{name}.".startswith(f"{path}.") for path in paths)


def _stage_paths(backbone: nnx.Module, count: int) -> list[str]:
    """Returns the dotted paths of the layers in the backbone's first `count` stages."""
    stages = getattr(backbone, "stages", ())
    if count > len(stages):
        raise UserError(
            f"frozen_stages is {count}, but {type(backbone).__name__} lists {len(stages)} `stages`."
        )
    return [f"backbone.{path}" for stage in stages[:count] for path in stage]
