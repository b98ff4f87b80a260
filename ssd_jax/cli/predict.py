"""`ssd-jax predict`."""

import dataclasses
import hashlib
import itertools
import json
import logging
import os
import signal
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import tyro
from tqdm import tqdm

from ssd_jax.cli.loading import Loading, reading_for
from ssd_jax.cli.runtime import start_jax
from ssd_jax.cli.signals import handling
from ssd_jax.core.errors import UserError
from ssd_jax.data import Example, ReadOptions, open_dataset, printable, require_usable
from ssd_jax.inference.detector import Detector, weights_digest
from ssd_jax.inference.prediction import SCORING_THRESHOLD, require_known
from ssd_jax.inference.sources import thinned
from ssd_jax.inference.tracking import Tracker
from ssd_jax.ports import fetched
from ssd_jax.results import FORMATS
from ssd_jax.results.output import Formats, ImageResult, Job, write_results
from ssd_jax.results.selection import Selection
from ssd_jax.runs.parts import describe
from ssd_jax.runs.record import read_record

log = logging.getLogger(__name__)


Words = Annotated[tyro.conf.UseAppendAction[list[str]], tyro.conf.arg(metavar="NAME,...")]
# Ctrl-C, `kill` and a closed terminal. Windows lacks the last.
_STOP_SIGNALS = [each for each in signal.Signals if each.name in ("SIGINT", "SIGTERM", "SIGHUP")]


@dataclasses.dataclass(frozen=True)
class Predict(Loading):
    """Find the objects in images, videos or a camera, and draw, list, count or label them."""

    folder: Annotated[tyro.conf.Positional[str], tyro.conf.arg(metavar="RUN")]
    """A run's folder, a model file, or builtin:voc."""
    sources: Annotated[tyro.conf.Positional[list[str]], tyro.conf.arg(metavar="SOURCE ...")]
    """Images, videos and folders to search for them, or one camera's number or address."""
    out: Annotated[Path | None, tyro.conf.arg(metavar="DIR")] = None
    """The folder to write to. By default a new one: predictions, predictions-2 and so on."""
    format: Words = dataclasses.field(default_factory=list)
    """One or more of pictures (the default), json, csv, counts and crops; tracks, which numbers
    and counts a video's distinct objects; voc and coco, which are result files for scoring; and
    labels-yolo, labels-voc or labels-coco, which are data sets."""
    classes: Words = dataclasses.field(default_factory=list)
    """The classes to keep. By default, all."""
    threshold: float | None = None
    """The lowest score to keep. By default the run's, and 0.01 for voc and coco."""
    every: int = 1
    """Take only every Nth frame of a video."""
    overwrite: bool = False
    """Replace results in --out that are of other images, weights or options. Your files stay."""
    data: str | None = None
    """For --format=coco: the data set whose ids to write. By default, the run's own."""
    precision: Literal["auto", "float32", "bfloat16"] | None = None
    """The type that the layers compute in. By default auto, and float32 for voc and coco."""
    json: bool = False
    """Print the closing summary as one JSON object."""

    def run(self) -> int:
        if self.threshold is not None and not 0 <= self.threshold <= 1:
            raise UserError(f"--threshold is a score from 0 to 1, not {self.threshold}.")
        if self.every < 1:
            raise UserError(f"--every is a number of frames from 1, not {self.every}.")
        formats = self._formats()
        out = self.out.expanduser() if self.out else _new_folder()
        selection = Selection(self.sources, out)
        start_jax()
        scoring = any(output_type.for_scoring for output_type in formats.values())
        detector = self.load(self.folder, self.precision or ("float32" if scoring else "auto"))
        tracker = Tracker(detector, self.threshold) if "tracks" in formats else None
        chosen = _choose(self.classes, detector.classes, "run's classes") or detector.classes
        known, category_ids = self._coco_ids(selection) if "coco" in formats else ({}, {})
        job = Job(
            out,
            selection.names,
            detector.classes,
            chosen,
            threshold=detector.blueprint.threshold if self.threshold is None else self.threshold,
            scoring_threshold=SCORING_THRESHOLD if self.threshold is None else self.threshold,
            every=self.every,
            known=known,
            category_ids=category_ids,
            object_names=tracker.names if tracker else {},
        )
        lowest = min(output_type.threshold_in(job) for output_type in formats.values())
        lowest = min(lowest, tracker.weak_threshold) if tracker else lowest
        frames = thinned(selection.frames(detector.blueprint.preprocess.tones), self.every)
        found = detector.stream(frames, lowest, on_error=selection.skip)
        results = _results(tracker.follow(found) if tracker else found, selection, job)
        on_stop = selection.stop if selection.camera else signal.default_int_handler
        with handling(*_STOP_SIGNALS, by=on_stop):
            write_results(results, formats, job, self._identity(detector, job), self.overwrite)
        objects = {name: tracker.counts()[name] for name in chosen} if tracker else None
        print(selection.as_json(objects) if self.json else selection.summary(objects))
        return 1 if selection.errors else 0

    def _formats(self) -> Formats:
        """Returns the formats that `--format` names, by the kind of their results."""
        names = _choose(self.format, FORMATS, "formats") or ["pictures"]
        formats = {name.partition("-")[0]: FORMATS[name] for name in names}
        if len(formats) < len(names):
            raise UserError("A folder holds pre-labels in one form. Give each its own --out.")
        return formats

    def _coco_ids(self, selection: Selection) -> tuple[dict[Path, Example], Mapping[str, int]]:
        """Returns the COCO examples of the selected files, and the category id of each class.

        They come from the annotations in `--data`, or else from those that the run was trained on.
        """
        record = read_record(fetched(self.folder))
        source, category_ids = record.get("source"), record.get("category_ids", {})
        if self.data:
            reading = reading_for(record, self.data, ReadOptions(format="coco"))
            dataset = open_dataset(self.data, reading, images=False)
            require_usable(dataset)
        elif category_ids and source and Path(source).exists():
            dataset = open_dataset(source, ReadOptions(**record["reading"]), images=False)
        else:
            return {}, category_ids
        by_path = {e.image.resolve(): e for e in dataset.examples if isinstance(e.image, Path)}
        # A new photograph may share a name with an old one, so names pair only on request.
        by_name = {example.name: example for example in dataset.examples} if self.data else {}
        names = {path: names.nested for path, names in selection.names.items() if path}
        pairs = ((p, by_path.get(p.resolve()) or by_name.get(name)) for p, name in names.items())
        known = {path: example for path, example in pairs if example}
        ids = {e.name: e.image_id for e in known.values() if e.image_id is not None}
        if len(set(ids.values())) < len(ids):
            log.warning(
                "Images of different splits share ids, so pycocotools would mix their detections. "
                "For it, predict one split at a time."
            )
        return known, dataset.category_ids_for(list(known.values()))

    def _identity(self, detector: Detector, job: Job) -> str:
        """Returns a hash of all that decides the results, apart from the sources."""
        model = weights_digest(detector.weights), describe(detector.blueprint)
        options = job.chosen, job.threshold, job.scoring_threshold, job.every
        content = json.dumps([model, options, self.precision, self.data], sort_keys=True)
        return hashlib.sha256(content.encode()).hexdigest()


