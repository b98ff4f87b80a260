"""Windowed runs that released versions stored after two of four steps. Never regenerate them.

`format_2/` is from 8fb1023, and `format_3/`, with mosaics, from e80cc22. The JSON file beside each
holds what that commit detected with it, and the loss of its third step.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import ssd_jax
from ssd_jax.runs.journal import read_journal
from ssd_jax.training import stored_config, train
from tests.runs.test_format_1 import data, picture

pytestmark = pytest.mark.slow


@pytest.fixture(params=["format_2", "format_3"])
def stored(request):
    return Path(__file__).with_name(request.param)


@pytest.fixture
def expected(stored):
    return json.loads(stored.with_suffix(".json").read_text())


def test_it_detects_what_it_did(stored, expected):
    found = ssd_jax.load(stored)(picture(5), threshold=0)
    assert found.names[:3] == expected["names"]
    np.testing.assert_allclose(found.boxes[:3], expected["boxes"], atol=0.05)
    np.testing.assert_allclose(found.scores[:3], expected["scores"], atol=1e-4)


def test_it_resumes(stored, expected, tmp_path):
    run = shutil.copytree(stored, tmp_path / "run")
    train(stored_config(run), data(), workdir=run)
    losses = [entry["loss"] for entry in read_journal(run)]
    assert len(losses) == 4
    assert losses[2] == pytest.approx(expected["third_loss"], rel=1e-3)
    assert not ssd_jax.load(run).blueprint.detection.vote
