"""`ssd-jax export`."""

import dataclasses
import logging
import shlex
from pathlib import Path
from typing import Annotated

import tyro

from ssd_jax.cli.loading import Loading, reading_for
from ssd_jax.cli.runtime import start_jax
from ssd_jax.core.errors import UserError
from ssd_jax.data import (
    ReadOptions,
    Splits,
    open_dataset,
    printable,
    require_usable,
)
from ssd_jax.data.reading import locations
from ssd_jax.data.text import align
from ssd_jax.export.files import ANY_STAMP, ExportOptions, export, paths_for, spread
from ssd_jax.export.scoring import score_file, splits_of
from ssd_jax.inference.detector import Detector
from ssd_jax.inference.scoring import predict_and_score
from ssd_jax.ports import fetched
from ssd_jax.runs.record import read_record

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Export(Loading):
    """Write a run's detector as one safetensors, ONNX or StableHLO file, and score that file."""

    folder: Annotated[tyro.conf.Positional[str], tyro.conf.arg(metavar="RUN")]
    """A run's folder, a model file, or builtin:voc."""
    out: Annotated[Path, tyro.conf.arg(metavar="FILE")]
    """The file to write. Its suffix, .safetensors, .onnx or .stablehlo, gives the format."""
    form: tyro.conf.OmitArgPrefixes[ExportOptions] = dataclasses.field(
        default_factory=ExportOptions
    )
    data: str | None = None
    """The labelled images to calibrate and score on. By default, the run's own folder of them."""
    scored: int = 200
    """The most held-out images to score the file on. 0 scores none."""
    overwrite: bool = False
    """Replace a file that is no earlier export of this run with the same weights."""
    reading: ReadOptions = dataclasses.field(default_factory=ReadOptions)

    def run(self) -> int:
        if self.scored < 0:
            raise UserError(f"--scored is a number of images, not {self.scored}.")
        run = fetched(self.folder)
        paths_for(self.out.expanduser(), self.form, ANY_STAMP, self.overwrite)
        start_jax()
        detector = self.load(run, "float32")
        splits, classes = self._data_if_any(run)
        model, *beside = export(
            detector,
            self.out,
            run=run,
            calibration=splits.train if splits else (),
            overwrite=self.overwrite,
            **vars(self.form),
        )
        more = "".join(f", and {path}" for path in beside)
        print(f"Wrote {model}, {model.stat().st_size / 1e6:.1f} MB{more}")
        if splits and self.scored:
            print(self._report(model, detector, splits, classes))
        return 0

    def _data_if_any(self, run: str) -> tuple[Splits | None, tuple[str, ...]]:
        """Returns the run's splits and classes, or (None, ()) if its data is not at hand.

        Missing data is an error only for int8, and if `--data` names it.
        """
        calibrates = self.form.precision == "int8"
        try:
            return self._data(run) if self.scored or calibrates else (None, ())
        except UserError as error:
            if calibrates:
                raise UserError(f"int8 is calibrated on training images. {error}") from None
            if self.data:
                raise
            log.warning("The file's AP is not measured. %s", error)
            return None, ()

    def _data(self, run: str) -> tuple[Splits, tuple[str, ...]]:
        record = read_record(run)
        source = self.data or record.get("source")
        if source is None:
            raise UserError(f"{self.folder} does not know its data. Give it with --data=DIR.")
        for place in () if self.data else locations(source):
            if place.startswith("tfds:"):
                ask = f"Ask for it with --data={shlex.quote(place)}"
                raise UserError(f"Its data may need a long download. {ask}")
        dataset = open_dataset(source, reading_for(record, source, self.reading))
        require_usable(dataset)
        return splits_of(run, dataset), dataset.classes

    def _report(
        self, model: Path, detector: Detector, splits: Splits, classes: tuple[str, ...]
    ) -> str:
        """Returns a table of the AP of the run and of the exported file on held-out images."""
        held_out, kind = splits.test, ""
        if self.form.picture:  # the file is not meant for images of other shapes
            input_for, kind = detector.blueprint.preprocess.input_for, " of that shape"
            size = input_for(self.form.picture[::-1])
            held_out = [one for one in held_out if input_for((one.height, one.width)) == size]
        if not (examples := spread(held_out, self.scored)):
            return f"Its AP is not measured: no image{kind} is held out."
        own = predict_and_score(detector, examples, classes)[1]
        exported = score_file(model, self.form, detector, examples, classes)
        rows = [["", "VOC area AP", "COCO AP"]]
        for name, aps in ("The run", own), ("The file", exported):
            rows.append([name, *(f"{100 * (ap or 0):.1f}" for ap in (aps.map_area, aps.coco_ap))])
        share = f"{len(examples):,} of " if len(examples) < len(held_out) else ""
        images = f"{share}{len(held_out):,} held-out images{kind}"
        title = f"AP on {printable(splits.test_name)}, {images}:"
        return "\n".join([title, *align(rows)])
