"""The parts of `finetune`, stored in a run and exported."""

import functools

import pytest

import ssd_jax
from ssd_jax import models
from ssd_jax.cli.export import Export
from tests.export.detectors import detector, save_run

pytestmark = pytest.mark.slow


def test_a_pyramid_with_a_shared_head_loads_and_passes_exports_own_check(tmp_path):
    model = detector(
        neck=functools.partial(models.FeaturePyramid, width=16, extras=1),
        head=models.SharedHead,
        scores=ssd_jax.sigmoid_scores,
        priors=ssd_jax.PriorSpec.points(40, (8, 16, 32)).fit((40, 64), [(5, 8), (3, 4), (2, 2)]),
    )
    assert sum(name.startswith("box_heads.1") for name in model.weights) == 0
    run = save_run(model, tmp_path / "run")
    assert ssd_jax.load(run).blueprint.priors == model.blueprint.priors
    assert Export(str(run), tmp_path / "model.onnx").run() == 0
