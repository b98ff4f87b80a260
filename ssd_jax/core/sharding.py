"""Makes the functions of one image work on a batch that is sharded over several devices.

A mesh has three types of axis:

- On explicit axes, JAX must derive the sharding of every operation as it traces, and it cannot for
  many gathers and loops. A function with any of those is wrapped in `on_auto_axes`. One that
  only combines arrays, or that calls the user's parts, needs no more than `with_mesh`.
- On automatic axes, the compiler splits the batch. It can do so without communication only if no
  loop depends on the data, so the CPU's own forms are not used where `is_split` is true.
- On manual axes, inside `shard_map` and `pmap`, each device runs alone. A loop's state must then
  have the type of a value that differs between devices from the start, which `varying_like` gives.
"""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import jax
from jax.sharding import AbstractMesh, PartitionSpec, get_abstract_mesh

Arguments = ParamSpec("Arguments")
T = TypeVar("T")


def with_mesh(function: Callable[Arguments, T]) -> Callable[Arguments, T]:
    """Wraps a function so that the explicit mesh of its arrays is current while it runs.

    Without `jax.set_mesh`, the arrays that a function creates would otherwise have no mesh, and
    JAX fails when it batches their gradients.
    """

    @functools.wraps(function)
    def wrapped(*args: Arguments.args, **kwargs: Arguments.kwargs) -> T:
        mesh = _mesh_of((args, kwargs))
        if not mesh.explicit_axes or mesh == get_abstract_mesh():
            return function(*args, **kwargs)

        def in_mesh(*args: Any, **kwargs: Any) -> T:
            with jax.sharding.use_abstract_mesh(mesh):
                return function(*args, **kwargs)

        # An abstract mesh has no devices, so it can be current only while JAX traces.
        return _call_through(jax.jit, in_mesh, args, kwargs)

    return wrapped


def on_auto_axes(function: Callable[Arguments, T]) -> Callable[Arguments, T]:
    """Wraps a function of one image like `with_mesh`, and makes explicit axes automatic inside it.

    Its results are sharded only along the batch of an enclosing `vmap`.
    """

    @with_mesh
    @functools.wraps(function)
    def wrapped(*args: Arguments.args, **kwargs: Arguments.kwargs) -> T:
        axes = get_abstract_mesh().explicit_axes
        if not axes:
            return function(*args, **kwargs)
        automatic = jax.sharding.auto_axes(axes=axes, out_sharding=PartitionSpec())
        explicit = jax.sharding.explicit_axes(axes=axes, in_sharding=PartitionSpec())
        # A function that the caller passes may close over arrays on the explicit axes.
        arguments = jax.tree.map(lambda x: explicit(x) if callable(x) else x, (args, kwargs))
        return _call_through(automatic, function, *arguments)

    return wrapped


def is_split(arrays: Any) -> bool:
    """Returns whether the compiler may divide the work on these arrays among several devices."""
    mesh = _mesh_of(arrays)
    return any(size > 1 for name, size in mesh.shape.items() if name not in mesh.manual_axes)


def varying_like(values: T, *inputs: Any) -> T:
    """Returns the values, typed as varying along each manual axis along which an input varies."""

    def axes_of(array: Any) -> frozenset[str]:
        return jax.typeof(array).manual_axis_type.varying

    axes = frozenset().union(*map(axes_of, jax.tree.leaves(inputs)))
    return jax.tree.map(lambda x: jax.lax.pcast(x, tuple(axes - axes_of(x)), to="varying"), values)


def _call_through(transform: Any, function: Callable[..., T], args: Any, kwargs: Any) -> T:
    """Calls a function under a transformation that sees only the JAX arrays in its arguments."""
    leaves, structure = jax.tree.flatten((args, kwargs))

    def call(arrays: dict[int, jax.Array]) -> T:
        merged = [arrays.get(i, leaf) for i, leaf in enumerate(leaves)]
        args, kwargs = jax.tree.unflatten(structure, merged)
        return function(*args, **kwargs)

    return transform(call)({i: x for i, x in enumerate(leaves) if isinstance(x, jax.Array)})


def _mesh_of(tree: Any) -> AbstractMesh:
    """Returns the current mesh, or else the one that an array in the pytree is on, if any."""
    arrays = (leaf for leaf in jax.tree.leaves(tree) if isinstance(leaf, jax.Array))
    meshes = [get_abstract_mesh(), *(jax.typeof(x).sharding.mesh for x in arrays)]
    return next((mesh for mesh in meshes if not mesh.empty), meshes[0])
