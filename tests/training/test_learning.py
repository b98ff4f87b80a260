import dataclasses

import pytest

from ssd_jax.data.formats.shapes import shapes_dataset
from ssd_jax.training import load_config, train

pytestmark = pytest.mark.slow


def test_the_shapes_config_learns_in_a_short_run(optimized, tmp_path):
    config = dataclasses.replace(load_config("shapes"), steps=200)
    assert train(config, shapes_dataset(300, 50), workdir=tmp_path).scores.map_area > 0.8
