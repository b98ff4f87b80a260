"""`ssd-jax evaluate`."""

import dataclasses
import json
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import jax
import tyro

from ssd_jax.cli.loading import DataSets, Loading, is_own_data, reading_for
from ssd_jax.cli.runtime import start_jax
from ssd_jax.core.errors import UserError
from ssd_jax.data import (
    Dataset,
    Example,
    ReadOptions,
    open_dataset,
    printable,
    require_usable,
    select_split,
)
from ssd_jax.data.discovery.splits import HELD_OUT, split_to_score
from ssd_jax.devices import Cluster
from ssd_jax.metrics import Scores, pair_classes, read_detections, score
from ssd_jax.metrics.coco import most_objects
from ssd_jax.pages.rendering import require_replaceable_page
from ssd_jax.pages.report import Evaluation, write_report

if TYPE_CHECKING:
    from ssd_jax.inference.detector import Detector
    from ssd_jax.runs.record import Record

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Evaluate(Loading):
    """Score a run, or any detector's result files."""

    folder: Annotated[tyro.conf.Positional[str | None], tyro.conf.arg(metavar="RUN")] = None
    """A run's folder, a model file, or builtin:voc."""
    detections: Path | None = None
    """Instead of a run: a folder of the devkit's result files, or a COCO JSON file."""
    data: DataSets = dataclasses.field(default_factory=list)
    """The labelled images. Repeat it to join data sets. By default, the run's own."""
    split: str | None = None
    """A split's name, or all. By default, the held-out one."""
    json: bool = False
    """Print one JSON object instead of a table."""
    report: Annotated[Path | None, tyro.conf.arg(metavar="FILE")] = None
    """Also write an HTML page with what would help most, likely label errors and mistakes."""
    reading: ReadOptions = dataclasses.field(default_factory=ReadOptions)
    cluster: Cluster = dataclasses.field(default_factory=Cluster)

    def run(self) -> int:
        if self.detections and (self.step is not None or self.scale or self.detection.given()):
            raise UserError("--step, --scale and --detection.NAME are not for --detections.")
        if self.report:
            require_replaceable_page(self.report.expanduser())
        if self.folder and not self.detections:
            start_jax(self.cluster)
            evaluation = self._score_run(self.folder)
            if jax.process_index() > 0:
                return 0
        elif self.detections and not self.folder:
            evaluation = self._score_files(self.detections)
        else:
            raise UserError("Give either a run's folder or --detections=PATH.")
        print(_json(evaluation.scores) if self.json else evaluation.scores.table())
        if self.report:
            self._write_report(self.report.expanduser(), evaluation)
        return 0

    def _write_report(self, path: Path, evaluation: Evaluation) -> None:
        from ssd_jax.runs.journal import read_journal

        title = Path(self.folder or self.detections or "").resolve().name
        journal = read_journal(self.folder) if self.folder else []
        so_far = [entry for entry in journal if self.step is None or entry["step"] <= self.step]
        write_report(path, title, evaluation, so_far)
        log.info("The report is in %s", path)

    def _score_run(self, run: str) -> Evaluation:
        """Scores a run on the chosen split, by default without the images it was trained on."""
        # Flax and Orbax are slow to import, and result files need neither.
        from ssd_jax.inference.scoring import (
            find_trained_on,
            held_out,
            open_on_all_hosts,
            predict_and_score,
        )
        from ssd_jax.ports import fetched
        from ssd_jax.runs.record import read_record
        from ssd_jax.runs.trained_on import find_held_out

        record = read_record(run := fetched(run))
        source = self.data or record.get("source")
        if source is None:
            raise UserError(f"{run} does not know where its data lies. Give it with --data=DIR.")
        detector = self.load(run, "float32")
        dataset = open_on_all_hosts(source, reading_for(record, source, self.reading))
        require_usable(dataset)
        own = record["data"]["test"] if is_own_data(record, source) else None
        if own and self.split in (None, own["split"]):
            trained_on = find_trained_on(run, dataset, own_split=True)
            split, examples = own["split"], find_held_out(run, dataset)
        else:
            # In other data, or its own that has moved, a run is scored on the split of that name.
            scored = record["data"]["test"]["split"] if "data" in record else None
            split, examples = self._examples(dataset, [scored] if scored in HELD_OUT else [])
            trained_on = find_trained_on(run, dataset)
        _announce(split, examples)
        seen = 0
        if self.split is None:
            if examples and not (examples := held_out(examples, trained_on)):
                raise UserError("No image is left to score. Name a --split to score it anyway.")
        elif seen := len(examples) - len(trained_on.unseen(examples)):
            log.warning("The model was trained on %d of them, so this is no held-out score.", seen)
        detector = self._with_room(detector, record, examples)
        _, scores = predict_and_score(detector, examples, dataset.classes)
        training_split = record["data"]["train"]["split"] if own else None
        # In tiles, an object's share of its image says nothing of its size in the input.
        size = detector.blueprint.preprocess.size if self.scale in (None, "auto", "whole") else None
        return Evaluation(split, examples, scores, seen, training_split, size)

    def _with_room(
        self, detector: "Detector", record: "Record", examples: Sequence[Example]
    ) -> "Detector":
        """Returns the detector with its caps raised if these images are more crowded than its own.

        A cap that the user chose stays as it is.
        """
        from ssd_jax.inference.detector import Detector
        from ssd_jax.training import load_config

        caps, own = detector.blueprint.detection, set(self.detection.given())
        if self.config:
            own |= load_config(self.config).detection.given().keys()
        elif "reasons" in record:
            own |= {name for name in vars(caps) if f"detection.{name}" not in record["reasons"]}
        needed = caps.caps_for(most_objects(examples)).items()
        raised = {name: cap for name, cap in needed if name not in own and cap > vars(caps)[name]}
        if caps.fixed_caps or not raised:
            return detector
        log.info("Crowded images raise the caps: %s", raised)
        return Detector(detector.blueprint.with_detection(**raised), detector.weights)

    def _score_files(self, path: Path) -> Evaluation:
        """Scores another detector's result files against the annotations in `--data`."""
        if not self.data:
            raise UserError("--detections needs the annotations to score against: --data=DIR.")
        only = [self.split] if self.split else HELD_OUT
        dataset = open_dataset(self.data, self.reading, images=False, only=only)
        require_usable(dataset)
        split, examples = self._examples(dataset, HELD_OUT)
        _announce(split, examples)
        predictions = pair_classes(read_detections(path, dataset, examples), dataset.classes)
        return Evaluation(split, examples, score(examples, dataset.classes, predictions))

    def _examples(
        self, dataset: Dataset, preferred: Sequence[str]
    ) -> tuple[str, Sequence[Example]]:
        """Returns the name and the examples of `--split`, or else of the default split."""
        split = self.split or split_to_score(dataset, preferred)
        return split, select_split(dataset, split)


def _json(scores: Scores) -> str:
    return json.dumps(scores.to_json() | {"suspects": [one.to_json() for one in scores.suspects]})


def _announce(split: str, examples: Sequence[Example]) -> None:
    log.info("Scoring %s, %s images", printable(split), f"{len(examples):,}")
