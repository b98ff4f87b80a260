"""`ssd-jax export`."""

import dataclasses
from pathlib import Path
from typing import Annotated

import tyro

from ssd_jax.cli.loading import Loading
from ssd_jax.export.files import export, format_of


@dataclasses.dataclass(frozen=True)
class Export(Loading):
    """Write a run's detector as ONNX or StableHLO, and check it against JAX."""

    folder: Annotated[tyro.conf.Positional[str], tyro.conf.arg(metavar="RUN")]
    """A run's folder."""
    out: Annotated[Path, tyro.conf.arg(metavar="FILE")]
    """The file to write. Its suffix, .onnx or .stablehlo, gives the format."""
    raw: bool = False
    """Write the fixed-size float network alone, with its priors beside it."""

    def run(self) -> int:
        format_of(self.out)  # refuses before the run is loaded
        paths = export(self.load(self.folder, "float32"), self.out, raw=self.raw)
        print(f"Wrote {' and '.join(map(str, paths))}. The outputs agree with JAX.")
        return 0
