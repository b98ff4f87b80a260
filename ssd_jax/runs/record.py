"""`run.json`: what a run's detector is, and how it came to be."""

import importlib.metadata
import json
import logging
import os
import platform
from collections.abc import Callable, Mapping
from typing import Any

from etils import epath

from ssd_jax.core.errors import UserError
from ssd_jax.core.priors import Level, PriorSpec
from ssd_jax.models import Blueprint, DetectionSettings, Normalization
from ssd_jax.runs.migrations import from_format_1
from ssd_jax.runs.parts import describe, differences, resolve, tuples

FORMAT = 2
RECORD = "run.json"
TRAINED_ON = "trained_on.txt"
MODEL_PARTS = ("backbone", "neck", "head", "scores")
_LIBRARIES = {"ssd-jax", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy", "pillow"}

log = logging.getLogger(__name__)

Record = dict[str, Any]


def make_record(blueprint: Blueprint, **history: Any) -> Record:
    """The record of a new run. `history` holds what loading does not need, such as settings."""
    installed = {
        found.name: found.version
        for name in sorted(_LIBRARIES)
        for found in importlib.metadata.distributions(name=name)
    }
    versions = {"python": platform.python_version(), **installed}
    return {
        "format": FORMAT,
        "model": describe(blueprint),
        **describe(history),
        "versions": versions,
    }


def write_whole(path: epath.Path, text: str) -> None:
    """Writes the whole file or none of it."""
    partial = path.with_name(f".{path.name}.partial")
    partial.write_text(text)
    partial.replace(path)


def write_json(path: epath.Path, value: Any) -> None:
    """`write_whole`, as JSON."""
    write_whole(path, json.dumps(value, indent=1))


def read_record(run: str | os.PathLike[str]) -> Record:
    """A run's record, in the current format."""
    path = epath.Path(run) / RECORD
    if not path.exists():
        raise UserError(f"{run} is not a run: it has no {RECORD}.")
    try:
        record = json.loads(path.read_bytes())
        newer = record["format"] > FORMAT
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"{path} is damaged: {error}") from None
    if newer:
        raise UserError(
            f"{run} has format {record['format']}, from a newer ssd-jax. Upgrade to open it."
        )
    return from_format_1(record) if record["format"] == 1 else record


def read_blueprint(
    run: str | os.PathLike[str], own_parts: Mapping[str, Callable[..., Any]] | None = None
) -> Blueprint:
    """A run's blueprint. `own_parts` supplies those of `MODEL_PARTS` that are not the package's."""
    try:
        model = tuples(read_record(run)["model"])
        priors = model["priors"]
        return Blueprint(
            classes=model["classes"],
            priors=PriorSpec(
                priors["image_size"],
                tuple(Level(**level) for level in priors["levels"]),
                priors["clip"],
            ),
            variances=model["variances"],
            normalization=Normalization(**model["normalization"]),
            antialias=model["antialias"],
            detection=DetectionSettings(**model["detection"]),
            **{role: _part(run, role, model[role], own_parts) for role in MODEL_PARTS},
        )
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"{epath.Path(run) / RECORD} is damaged: {error!r}") from None


def _part(
    run: str | os.PathLike[str],
    role: str,
    stored: Mapping[str, Any],
    own_parts: Mapping[str, Callable[..., Any]] | None,
) -> Any:
    if part := resolve(stored):
        return part
    if own_parts is None:
        raise UserError(
            f"{run} has {stored['call']} as its {role}, and a run never brings code of its own."
            " Give the config that defines it: --config=FILE, or load(run, config=...)."
        )
    for difference in differences(stored, tuples(describe(own_parts[role])), role):
        log.warning(
            "The config differs from the one that %s was trained with: %s.", run, difference
        )
    return own_parts[role]


def read_trained_on(run: str | os.PathLike[str]) -> set[str]:
    """The digests of the pictures that a run, or one that it started from, was trained on."""
    path = epath.Path(run) / TRAINED_ON
    return set(path.read_text().split()) if path.exists() else set()
