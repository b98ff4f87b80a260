"""What result writers share: their files appear only once they are whole."""

import abc
import shutil
import tempfile
from pathlib import Path
from typing import Self

from ssd_jax.core.errors import UserError
from ssd_jax.core.structs import Prediction


class ResultWriter(abc.ABC):
    """Writes into a hidden folder, and moves the files into place if the `with` block succeeds.

    Half a result file would otherwise be read as a poor detector's.
    """

    def __init__(self, folder: Path | str) -> None:
        self.folder = Path(folder)

    def __enter__(self) -> Self:
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            self._draft = Path(tempfile.mkdtemp(prefix=".unfinished-", dir=self.folder))
        except OSError as error:
            raise UserError(f"Cannot write results to {self.folder}: {error.strerror}.") from error
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        try:
            if error_type is None:
                self._finish()
                for file in list(self._draft.iterdir()):
                    file.replace(self.folder / file.name)
        finally:
            shutil.rmtree(self._draft)

    @abc.abstractmethod
    def add(self, name: str, prediction: Prediction, image_id: int | str | None = None) -> None:
        """Adds the detections of the image called `name`, whose COCO id may be known."""

    @abc.abstractmethod
    def _finish(self) -> None:
        """Completes the files."""

    def _append(self, file_name: str, text: str) -> None:
        # No file stays open, so there may be more classes than file handles.
        with (self._draft / file_name).open("a", encoding="utf-8", newline="\n") as file:
            file.write(text)
