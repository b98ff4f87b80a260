"""`ssd-jax predict`."""

import dataclasses
import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import tyro
from tqdm import tqdm

from ssd_jax.cli.loading import Loading
from ssd_jax.cli.run_data import reading_for
from ssd_jax.cli.runtime import start_jax
from ssd_jax.core.errors import UserError
from ssd_jax.core.structs import Prediction
from ssd_jax.data import Example, ReadOptions, find_images, open_dataset, printable, require_usable
from ssd_jax.data.discovery.names import output_names
from ssd_jax.metrics import CocoWriter, ResultWriter, VocWriter
from ssd_jax.pages.drawing.pictures import write_pictures
from ssd_jax.ports import fetched
from ssd_jax.runs.record import read_record

log = logging.getLogger(__name__)

Names = Mapping[Path, str]
Results = Iterable[tuple[Any, Prediction]]


@dataclasses.dataclass(frozen=True)
class Predict(Loading):
    """Find the objects in images, and write labelled pictures or result files."""

    folder: Annotated[tyro.conf.Positional[str], tyro.conf.arg(metavar="RUN")]
    """A run's folder."""
    images: Annotated[tyro.conf.Positional[list[Path]], tyro.conf.arg(metavar="IMAGE_OR_DIR ...")]
    """Images, or folders to search for them."""
    out: Path
    """The folder to write to."""
    threshold: float | None = None
    """The lowest score to keep. By default the run's for pictures, and 0.01 for result files."""
    format: Literal["pictures", "voc", "coco"] = "pictures"
    """Labelled pictures, the VOC devkit's files, or COCO JSON."""
    data: str | None = None
    """For --format=coco: the data set whose ids to write. By default, the run's own."""
    precision: Literal["auto", "float32", "bfloat16"] | None = None
    """What the layers compute in. By default auto for pictures and float32 for result files."""

    def run(self) -> int:
        threshold, pictures = self.threshold, self.format == "pictures"
        if threshold is None and not pictures:
            threshold = 0.01
        if threshold is not None and not 0 <= threshold <= 1:
            raise UserError(f"--threshold is a score from 0 to 1, not {threshold}.")
        names = output_names(self._find_images())
        start_jax()
        detector = self.load(self.folder, self.precision or ("auto" if pictures else "float32"))
        unreadable = []

        def skip(error: UserError) -> None:
            unreadable.append(str(error))
            log.warning("Skipped: %s", printable(str(error)))

        found = detector.stream(names, threshold, on_error=skip)
        results = tqdm(found, "Detecting", len(names), unit="image")
        if pictures:
            targets = {path: self.out / f"{name}.jpg" for path, name in names.items()}
            write_pictures(results, targets, detector.blueprint.preprocess.tones)
        else:
            self._write_files(results, names, detector.classes)
        done = len(names) - len(unreadable)
        print(f"Wrote the results of {done:,} of {len(names):,} images to {self.out}")
        return 1 if unreadable else 0

    def _find_images(self) -> list[Path]:
        out, paths = self.out.resolve(), []
        for given in self.images:
            if not given.exists():
                raise UserError(f"There is no image or folder {given}.")
            # An earlier call's pictures may lie in --out, below the folder that is searched.
            nested = out != given.resolve() and out.is_relative_to(given.resolve())
            found = find_images(given) if given.is_dir() else [given]
            paths += [p for p in found if not (nested and p.resolve().is_relative_to(out))]
        if not paths:
            raise UserError(f"There are no images in {', '.join(map(str, self.images))}.")
        return list(dict.fromkeys(Path(os.path.abspath(path)) for path in paths))  # noqa: PTH100

    def _write_files(self, results: Results, names: Names, classes: Sequence[str]) -> None:
        if self.format == "coco":
            known, category_ids = self._own_ids(names)
            writer: ResultWriter = CocoWriter(self.out, classes, category_ids)
        else:
            known, writer = {}, VocWriter(self.out, classes)
        with writer:
            for path, prediction in results:
                if path in known:
                    writer.add(known[path].name, prediction, known[path].image_id)
                else:
                    writer.add(names[path], prediction)

    def _own_ids(self, names: Names) -> tuple[dict[Path, Example], Mapping[str, int]]:
        """The images that the user's COCO annotations number, and their category ids."""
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
        pairs = ((p, by_path.get(p.resolve()) or by_name.get(name)) for p, name in names.items())
        known = {path: example for path, example in pairs if example}
        ids = {e.name: e.image_id for e in known.values() if e.image_id is not None}
        if len(set(ids.values())) < len(ids):
            log.warning(
                "Images of different splits share ids, so pycocotools would mix their detections. "
                "For it, predict one split at a time."
            )
        return known, dataset.category_ids_for(list(known.values()))
