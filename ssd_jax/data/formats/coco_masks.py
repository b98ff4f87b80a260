"""The box around a COCO `segmentation`, for annotations that have no `bbox`."""

import msgspec

from ssd_jax.data.formats.records import Box, enclose


class _RunLengths(msgspec.Struct):
    size: tuple[int, int]
    counts: str | list[int]


def enclose_segmentation(segmentation: msgspec.Raw) -> Box | None:
    """Return the box around polygons or a run-length mask, or None if it is neither.

    >>> enclose_segmentation(msgspec.Raw(b"[[1, 2, 5, 2, 3, 4], [7, 7, 8, 8, 7, 8]]"))
    (1.0, 2.0, 8.0, 8.0)
    """
    try:
        shape = msgspec.json.decode(segmentation, type=_RunLengths | list[list[float] | float])
    except msgspec.DecodeError:
        return None
    if isinstance(shape, _RunLengths):
        return _enclose_mask(shape)
    numbers = [n for part in shape for n in (part if isinstance(part, list) else [part])]
    return enclose(numbers[::2], numbers[1::2]) if numbers and not len(numbers) % 2 else None


def _enclose_mask(runs: _RunLengths) -> Box | None:
    from faster_coco_eval.core import mask  # slow to import, and seldom needed

    if not (runs.counts and all(0 < side < 2**16 for side in runs.size)):
        return None
    try:
        encoded = {"size": list(runs.size), "counts": runs.counts}
        if isinstance(runs.counts, list):
            encoded = mask.frPyObjects(encoded, *runs.size)
        x, y, width, height = mask.toBbox(encoded).ravel().tolist()
    except (TypeError, ValueError, RuntimeError):
        return None
    return x, y, x + width, y + height
