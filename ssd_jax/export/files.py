"""Choosing the format, and writing only what has passed the check."""

import dataclasses
import importlib
import json
import logging
import os
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import jax

from ssd_jax.core.errors import UserError
from ssd_jax.core.priors import make_priors
from ssd_jax.drafts import draft_for
from ssd_jax.export import safetensors
from ssd_jax.export.assembly import checked_model
from ssd_jax.export.form import Form
from ssd_jax.export.replacing import require_free, stamp_in, stamp_of
from ssd_jax.inference.detector import AnyImage, Detector
from ssd_jax.inference.overlaps import same_object
from ssd_jax.models import Blueprint
from ssd_jax.runs.model_files import Run
from ssd_jax.runs.parts import describe

log = logging.getLogger(__name__)

_BESIDE_RAW, _BESIDE_FIXED = ".priors.json", ".settings.json"


def export(
    detector: Detector,
    out: str | os.PathLike[str],
    *,
    run: Run | None = None,
    calibration: Sequence[AnyImage] = (),
    overwrite: bool = False,
    **form: Any,
) -> list[Path]:
    """Writes a detector as a model file, or as ONNX or StableHLO once that agrees with JAX.

    Args:
        detector: From `ssd_jax.load`.
        out: A file whose name ends in `.safetensors`, `.onnx` or `.stablehlo`.
        run: Where the detector came from. A model file then keeps how it was trained.
        calibration: For int8, pictures like those that the model will see.
        overwrite: Replace a file that is no earlier export of these weights and this `run`.
        **form: `fixed`, `raw`, `batch`, `picture` and `precision`, as in `Form`.

    Returns:
        The files written, the model first.
    """
    out, chosen = Path(out).expanduser(), Form(**form)
    stamp = stamp_of(detector.weights, run)
    paths = paths_for(out, chosen, stamp, overwrite)
    if chosen.precision == "int8" and not len(calibration):
        raise UserError("int8 needs pictures to calibrate on: give calibration=[...].")
    if (writer := format_of(out)) is safetensors:
        contents = [safetensors.content(detector, run, stamp, half=chosen.precision == "float16")]
    elif not isinstance(detector.blueprint.preprocess.scale, str):
        raise UserError(f"{out} cannot hold tiles. Pass --scale=whole, or export to .safetensors.")
    else:
        # An accelerator's convolutions round too coarsely to judge an export by.
        with jax.default_device(jax.devices("cpu")[0]):
            detector = Detector(chosen.shaped(detector.blueprint), jax.device_get(detector.weights))
            log.info("Converting the model, and checking it against JAX")
            log.info(
                "  It takes a picture as one scene, stretched to %d×%d, and never in tiles",
                *detector.blueprint.preprocess.size[::-1],
            )
            model = checked_model(writer, detector, chosen, calibration)
            contents = [writer.serialize(model, detector.blueprint, stamp)]
            contents += [_facts(detector.blueprint, chosen, stamp)] if paths[1:] else []
    with draft_for(out.parent, _stale(out, paths)) as draft:
        for path, content in zip(paths, contents, strict=True):
            (draft / path.name).write_bytes(content)
    return paths


def paths_for(out: Path, form: Form, stamp: str, overwrite: bool) -> list[Path]:
    """The files that an export would write. It refuses what it can before any work is done."""
    format_of(out)
    form.require_fits(out.suffix.lower())
    paths = [out]
    if form.raw or form.fixed:
        paths.append(out.with_suffix(_BESIDE_RAW if form.raw else _BESIDE_FIXED))
    for path in paths:
        require_free(path, stamp, overwrite)
    return paths


def format_of(out: Path) -> ModuleType:
    """The module that converts to a file's format, and runs the result."""
    suffix = out.suffix.lower()
    if suffix not in (".safetensors", ".onnx", ".stablehlo"):
        raise UserError(f"The name of {out} must end in .onnx or .stablehlo, or in .safetensors.")
    try:
        return importlib.import_module(f"ssd_jax.export{suffix}")
    except ModuleNotFoundError as error:
        raise UserError(
            f"Export needs {error.name}. Install ssd-jax with its export extra:"
            ' pip install ".[export]" in its checkout.'
        ) from error


def _stale(out: Path, written: Sequence[Path]) -> list[Path]:
    """What stood beside the file that `out` replaces, unless another format's export reads it."""
    if out.suffix.lower() != ".onnx" or out.with_suffix(".stablehlo").exists():
        return []
    beside, stamp = map(out.with_suffix, (_BESIDE_RAW, _BESIDE_FIXED)), stamp_in(out)
    return [path for path in beside if path not in written and stamp and stamp_in(path) == stamp]


def _facts(blueprint: Blueprint, form: Form, stamp: str) -> bytes:
    """All that a program needs around a model that does not resize or suppress."""
    settings = dataclasses.asdict(blueprint.detection)
    del settings["fixed_caps"], settings["one_class_each"]
    facts = {
        "stamp": stamp,
        "classes": blueprint.classes,
        "image_size": blueprint.preprocess.size,
        "antialias": blueprint.preprocess.antialias,
        "tones": blueprint.preprocess.tones,
        "threshold": blueprint.threshold,
        "same_object": same_object(blueprint.detection),
        **settings,
    }
    if form.raw:
        facts["scores"] = describe(blueprint.decoder or blueprint.scores)["call"]
        facts |= {
            "variances": blueprint.variances,
            "priors": make_priors(blueprint.priors).tolist(),
        }
    return json.dumps(facts).encode()
