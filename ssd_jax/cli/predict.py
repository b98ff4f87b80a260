"""`ssd-jax predict`."""

import dataclasses
import hashlib
import itertools
import json
import logging
import os
import shutil
import signal
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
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
from ssd_jax.inference.frames import Frame
from ssd_jax.inference.prediction import SCORING_THRESHOLD
from ssd_jax.inference.sources import read_frames, thinned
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
_RESERVE = 64 * 2**20  # free bytes that are enough to complete a recording's files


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
        job = self._job(detector, selection, out, with_ids="coco" in formats)
        tones = detector.blueprint.preprocess.tones
        frames = read_frames(selection.sources, tones=tones, on_error=selection.skip)
        recording = _Recording(out, selection.skip)
        frames = thinned(recording.take(frames) if selection.camera else frames, self.every)
        threshold = min(output_type.threshold_in(job) for output_type in formats.values())
        tracker = Tracker(detector, job.threshold) if "tracks" in formats else None
        if tracker:
            job = dataclasses.replace(job, object_names=tracker.names)
            threshold = min(threshold, tracker.weak_threshold)
        found = detector.stream(frames, threshold, on_error=selection.skip)
        results = _results(tracker.follow(found) if tracker else found, selection, job)
        on_stop = recording.stop if selection.camera else signal.default_int_handler
        with handling(*_STOP_SIGNALS, by=on_stop):
            write_results(results, formats, job, self._identity(detector, job), self.overwrite)
        objects = {name: tracker.counts()[name] for name in job.chosen} if tracker else None
        print((selection.as_json if self.json else selection.summary)(out, objects))
        return 1 if selection.errors else 0

    def _formats(self) -> Formats:
        """Returns the formats that `--format` names, by the kind of their results."""
        names = _choose(self.format, FORMATS, "formats") or ["pictures"]
        formats = {name.partition("-")[0]: FORMATS[name] for name in names}
        if len(formats) < len(names):
            raise UserError("A folder holds pre-labels in one form. Give each its own --out.")
        return formats

    def _job(self, detector: Detector, selection: Selection, out: Path, with_ids: bool) -> Job:
        """Returns what the formats need to know. `with_ids` adds the ids for COCO's result file."""
        given = self.threshold
        job = Job(
            out,
            selection.names,
            detector.classes,
            chosen=_choose(self.classes, detector.classes, "run's classes") or detector.classes,
            threshold=detector.blueprint.threshold if given is None else given,
            scoring_threshold=SCORING_THRESHOLD if given is None else given,
            every=self.every,
        )
        if not with_ids:
            return job
        names = {path: names.nested for path, names in selection.names.items() if path}
        known, category_ids = _coco_ids(read_record(fetched(self.folder)), self.data, names)
        return dataclasses.replace(job, known=known, category_ids=category_ids)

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
            selection.note_done(frame)
            progress.update()
            yield result
            del frame, found, result  # frees a huge image before the next is read
    if not selection.images_done:
        raise UserError("No image could be read, so nothing was written.")


def _choose(given: Iterable[str], known: Collection[str], what: str) -> list[str]:
    """Returns the names in arguments such as `a,b`, and refuses any that is not `known`.

    An argument that is itself a known name is not split, so a name may hold a comma.
    """
    names = [part for word in given for part in ([word] if word in known else word.split(","))]
    if unknown := [name for name in names if name.strip() not in known]:
        raise UserError(printable(f"{unknown[0]!r} is none of the {what}: {', '.join(known)}."))
    return list(dict.fromkeys(name.strip() for name in names))


def _coco_ids(
    record: dict[str, Any], data: str | None, names: Mapping[Path, str]
) -> tuple[dict[Path, Example], Mapping[str, int]]:
    """Returns the COCO examples of the named files, and the category id of each class.

    They come from the annotations in `data`, or else from those that the run was trained on.
    """
    source, category_ids = record.get("source"), record.get("category_ids", {})
    if data:
        reading = reading_for(record, data, ReadOptions(format="coco"))
        dataset = open_dataset(data, reading, images=False)
        require_usable(dataset)
    elif category_ids and source and Path(source).exists():
        dataset = open_dataset(source, ReadOptions(**record["reading"]), images=False)
    else:
        return {}, category_ids
    by_path = {e.image.resolve(): e for e in dataset.examples if isinstance(e.image, Path)}
    # A new photograph may share a name with an old one, so names pair only on request.
    by_name = {example.name: example for example in dataset.examples} if data else {}
    pairs = ((p, by_path.get(p.resolve()) or by_name.get(name)) for p, name in names.items())
    known = {path: example for path, example in pairs if example}
    ids = {e.name: e.image_id for e in known.values() if e.image_id is not None}
    if len(set(ids.values())) < len(ids):
        log.warning(
            "Images of different splits share ids, so pycocotools would mix their detections. "
            "For it, predict one split at a time."
        )
    return known, dataset.category_ids_for(list(known.values()))


class _Recording:
    """Ends a camera's frames on request, or before the disk is full.

    The command then finishes normally, and keeps its results. Files could be read again after an
    interruption, but hours of a camera's frames could not.
    """

    def __init__(self, out: Path, on_error: Callable[[UserError], None]) -> None:
        self._out, self._on_error, self._stopped = out, on_error, False

    def stop(self, *_: Any) -> None:
        """Makes `take` end after the current frame. It is used as a signal handler."""
        self._stopped = True

    def take(self, frames: Iterable[Frame]) -> Iterator[Frame]:
        """Yields the frames until `stop` is called or the disk is nearly full."""
        for frame in frames:
            if shutil.disk_usage(self._out).free < _RESERVE:
                self._on_error(UserError(f"The recording ends, as {self._out} is nearly full."))
                return
            yield frame
            if self._stopped:
                return
