import numpy as np

from ssd_jax import Objects


def padded(truths, rows):
    """The boxes of several images as one batch of objects."""
    boxes = np.stack([np.pad(each, ((0, rows - len(each)), (0, 0))) for each in truths])
    valid = np.arange(rows) < np.array([len(each) for each in truths])[:, None]
    return Objects(boxes.astype(np.float32), valid.astype(np.int32), valid)
