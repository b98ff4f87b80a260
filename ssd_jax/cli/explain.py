"""The command `ssd-jax explain`."""

import dataclasses
from pathlib import Path
from typing import Annotated, Literal

import tyro

from ssd_jax.cli.loading import reading_for
from ssd_jax.cli.runtime import start_jax
from ssd_jax.core.errors import UserError
from ssd_jax.data import ReadOptions
from ssd_jax.pages.explain import Subject, choose_method, explain, from_dataset, from_file
from ssd_jax.ports import fetched
from ssd_jax.runs.record import read_record
from ssd_jax.training import load_config


@dataclasses.dataclass(frozen=True, kw_only=True)
class Explain:
    """Show SSD at work on one image, step by step, as a page and as figures."""

    file: Annotated[tyro.conf.Positional[Path | None], tyro.conf.arg(metavar="IMAGE")] = None
    """An image file, with a --box for each object."""
    box: Annotated[
        tyro.conf.UseAppendAction[list[str]], tyro.conf.arg(metavar="x0,y0,x1,y1,NAME")
    ] = dataclasses.field(default_factory=list)
    """An object of IMAGE: two corners in pixels, and its class."""
    data: str | None = None
    """Instead of IMAGE: labelled images, or builtin:shapes. By default, the run's own."""
    image: str | None = None
    """The name of an image of the data. By default, one with about three objects."""
    folder: Annotated[str | None, tyro.conf.arg(name="run", metavar="RUN")] = None
    """A trained run, whose method, predictions and losses to show."""
    config: Annotated[str | None, tyro.conf.arg(metavar="FILE|NAME")] = None
    """The config whose method to show. With --run, it supplies any code of your own."""
    scale: float | Literal["auto", "whole"] | None = None
    """The scale at which the run detects, as for predict."""
    out: Path
    """The folder to write index.html and the figures to."""
    reading: ReadOptions = dataclasses.field(default_factory=ReadOptions)

    def run(self) -> int:
        """Writes the page and its figures, and returns the exit status."""
        subject = self._subject()
        start_jax()
        run = self.folder and fetched(self.folder)
        method = choose_method(run, load_config(self.config) if self.config else None, self.scale)
        page = explain(subject, method, self.out.expanduser())
        print(f"Open {page}. Its figures are beside it.")
        return 0

    def _subject(self) -> Subject:
        """Returns the image to explain, from IMAGE, from --data, or from the run's own data."""
        record = read_record(fetched(self.folder)) if self.folder else {}
        tones = record["model"]["preprocess"].get("tones") if record else None
        if self.file and not (self.data or self.image):
            return from_file(self.file, self.box, tones)
        source = self.data or record.get("source")
        if self.file or self.box or not source:
            raise UserError(
                "Give either --data=DIR [--image=NAME], or an IMAGE with --box=x0,y0,x1,y1,NAME."
            )
        return from_dataset(source, self.image, reading_for(record, source, self.reading), tones)
