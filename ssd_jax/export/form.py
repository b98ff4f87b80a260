"""The forms that an export can take."""

import dataclasses
from typing import Literal, get_args

from ssd_jax.core.errors import UserError
from ssd_jax.inference.tiles import resized
from ssd_jax.models import Blueprint

Precision = Literal["float32", "float16", "int8"]
MAX_BATCH, MAX_ASPECT = 256, 32


@dataclasses.dataclass(frozen=True)
class Form:
    """What a file takes and gives, and what it computes in."""

    fixed: bool = False
    """ONNX of fixed sizes, without resizing and suppression, for OpenCV and device compilers."""
    raw: bool = False
    """The fixed-size network alone, with its priors beside it."""
    batch: int | None = None
    """ONNX that takes this many pictures at once."""
    picture: tuple[int, int] | None = None
    """The width and height of the pictures to come, if their shape is not the usual one."""
    precision: Precision = "float32"
    """float16 halves the file. int8 is for ONNX, and is calibrated on training pictures."""

    @property
    def is_partial(self) -> bool:
        """Returns whether the file leaves resizing and suppression to the program that runs it."""
        return self.fixed or self.raw

    def shaped(self, blueprint: Blueprint) -> Blueprint:
        """The detector with the one input size that its file has."""
        if not self.picture:
            return blueprint
        return resized(blueprint, blueprint.preprocess.input_for(self.picture[::-1]))

    def require_fits(self, suffix: str) -> None:
        """Refuses what a file of this suffix cannot be."""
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
