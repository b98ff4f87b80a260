"""`format_1/` is a run that version 0.1.0 stored after two of its four steps. Never regenerate it.

`format_1.json` holds what that version detected with it, and the loss of its third step.
"""

import dataclasses
import functools
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import ssd_jax
from ssd_jax import models
from ssd_jax.data import from_arrays
from ssd_jax.runs.differences import differences
from ssd_jax.runs.journal import read_journal
from ssd_jax.runs.migrations import from_format_1
from ssd_jax.training import Config, optimizers, stored_config, train

STORED = Path(__file__).with_name("format_1")
CONFIG = Config(
    backbone=functools.partial(models.TinyNet, width=1),
    neck=functools.partial(models.ExtraLayers, extras=((2, 2, 3, 2, 1),), scale=1.0),
    weights=None,
    priors=ssd_jax.PriorSpec.square(32, (4, 2, 1), (8, 16, 32), (8, 14, 20, 30), (2, 2, 4)),
    image_size=32,
    canvas_scale=1.0,
    optimizer=optimizers.adamw,
    batch_size=2,
    steps=4,
    checkpoint_every=2,
    log_every=1,
    precision="float32",
    test_split="none",
)


def picture(number):
    return (np.arange(32 * 32 * 3).reshape(32, 32, 3) * number % 251).astype(np.uint8)


def data():
    return from_arrays([(picture(n), [[n, 4, 20 + n, 28]], ["ab"[n % 2]]) for n in (1, 2, 3)])


@pytest.fixture(scope="module")
def expected():
    return json.loads(STORED.with_suffix(".json").read_text())


@pytest.mark.slow
def test_it_detects_what_it_did(expected):
    found = ssd_jax.load(STORED)(picture(5), threshold=0)
    assert found.names[:3] == expected["names"]
    np.testing.assert_allclose(found.boxes[:3], expected["boxes"], atol=0.05)
    np.testing.assert_allclose(found.scores[:3], expected["scores"], atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("with_config", [True, False])
def test_it_resumes(with_config, expected, tmp_path):
    run = shutil.copytree(STORED, tmp_path / "run")
    operation = {"checkpoint_every": 2, "log_every": 1}  # which format 1 did not store
    config = CONFIG if with_config else dataclasses.replace(stored_config(run), **operation)
    train(config, data(), workdir=run)
    assert json.loads((run / "run.json").read_text())["format"] == 6
    losses = [entry["loss"] for entry in read_journal(run)]
    assert len(losses) == 4
    assert losses[2] == pytest.approx(expected["third_loss"], rel=1e-2)
    assert not list(run.glob("checkpoints/*damaged*"))


def test_it_is_not_resumed_with_a_part_that_it_never_had(tmp_path):
    run = shutil.copytree(STORED, tmp_path / "run")
    with pytest.raises(ssd_jax.UserError, match="outputs was"):
        train(dataclasses.replace(CONFIG, outputs={"more": 1}), data(), workdir=run)


def test_an_adaptive_run_goes_on_matching_as_it_did(tmp_path):
    old = json.loads((STORED / "run.json").read_text())
    old["settings"]["matcher"] = {"call": "ssd_jax.adaptive.match_adaptive", "keywords": {}}
    (tmp_path / "run.json").write_text(json.dumps(old))
    matcher = stored_config(tmp_path).matcher
    assert (matcher.func, matcher.keywords["force_best"]) == (ssd_jax.match_adaptive, False)


def test_one_that_began_with_init_resumes_with_the_same_command():
    old = json.loads((STORED / "run.json").read_text()) | {"init": "first"}
    from_format_1(old)
    assert not differences(old["init"], "/home/ann/runs/first")
    assert differences(old["init"], "/home/ann/runs/second")
