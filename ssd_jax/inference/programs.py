"""Caches a detector's traced program on disk, beside JAX's compiled programs.

JAX's own cache saves the compilation, but only after the model has been built and traced, which
takes longer than all the rest of a prediction.
"""

import contextlib
import hashlib
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import flax
import jax
from etils import epath

import ssd_jax.core
from ssd_jax.core.structs import Detections
from ssd_jax.devices import compiler_options
from ssd_jax.models import Blueprint
from ssd_jax.models.network import Weights
from ssd_jax.runs.parts import describe
from ssd_jax.runs.record import write_whole

Program = Callable[[Weights, Any], Detections]

_PACKAGE = Path(ssd_jax.core.__file__).parents[1]
# In a checkout, the code can change while its version does not, and even while this process runs.
_SOURCES = (
    path for part in ("core", "models", "inference") for path in (_PACKAGE / part).rglob("*.py")
)
_SOURCE_DIGEST = hashlib.sha256(b"".join(map(Path.read_bytes, sorted(_SOURCES)))).hexdigest()


def program_file(blueprint: Blueprint, weights: Weights, dtype: str) -> Path | None:
    """Returns the cache file for a detector's program, or None if it cannot be cached.

    Caching needs JAX's compilation cache on a local disk, a single CPU device, and a model without
    parts of the user's own.
    """
    folder = jax.config.values["jax_compilation_cache_dir"]
    is_on = folder and "://" not in folder and jax.config.values["jax_enable_compilation_cache"]
    model = describe(blueprint) | {"threshold": None, "preprocess": None}  # outside the program
    calls = [part["call"] for part in model.values() if isinstance(part, dict) and "call" in part]
    ours = all(call.startswith("ssd_jax.") for call in calls)
    ours &= '"source"' not in json.dumps(model)  # which only a user's part has
    if not (is_on and ours and jax.default_backend() == "cpu" and jax.device_count() == 1):
        return None
    shapes = {name: [*value.shape, str(value.dtype)] for name, value in sorted(weights.items())}
    libraries = jax.__version__, flax.__version__, jax.config.values["jax_enable_x64"]
    takes_bytes = blueprint.preprocess.antialias  # and otherwise floats
    key = json.dumps([model, shapes, dtype, takes_bytes, libraries, _SOURCE_DIGEST])
    digest = hashlib.sha256(key.encode()).hexdigest()
    return Path(folder).expanduser() / f"detect-{digest}.stablehlo"


def cached_in(file: Path, program: Program) -> Program:
    """Returns `program` for inputs of one shape, loaded from `file` or traced and saved there."""

    def call(weights: Weights, images: Any) -> Detections:
        exported = _read(file) or _write(file, program, weights, images)  # once, as `jit` traces
        return Detections(*exported.call(weights, images))

    return jax.jit(call, compiler_options=compiler_options())


def _read(file: Path) -> jax.export.Exported | None:
    """Returns the program in a cache file, or None if the file is missing or damaged."""
    with contextlib.suppress(OSError):
        content = file.read_bytes()
        if hashlib.sha256(content[32:]).digest() == content[:32]:
            return jax.export.deserialize(bytearray(content[32:]))
    return None


def _write(file: Path, program: Program, *inputs: Any) -> jax.export.Exported:
    """Traces and returns a program, and saves it after a SHA-256 checksum of its bytes."""
    shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), inputs)
    exported = jax.export.export(jax.jit(lambda *inputs: tuple(program(*inputs))))(*shapes)
    content = bytes(exported.serialize())
    with contextlib.suppress(OSError):  # a cache that cannot be written costs only time
        file.parent.mkdir(parents=True, exist_ok=True)
        write_whole(epath.Path(file), hashlib.sha256(content).digest() + content)
    return exported