def _new_folder() -> Path:
    """Returns the first of predictions, predictions-2 and so on that does not exist."""
    names = itertools.chain(["predictions"], (f"predictions-{n}" for n in itertools.count(2)))
    return Path(next(name for name in names if not os.path.lexists(name)))


def _results(stream: Iterable[Any], selection: Selection, job: Job) -> Iterator[ImageResult]:
    """Yields each result of a detector's or a tracker's stream, and shows the progress."""
    if selection.camera:
        log.info("Recording %s. End with Ctrl-C.", printable(selection.camera.name))
    total = None if selection.videos else len(selection.sources)
    with tqdm(desc="Detecting", total=total, unit="image" if total else "frame") as progress:
        for frame, found, *objects in stream:
            result = ImageResult(frame, selection.names[frame.path], found, *objects)
            if selection.camera:
                counts = found.filter(job.chosen, threshold=job.threshold).counts().items()
                seen = ", ".join(f"{number} {name}" for name, number in counts if number)
                progress.set_postfix_str(printable(seen), refresh=False)
            selection.done[frame.path] += 1
            progress.update()
            yield result
            del frame, found, result  # frees a huge image before the next is read
    if not selection.done:
        raise UserError("No image could be read, so nothing was written.")


def _choose(given: Iterable[str], known: Collection[str], what: str) -> list[str]:
    """Returns the names in arguments such as `a,b`, and refuses any that is not `known`.

    An argument that is itself a known name is not split, so a name may hold a comma.
    """
    names = [part for word in given for part in ([word] if word in known else word.split(","))]
    chosen = list(dict.fromkeys(name.strip() for name in names))
    require_known(chosen, known, what)
    return chosen
