"""Pictures of coloured blocks, and a stand-in for a detector that finds them by their colour."""

import numpy as np
from PIL import Image

from ssd_jax.core.errors import UserError
from ssd_jax.inference.prediction import Prediction
from ssd_jax.models import Blueprint

CLASSES = ("red", "green", "blue")
SCORES = (0.9, 0.7, 0.2)  # so that blue is under the threshold
RED, GREEN, BLUE = [8, 4, 24, 20], [32, 16, 60, 40], [4, 28, 20, 44]


def blocks(*boxes, size=(48, 64)):
    """A black picture with a red, a green and a blue box, of which any may be None."""
    pixels = np.zeros((*size, 3), np.uint8)
    for channel, box in enumerate(boxes):
        if box:
            pixels[box[1] : box[3], box[0] : box[2], channel] = 255
    return pixels


def photo(path, *boxes, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(blocks(*boxes, **options)).save(path, quality=100, subsampling=0)
    return path


def find_blocks(pixels):
    """The box of each colour that the pixels have, by its label."""
    places = {label: np.nonzero(pixels[..., label - 1] > 128) for label in (1, 2, 3)}
    return {
        label: [x.min(), y.min(), x.max() + 1, y.max() + 1]
        for label, (y, x) in places.items()
        if len(x)
    }


class BlockFinder:
    def __init__(self):
        self.classes, self.after_each = CLASSES, lambda frame: None
        self.blueprint, self.weights = Blueprint(CLASSES), {"kernel": np.zeros(3)}

    def stream(self, frames, threshold, on_error):
        for frame in frames:
            try:
                found = find_blocks(frame.pixels)
            except UserError as error:
                on_error(error)
                continue
            labels, boxes = np.array(list(found), int), np.float32([*found.values()]).reshape(-1, 4)
            scores, size = np.float32(SCORES)[labels - 1], frame.pixels.shape[:2]
            origin = frame.path or frame.name, frame.number, frame.time
            found = Prediction(boxes, labels, scores, self.classes, size, *origin, same_object=0.9)
            yield frame, found.filter(threshold=threshold)
            self.after_each(frame)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def visible(folder):
    names = (path.relative_to(folder).as_posix() for path in contents(folder))
    return sorted(name for name in names if not name.startswith("."))
