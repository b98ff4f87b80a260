"""`format_2/` is a windowed run that 8fb1023 stored after two of four steps. Never regenerate it.

`format_2.json` holds what that commit detected with it, and the loss of its third step.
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

STORED = Path(__file__).with_name("format_2")
EXPECTED = json.loads(STORED.with_suffix(".json").read_text())


def test_it_detects_what_it_did():
    found = ssd_jax.load(STORED)(picture(5), threshold=0)
    assert found.names[:3] == EXPECTED["names"]
    np.testing.assert_allclose(found.boxes[:3], EXPECTED["boxes"], atol=0.05)
    np.testing.assert_allclose(found.scores[:3], EXPECTED["scores"], atol=1e-4)


def test_it_resumes(tmp_path):
    run = shutil.copytree(STORED, tmp_path / "run")
    train(stored_config(run), data(), workdir=run)
    losses = [entry["loss"] for entry in read_journal(run)]
    assert len(losses) == 4
    assert losses[2] == pytest.approx(EXPECTED["third_loss"], rel=1e-3)
