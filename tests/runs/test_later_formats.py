"""Windowed runs that released versions stored after two of four steps. Never regenerate them.

`format_2/` is from 8fb1023; `format_3/`, with mosaics, from e80cc22; `format_4/`, with box voting,
from 050b911, which also exported it as `model_file_1.safetensors`; `format_5/` from bae0e7b, with
`model_file_2.safetensors`; and `format_6/`, with the cell norm, from 332b576. The JSON file beside
each run holds what that commit detected.
"""

import dataclasses
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import ssd_jax
from ssd_jax.data import from_arrays, open_dataset
from ssd_jax.inference.loading import read_weights
from ssd_jax.inference.scoring import find_trained_on
from ssd_jax.runs.journal import read_journal
from ssd_jax.runs.record import read_blueprint, write_record
from ssd_jax.runs.trained_on import read_trained_on
from ssd_jax.training import stored_config, train
from ssd_jax.training.settings import with_settings
from tests.runs.test_format_1 import data, picture

pytestmark = pytest.mark.slow


@pytest.fixture(params=["format_2", "format_3", "format_4", "format_5", "format_6"])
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


def test_it_resumes(stored, tmp_path):
    run = shutil.copytree(stored, tmp_path / "run")
    train(stored_config(run), data(), workdir=run)
    steps = [entry["step"] for entry in read_journal(run)]
    assert steps == [1, 2, 3, 4] and read_journal(run)[:2] == read_journal(stored)[:2]
    assert "auto" not in json.dumps(json.loads((run / "run.json").read_text())["config"])
    assert ssd_jax.load(run).blueprint.detection.vote == (stored.name >= "format_4")


def test_only_a_run_that_learned_from_stretched_images_goes_on_stretching(stored):
    preprocess = dataclasses.replace(read_blueprint(stored).preprocess, size=(320, 320))
    expected = (320, 320) if stored.name == "format_2" else (448, 256)
    assert preprocess.input_for((160, 90)) == expected


def test_its_sketches_recognize_turned_copies(stored):
    turned = (np.rot90(picture(1)).copy(), [[4, 11, 28, 31]], ["b"])
    other = (picture(5), [[1, 4, 21, 28]], ["b"])
    examples = open_dataset(from_arrays([turned, other])).examples
    assert read_trained_on(stored).unseen(examples) == [examples[1]]


def test_a_model_file_of_version_1_is_its_run_and_says_that_it_has_no_sketches(caplog):
    run, file = (Path(__file__).with_name(n) for n in ("format_4", "model_file_1.safetensors"))
    np.testing.assert_equal(read_weights(file), dict(read_weights(run)))
    assert read_blueprint(file).normalization == read_blueprint(run).normalization
    assert ssd_jax.load(file).classes == ("a", "b")
    assert find_trained_on(file).unseen(open_dataset(data()).examples) == []
    assert "has no sketches" in caplog.text


def test_a_model_file_of_version_2_detects_what_its_run_did():
    file = Path(__file__).with_name("model_file_2.safetensors")
    found, expected = (
        ssd_jax.load(one)(picture(5), threshold=0) for one in (file, file.with_name("format_5"))
    )
    np.testing.assert_allclose(found.boxes, expected.boxes, atol=1e-4)
    assert (
        read_trained_on(file).sketches() == read_trained_on(file.with_name("format_5")).sketches()
    )


def test_a_config_with_the_cell_norm_cannot_resume_a_run_that_has_group_norm(tmp_path):
    run = shutil.copytree(Path(__file__).with_name("format_5"), tmp_path / "run")
    config = with_settings(stored_config(run), {"neck.norm": "cell"})
    with pytest.raises(ssd_jax.UserError, match="norm was 'group' and is now 'cell'"):
        train(config, data(), workdir=run)


def test_a_run_of_format_4_keeps_its_absolute_paths(tmp_path):
    record = json.loads(Path(__file__).with_name("format_4").joinpath("run.json").read_text())
    record["settings"]["weights"] = "/weights/model.safetensors"
    write_record(tmp_path, record)
    assert stored_config(tmp_path).weights == "/weights/model.safetensors"
