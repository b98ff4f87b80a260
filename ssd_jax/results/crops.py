"""Each detection as a picture of its own, in a folder for its class."""

import numpy as np
from PIL import Image

from ssd_jax.metrics.results.names import folder_names
from ssd_jax.results.jpeg import save_signed
from ssd_jax.results.output import Output, Result


class Crops(Output):
    kind = "crops"

    def begin(self) -> None:
        self._folders = folder_names(self.job.classes)

    def prepare(self, result: Result) -> None:
        found = result.prediction
        last = np.array(found.size[::-1]) - 1
        starts = np.floor(found.boxes[:, :2]).clip(0, last).astype(int)
        ends = np.maximum(np.ceil(found.boxes[:, 2:]).astype(int), starts + 1)
        for rank, name in enumerate(found.names):
            (left, top), (right, bottom) = starts[rank], ends[rank]
            crop = Image.fromarray(result.frame.pixels[top:bottom, left:right])
            save_signed(crop, self.place(f"crops/{self._folders[name]}/{result.stem}_{rank}.jpg"))
