"""What result writers share: their files appear only once they are whole."""

import abc
import contextlib
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, Self

from ssd_jax.core.structs import Prediction
from ssd_jax.drafts import draft_for


class ResultWriter(abc.ABC):
    """Its files appear in `folder` if the `with` block succeeds.

    Half a result file would otherwise be read as a poor detector's.
    """

    file_names: Collection[str]

    def __init__(self, folder: Path | str) -> None:
        self.folder = Path(folder)

    def __enter__(self) -> Self:
        self._block = self._drafting()
        return self._block.__enter__()

    def __exit__(self, *error: Any) -> None:
        self._block.__exit__(*error)

    @contextlib.contextmanager
    def _drafting(self) -> Iterator[Self]:
        with draft_for(self.folder) as draft:
            self.begin({name: draft / name for name in self.file_names})
            yield self
            self.finish()

    def begin(self, paths: Mapping[str, Path]) -> None:
        """With `finish`, in place of the `with` block: where to write each of `file_names`."""
        self._paths = paths

    @abc.abstractmethod
    def add(self, name: str, prediction: Prediction, image_id: int | str | None = None) -> None:
        """Adds the detections of the image called `name`, whose COCO id may be known."""

    @abc.abstractmethod
    def finish(self) -> None:
        """Completes the files."""

    def _append(self, file_name: str, text: str) -> None:
        # No file stays open, so there may be more classes than file handles.
        with self._paths[file_name].open("a", encoding="utf-8", newline="\n") as file:
            file.write(text)
