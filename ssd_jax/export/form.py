"""The options that choose an exported model's inputs, outputs and precision."""

import dataclasses
from typing import Literal, get_args

from ssd_jax.core.errors import UserError
from ssd_jax.inference.tiles import resized
from ssd_jax.models import Blueprint

Precision = Literal["float32", "float16", "int8"]
MAX_BATCH, MAX_ASPECT = 256, 32


@dataclasses.dataclass(frozen=True)
class Form:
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
