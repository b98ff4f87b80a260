"""`ssd-jax import`."""

import dataclasses
from pathlib import Path
from typing import Annotated

import tyro

from ssd_jax.ports import Conventions, import_checkpoint


@dataclasses.dataclass(frozen=True)
class Import:
    """Turn a checkpoint of torchvision's ssd300_vgg16 or of amdegroot/ssd.pytorch into a run."""

    checkpoint: Annotated[tyro.conf.Positional[Path], tyro.conf.arg(metavar="CHECKPOINT")]
    """A PyTorch or safetensors file. No code in it is run."""
    out: Annotated[str, tyro.conf.arg(metavar="RUN")]
    """A new or empty folder."""
    conventions: tyro.conf.OmitArgPrefixes[Conventions]

    def run(self) -> int:
        import_checkpoint(self.checkpoint, self.out, self.conventions)
        print(f"Wrote the run {self.out}")
        return 0
