"""`ssd-jax predict`."""

import collections
import dataclasses
import logging
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import tyro
from tqdm import tqdm

import ssd_jax
from ssd_jax.cli.runtime import start_jax
from ssd_jax.data import Example, ReadOptions, find_images, open_dataset, printable, read_image
from ssd_jax.data.prefetch import prefetch
from ssd_jax.drawing.boxes import draw_prediction
from ssd_jax.errors import UserError
from ssd_jax.metrics import CocoWriter, VocWriter
from ssd_jax.structs import Prediction

log = logging.getLogger(__name__)

Results = Iterable[tuple[Any, Prediction]]


@dataclasses.dataclass(frozen=True)
class Predict:
    """Find the objects in images, and write labelled pictures or result files."""

    folder: Annotated[tyro.conf.Positional[str], tyro.conf.arg(metavar="RUN")]
    """A run's folder."""
    images: Annotated[tyro.conf.Positional[list[Path]], tyro.conf.arg(metavar="IMAGE_OR_DIR ...")]
    """Images, or folders to search for them."""
    out: Path
    """The folder to write to."""
    threshold: float | None = None
    """The lowest score to keep. By default 0.5 for pictures and 0.01 for result files."""
    format: Literal["pictures", "voc", "coco"] = "pictures"
    """Labelled pictures, the VOC devkit's files, or COCO JSON."""
    data: str | None = None
    """For --format=coco: the data set whose image and category ids to write."""
    config: str | None = None
    """The run's config file, if its model has parts of your own."""

    def run(self) -> int:
        threshold = self.threshold
        if threshold is None:
            threshold = 0.5 if self.format == "pictures" else 0.01
        if not 0 <= threshold <= 1:
            raise UserError(f"--threshold is a score from 0 to 1, not {threshold}.")
        names = unique_names(self._find_images())
        start_jax()
        detector = ssd_jax.load(self.folder, self.config)
        unreadable = []

        def skip(error: UserError) -> None:
            unreadable.append(str(error))
            log.warning("Skipped: %s", printable(str(error)))

        found = detector.stream(names, threshold, on_error=skip)
        results = tqdm(found, "Detecting", len(names), unit="image")
        if self.format == "pictures":
            self._write_pictures(results, names)
        else:
            self._write_files(results, names, detector.classes)
        print(
            f"Wrote the results of {len(names) - len(unreadable):,} of {len(names):,} images to {self.out}"
        )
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

    def _write_pictures(self, results: Results, names: dict[Path, str]) -> None:
        targets = {path: self.out / f"{name}.jpg" for path, name in names.items()}
        for target in targets.values():
            if target.exists() and not _is_our_picture(target):
                raise UserError(
                    f"{target} exists, and predict did not draw it. Choose another --out."
                )

        def write(result: tuple[Path, Prediction]) -> None:
            path, prediction = result
            targets[path].parent.mkdir(parents=True, exist_ok=True)
            picture = draw_prediction(read_image(path), prediction)
            picture.save(targets[path], quality=92, comment=_SIGNATURE)

        collections.deque(prefetch(write, results, ahead=4), maxlen=0)

    def _write_files(
        self, results: Results, names: dict[Path, str], classes: Sequence[str]
    ) -> None:
        examples, category_ids = self._own_ids(names) if self.data else ({}, None)
        coco = self.format == "coco"
        with (
            CocoWriter(self.out, classes, category_ids)
            if coco
            else VocWriter(self.out, classes) as writer
        ):
            for path, prediction in results:
                known = examples.get(path.resolve())
                writer.add(
                    known.name if known else names[path],
                    prediction,
                    known.image_id if known else None,
                )

    def _own_ids(self, paths: Iterable[Path]) -> tuple[dict[Path, Example], Any]:
        dataset = open_dataset(self.data or "", ReadOptions(), images=False)
        return {}, None


def unique_names(paths: Sequence[Path]) -> dict[Path, str]:
    """Each image's stem or, where stems collide, as much more of its path as tells them apart.

    >>> list(unique_names([Path(p) for p in ("/a/x.jpg", "/b/x.jpg", "/b/y.jpg")]).values())
    ['a/x', 'b/x', 'y']
    """
    groups = collections.defaultdict(list)
    for path in paths:
        groups[path.stem.casefold()].append(path)  # some file systems ignore case
    names, taken = {}, set()
    for twins in sorted(groups.values(), key=len):
        root = os.path.commonpath([path.parent for path in twins])
        for path in twins:
            stem = name = path.relative_to(root).with_suffix("").as_posix()
            copies = 1
            while name.casefold() in taken:
                copies += 1
                name = f"{stem}~{copies}"
            taken.add(name.casefold())
            names[path] = name
    return {path: names[path] for path in paths}


_SIGNATURE = b"drawn by ssd-jax predict"


def _is_our_picture(path: Path) -> bool:
    with path.open("rb") as file:
        return _SIGNATURE in file.read(1024)
