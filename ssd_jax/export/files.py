"""`export`: converts a detector stage by stage, checks each stage, and writes the files."""

import dataclasses
import hashlib
import importlib
import logging
import os
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import Any, Literal, TypeVar, get_args

import jax

from ssd_jax.core.errors import UserError, how_to_install
from ssd_jax.drafts import draft_for, find_signature, require_replaceable
from ssd_jax.export import check, safetensors
from ssd_jax.export.facts import settings_file
from ssd_jax.inference.detector import AnyImage, Detector, weights_digest
from ssd_jax.inference.inputs import full_batches, pixels_of
from ssd_jax.inference.tiles import resized
from ssd_jax.models import Blueprint
from ssd_jax.models.network import Weights
from ssd_jax.runs.folders import run_folder
from ssd_jax.runs.model_files import Run, is_model_name

log = logging.getLogger(__name__)

Precision = Literal["float32", "float16", "int8"]
MAX_BATCH, MAX_ASPECT = 256, 32


_BESIDE_RAW, _BESIDE_FIXED = ".priors.json", ".settings.json"

Item = TypeVar("Item")

CALIBRATION_IMAGES = 64
_REFUSAL = (
    "is no export of this run with these weights. Choose another name, or replace it with"
    " --overwrite."
)
_STAMP_PREFIX = "ssd-jax export "
ANY_STAMP = _STAMP_PREFIX + "[0-9a-f]{16}"  # a regular expression


