import subprocess
import sys

import numpy as np
import pytest

from ssd_jax import pad_objects


@pytest.mark.parametrize(
    ("boxes", "labels", "cause"),
    [
        ([[10, 20, 110, 220]], [1], "pixels"),
        ([[0.5, 0.1, 0.2, 0.3]], [1], "swapped"),
        ([[0.1, 0.1, 0.2, 0.3]], [0], "background"),
        ([[0.1, 0.1, 0.2, 0.3]], [1.5], "whole numbers"),
        ([[0.1, 0.1, np.nan, 0.3]], [1], "finite"),
        ([[0.1, 0.1, 0.2, 0.3]], [1, 2], r"\(1, 4\), \(2,\)"),
        ([[0.1, 0.1, 0.2, 0.3]] * 3, [1] * 3, "do not fit"),
    ],
)
def test_pad_objects_refuses(boxes, labels, cause):
    with pytest.raises(ValueError, match=cause):
        pad_objects(boxes, labels, 2)


def test_pad_objects_takes_no_objects_and_a_box_that_reaches_outside():
    assert not pad_objects([], [], 2).valid.any()
    assert pad_objects([[0.2342, 0.1980, 1.3273, 0.6320]], [1], 2).boxes[0, 2] == pytest.approx(
        1.3273
    )


@pytest.mark.slow
def test_importing_the_package_is_light_and_touches_no_device():
    program = """
import sys, ssd_jax, jax._src.xla_bridge as bridge
heavy = {"flax", "orbax", "PIL", "tensorflow_datasets", "tensorflow", "torch", "tyro"}
print(sorted(heavy & sys.modules.keys()), bridge.backends_are_initialized())
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "[] False"
