"""Labelled pictures as files, which overwrite neither each other nor anyone's photographs."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from ssd_jax.core.errors import UserError
from ssd_jax.core.structs import Prediction
from ssd_jax.data import Tones, read_image
from ssd_jax.data.discovery.outputs import DRAWN_SIGNATURE, drawn_by_us
from ssd_jax.data.prefetch import prefetch
from ssd_jax.drawing.boxes import draw_prediction


def write_pictures(
    results: Iterable[tuple[Path, Prediction]],
    targets: Mapping[Path, Path],
    tones: Tones | None = None,
) -> None:
    """Draws each image's detections into its target, a JPEG file."""
    for target in targets.values():
        if target.exists() and (target in targets or not drawn_by_us(target)):
            raise UserError(f"{target} exists and would be lost. Choose another --out.")

    def write(result: tuple[Path, Prediction]) -> None:
        path, prediction = result
        targets[path].parent.mkdir(parents=True, exist_ok=True)
        picture = draw_prediction(read_image(path, tones=tones), prediction)
        picture.save(targets[path], quality=92, comment=DRAWN_SIGNATURE)

    for _ in prefetch(write, results, ahead=4):
        pass