@dataclasses.dataclass(frozen=True)
class ExportOptions:
    """The inputs, outputs and precision of an exported model."""

    fixed: bool = False
    """Write ONNX without resizing and suppression, for OpenCV and compilers of fixed sizes."""
    raw: bool = False
    """Write the network alone, without decoding, and its priors in a JSON file."""
    batch: int | None = None
    """Write ONNX that takes this many images at once."""
    picture: tuple[int, int] | None = None
    """The width and height of the images that the model will get, if not the usual shape."""
    precision: Precision = "float32"
    """float16 halves the file. int8 is for ONNX, and is calibrated on training images."""

    @property
    def is_partial(self) -> bool:
        """Returns whether the file leaves resizing and suppression to the program that runs it."""
        return self.fixed or self.raw

    def shaped(self, blueprint: Blueprint) -> Blueprint:
        """Returns the blueprint with the one input size that the exported model has."""
        if not self.picture:
            return blueprint
        return resized(blueprint, blueprint.preprocess.input_for(self.picture[::-1]))

    def require_fits(self, suffix: str) -> None:
        """Refuses options that are invalid, or that a file with this suffix does not support."""
        if self.precision not in get_args(Precision):
            raise UserError(f"precision is float32, float16 or int8, not {self.precision!r}.")
        if self.batch is not None and not 1 <= self.batch <= MAX_BATCH:
            raise UserError(f"--batch is from 1 to {MAX_BATCH}, not {self.batch}.")
        if self.picture and not 0 < max(self.picture) <= MAX_ASPECT * min(self.picture):
            raise UserError(
                f"--picture is a width and a height, at most {MAX_ASPECT} times each other."
            )
        if self.fixed and self.raw:
            raise UserError("Give either --fixed, which decodes the boxes, or --raw.")
        formats = {
            "--fixed": (self.fixed, [".onnx"]),
            "--raw": (self.raw, [".onnx", ".stablehlo"]),
            "--picture": (self.picture, [".onnx", ".stablehlo"]),
            "--batch": (self.batch, [".onnx"]),
            "--precision=float16": (self.precision == "float16", [".onnx", ".safetensors"]),
            "--precision=int8": (self.precision == "int8", [".onnx"]),
        }
        for flag, (given, suffixes) in formats.items():
            if given and suffix not in suffixes:
                raise UserError(f"{flag} is for {' and '.join(suffixes)}, not for {suffix}.")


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
        detector: The detector, as `ssd_jax.load` returns it.
        out: A file whose name ends in `.safetensors`, `.onnx` or `.stablehlo`.
        run: Where the detector came from. A model file then keeps how it was trained.
        calibration: For int8, images like those that the model will see.
        overwrite: Replace a file that is no earlier export of these weights and this `run`.
        **form: `fixed`, `raw`, `batch`, `picture` and `precision`, which `ExportOptions` describes.

    Returns:
        The files written, the model first.
    """
    out, chosen = Path(out).expanduser(), ExportOptions(**form)
    stamp = stamp_of(detector.weights, run)
    paths = paths_for(out, chosen, stamp, overwrite)
    if chosen.precision == "int8" and not len(calibration):
        raise UserError("int8 needs images to calibrate on: give calibration=[...].")
    if (backend := format_of(out)) is safetensors:
        contents = [safetensors.content(detector, run, stamp, half=chosen.precision == "float16")]
    elif not isinstance(detector.blueprint.preprocess.scale, str):
        raise UserError(f"{out} cannot hold tiles. Pass --scale=whole, or export to .safetensors.")
    else:
        # An accelerator's convolutions round too coarsely to judge an export by.
        with jax.default_device(jax.devices("cpu")[0]):
            detector = Detector(chosen.shaped(detector.blueprint), jax.device_get(detector.weights))
            log.info("Converting the model, and checking it against JAX")
            log.info(
                "  It takes an image as one scene, stretched to %d×%d, and never in tiles",
                *detector.blueprint.preprocess.size[::-1],
            )
            model = checked_model(backend, detector, chosen, calibration)
            contents = [backend.serialize(model, detector.blueprint, stamp)]
            if chosen.is_partial:
                contents.append(settings_file(detector.blueprint, stamp, raw=chosen.raw))
    with draft_for(out.parent, _stale_settings_files(out, paths)) as draft:
        for path, content in zip(paths, contents, strict=True):
            (draft / path.name).write_bytes(content)
    return paths


def paths_for(out: Path, form: ExportOptions, stamp: str, overwrite: bool) -> list[Path]:
    """Returns the files that an export would write, or refuses it before any work is done."""
    format_of(out)
    form.require_fits(out.suffix.lower())
    paths = [out]
    if form.is_partial:
        paths.append(out.with_suffix(_BESIDE_RAW if form.raw else _BESIDE_FIXED))
    for path in paths:
        require_replaceable(path, stamp, _REFUSAL, overwrite=overwrite)
    return paths


def format_of(out: Path) -> ModuleType:
    """Returns the module that writes the format of a file, going by its suffix."""
    suffix = out.suffix.lower()
    if suffix not in (".safetensors", ".onnx", ".stablehlo"):
        raise UserError(f"The name of {out} must end in .onnx or .stablehlo, or in .safetensors.")
    try:
        return importlib.import_module(f"ssd_jax.export{suffix}")
    except ModuleNotFoundError as error:
        raise UserError(f"Export needs {error.name}. {how_to_install('export')}") from error


def _stale_settings_files(out: Path, written: Sequence[Path]) -> list[Path]:
    """Returns the JSON files that belong to the export which `out` replaces, and should go with it.

    They stay if a StableHLO file of the same name may still need them.
    """
    if out.suffix.lower() != ".onnx" or out.with_suffix(".stablehlo").exists():
        return []
    stamp = find_signature(out, ANY_STAMP)
    unwritten = {out.with_suffix(_BESIDE_RAW), out.with_suffix(_BESIDE_FIXED)} - set(written)
    return [path for path in unwritten if stamp and find_signature(path, stamp)]


def checked_model(
    backend: ModuleType, detector: Detector, form: ExportOptions, calibration: Sequence[AnyImage]
) -> Any:
    """Converts a detector stage by stage, checks each stage against JAX, and returns the model.

    `backend` is the module of the format: `export.onnx` or `export.stablehlo`.
    """
    blueprint, batch = detector.blueprint, {"batch": form.batch} if form.batch else {}

    def runnable(stage: Any, *, takes_image: bool = False) -> check.Runner:
        run = backend.load(backend.serialize(stage, blueprint))
        return check.in_a_batch(run, form.batch, takes_image) if form.batch else run

    network = backend.network(detector, **batch)
    check.network(runnable(network), detector)
    if form.precision == "float16":
        network = backend.halved(network)
    elif form.precision == "int8":
        images, preprocess = spread(calibration, CALIBRATION_IMAGES), blueprint.preprocess
        log.info("Calibrating int8 on %d images", len(images))
        inputs = (preprocess.apply(pixels_of(one, preprocess.tones)) for one in images)
        batches = (stack.astype("f4") for stack, _ in full_batches(inputs, form.batch or 1))
        network = backend.quantized(network, batches)
    if form.raw:
        return network
    if form.fixed:
        model = backend.join_fixed(network, backend.decoding(blueprint, **batch))
        check.fixed(runnable(model), runnable(network), blueprint)
        return model
    resize, detection = backend.resize(blueprint, **batch), backend.detection(blueprint, **batch)
    run_resize = runnable(resize, takes_image=True)
    check.resize(run_resize, detector)
    check.detection(runnable(detection), blueprint)
    model = backend.join(resize, network, detection, blueprint)
    check.whole(runnable(model, takes_image=True), run_resize, runnable(network), blueprint)
    return model


def spread(items: Sequence[Item], most: int) -> list[Item]:
    """Returns at most `most` items, evenly spaced over the sequence.

    >>> spread(range(10), 4), spread("ab", 4)
    ([0, 2, 5, 7], ['a', 'b'])
    """
    count = min(len(items), most)
    return [items[index * len(items) // count] for index in range(count)]


def stamp_of(weights: Weights, run: Run | None) -> str:
    """Returns the text by which an exported file names its run and weights.

    An export replaces a file unasked only if it has the same stamp, since a run that has trained
    further may no longer hold the weights of its earlier export. The stamp is a hash, because a
    path would name the user.
    """
    digest = hashlib.sha256(weights_digest(weights).encode())
    if run:
        name = run if is_model_name(run) else run_folder(run)
        digest.update(os.fsencode(name))
    return _STAMP_PREFIX + digest.hexdigest()[:16]
