"""`ssd-jax check`."""

import dataclasses
import json
from typing import Annotated

import tyro

from ssd_jax.core.priors import COCO300
from ssd_jax.data import ReadOptions, open_dataset
from ssd_jax.data.report import make_report


@dataclasses.dataclass(frozen=True)
class Check:
    """Read labelled images as training would, and report their classes, splits and problems.

    Exits with 0 unless training would refuse the data. Changes no file.
    """

    data: Annotated[tyro.conf.Positional[str], tyro.conf.arg(metavar="DIR")]
    """A folder of images with VOC, COCO, YOLO, CSV or LabelMe annotations."""
    json: bool = False
    """Print one JSON object instead of tables."""
    reading: ReadOptions = dataclasses.field(default_factory=ReadOptions)

    def run(self) -> int:
        report = make_report(open_dataset(self.data, self.reading), COCO300)
        print(json.dumps(report.to_json()) if self.json else report.text())
        return 0 if report.usable else 1
