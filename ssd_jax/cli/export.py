"""`ssd-jax export`."""

import dataclasses
from pathlib import Path
from typing import Annotated

import tyro

import ssd_jax
from ssd_jax.export.files import export, format_of


@dataclasses.dataclass(frozen=True)
class Export:
    """Write a run's detector as ONNX or StableHLO, and check it against JAX."""

    folder: Annotated[tyro.conf.Positional[str], tyro.conf.arg(metavar="RUN")]
    """A run's folder."""
    out: Annotated[Path, tyro.conf.arg(metavar="FILE")]
    """The file to write. Its suffix, .onnx or .stablehlo, gives the format."""
    raw: bool = False
    """Write the fixed-size float network alone, with its priors beside it."""
    config: str | None = None
    """The run's config file, if its model has parts of your own."""

    def run(self) -> int:
        format_of(self.out)  # refuses before the run is loaded
        paths = export(ssd_jax.load(self.folder, self.config), self.out, raw=self.raw)
        print(f"Wrote {' and '.join(map(str, paths))}. The outputs agree with JAX.")
        return 0
