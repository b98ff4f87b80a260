"""`ssd-jax export`."""

import dataclasses
from pathlib import Path
from typing import Annotated

import tyro

from ssd_jax.cli.loading import Loading
from ssd_jax.export.files import export, format_of
from ssd_jax.ports import fetched


@dataclasses.dataclass(frozen=True)
class Export(Loading):
    """Write a run's detector as one safetensors, ONNX or StableHLO file."""

    folder: Annotated[tyro.conf.Positional[str], tyro.conf.arg(metavar="RUN")]
    """A run's folder."""
    out: Annotated[Path, tyro.conf.arg(metavar="FILE")]
    """The file to write. Its suffix, .safetensors, .onnx or .stablehlo, gives the format."""
    raw: bool = False
    """Write the fixed-size float network alone, with its priors beside it."""
    overwrite: bool = False
    """Replace a file that is no earlier export of this run."""

    def run(self) -> int:
        format_of(self.out)  # refuses before the run is loaded
        run = fetched(self.folder)
        detector = self.load(run, "float32")
        paths = export(detector, self.out, raw=self.raw, run=run, overwrite=self.overwrite)
        print(f"Wrote {' and '.join(map(str, paths))}")
        return 0
