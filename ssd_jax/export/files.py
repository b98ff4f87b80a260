"""Choosing the format, and writing only what has passed the check."""

import dataclasses
import importlib
import json
import logging
import os
from pathlib import Path
from types import ModuleType

import jax

from ssd_jax.core.errors import UserError
from ssd_jax.core.priors import make_priors
from ssd_jax.drafts import draft_for
from ssd_jax.export import check, safetensors
from ssd_jax.export.replacing import require_free, stamp_of
from ssd_jax.inference.detector import Detector
from ssd_jax.models import Blueprint
from ssd_jax.runs.model_files import Run
from ssd_jax.runs.parts import describe

log = logging.getLogger(__name__)


def export(
    detector: Detector,
    out: str | os.PathLike[str],
    *,
    raw: bool = False,
    run: Run | None = None,
    overwrite: bool = False,
) -> list[Path]:
    """Writes a detector as a model file, or as ONNX or StableHLO once that agrees with JAX.

    Args:
        detector: From `ssd_jax.load`.
        out: A file whose name ends in `.safetensors`, `.onnx` or `.stablehlo`.
        raw: Write the fixed-size float network alone, and `NAME.priors.json` beside it.
        run: Where the detector came from. A model file then keeps how it was trained.
        overwrite: Replace a file that is no earlier export of `run`.

    Returns:
        The files written.
    """
    out, stamp = Path(out).expanduser(), stamp_of(run)
    form, side = format_of(out), out.with_suffix(".priors.json")
    for path in [out, side] if raw else [out]:
        require_free(path, stamp, overwrite)
    if form is safetensors:
        if raw:
            raise UserError("--raw is for .onnx and .stablehlo.")
        contents = {out: safetensors.content(detector, run, stamp, half=False)}
    elif not isinstance(detector.blueprint.preprocess.scale, str):
        raise UserError(f"{out} cannot hold tiles. Pass --scale=whole, or export to .safetensors.")
    else:
        # An accelerator's convolutions round too coarsely to judge an export by.
        with jax.default_device(jax.devices("cpu")[0]):
            detector = Detector(detector.blueprint, jax.device_get(detector.weights))
            log.info("Converting the model, and checking it against JAX")
            contents = {out: _checked_model(form, detector, raw, stamp)}
        contents |= {side: _decoding(detector.blueprint, stamp)} if raw else {}
    with draft_for(out.parent) as draft:
        for path, content in contents.items():
            (draft / path.name).write_bytes(content)
    return list(contents)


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


def _checked_model(form: ModuleType, detector: Detector, raw: bool, stamp: str) -> bytes:
    blueprint = detector.blueprint
    network = form.network(detector)
    network_bytes = form.serialize(network, blueprint, stamp)
    check.network(form.load(network_bytes), detector)
    if raw:
        return network_bytes
    resize, detection = form.resize(blueprint), form.detection(blueprint)
    run_resize = form.load(form.serialize(resize, blueprint))
    check.resize(run_resize, detector)
    check.detection(form.load(form.serialize(detection, blueprint)), blueprint)
    model = form.serialize(form.join(resize, network, detection, blueprint), blueprint, stamp)
    check.whole(form.load(model), run_resize, detector)
    return model


def _decoding(blueprint: Blueprint, stamp: str) -> bytes:
    """All that a program needs around the raw network."""
    settings = dataclasses.asdict(blueprint.detection)
    del settings["fixed_caps"], settings["one_class_each"]
    facts = {
        "stamp": stamp,
        "classes": blueprint.classes,
        "image_size": blueprint.preprocess.size,
        "antialias": blueprint.preprocess.antialias,
        "tones": blueprint.preprocess.tones,
        "threshold": blueprint.threshold,
        "scores": describe(blueprint.decoder or blueprint.scores)["call"],
        "variances": blueprint.variances,
        **settings,
        "priors": make_priors(blueprint.priors).tolist(),
    }
    return json.dumps(facts).encode()
