"""`ssd-jax check`."""

import dataclasses
import json
import logging
from pathlib import Path
from typing import Annotated

import tyro

from ssd_jax.cli.loading import DataSets
from ssd_jax.core.errors import UserError
from ssd_jax.data import ReadOptions, open_dataset
from ssd_jax.data.reading import locations
from ssd_jax.data.report import Planned, make_report
from ssd_jax.pages.rendering import require_replaceable_page
from ssd_jax.training.config_files import config_or_stored
from ssd_jax.training.plan import plan

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Check:
    """Read labelled images as training would, and report their classes, problems and plan.

    Exits with 0 unless training would refuse the data. Changes none of its files.
    """

    folder: Annotated[tyro.conf.Positional[str | None], tyro.conf.arg(metavar="DIR")] = None
    """A folder of images with VOC, COCO, YOLO, CSV or LabelMe annotations."""
    data: DataSets = dataclasses.field(default_factory=list)
    """The same as DIR. Repeat it to join data sets."""
    config: Annotated[str, tyro.conf.arg(metavar="FILE|NAME")] = "finetune"
    """The config to plan for, and to judge the objects' sizes by."""
    report: Annotated[Path | None, tyro.conf.arg(metavar="FILE")] = None
    """Also write a page that shows the labels, their outliers, and copied images."""
    json: bool = False
    """Print one JSON object instead of tables."""
    reading: ReadOptions = dataclasses.field(default_factory=ReadOptions)

    def run(self) -> int:
        if not (data := [self.folder, *self.data] if self.folder else self.data):
            raise UserError("Give the folder to check: ssd-jax check DIR.")
        page = self.report and self.report.expanduser()
        if page:
            require_replaceable_page(page)
        config = config_or_stored(self.config)
        dataset = open_dataset(data, self.reading.over(config.reading))
        report = make_report(dataset, config.train_split, config.test_split)
        if report.chosen:
            chosen = plan(config, report.chosen, dataset.classes)
            config, priors = chosen.config, config.priors
            if not priors.in_pixels:  # these follow the network's maps, which take time to trace
                priors = config.blueprint(dataset.classes).priors
            planned = Planned(Path(self.config).stem, chosen.choices, config.preprocess, priors)
            report = dataclasses.replace(report, planned=planned)
        print(json.dumps(report.to_json()) if self.json else report.text())
        if page:
            from ssd_jax.pages.labels import write_labels_page

            title = " + ".join(Path(place).name for place in locations(data))
            write_labels_page(page, title, report, config)
            log.info("The labels are shown in %s", page)
        return 0 if report.usable else 1
