"""`export --out=model.safetensors`, and that file in place of its run."""

import dataclasses
import json
import pickle
import shutil

import huggingface_hub.constants
import jax
import numpy as np
import pytest
import safetensors.numpy

import ssd_jax
from ssd_jax import UserError
from ssd_jax.cli.evaluate import Evaluate
from ssd_jax.cli.export import Export
from ssd_jax.data import open_dataset
from ssd_jax.export import export
from ssd_jax.pages.explain import choose_method
from ssd_jax.runs import model_files
from ssd_jax.runs.comparison import compare
from ssd_jax.runs.record import read_record, write_record
from ssd_jax.runs.trained_on import read_trained_on
from ssd_jax.training import train
from ssd_jax.training.start import from_run
from tests import tiny
from tests.data.offline import tfds_home  # noqa: F401
from tests.export.detectors import noise
from tests.loopback import serving


@pytest.fixture(scope="module")
def file(tiny_run, tmp_path_factory):
    out = tmp_path_factory.mktemp("model") / "model.safetensors"
    assert Export(str(tiny_run), out).run() == 0
    return out


def test_it_is_the_same_detector_without_the_optimizer(tiny_run, file):
    run, loaded = ssd_jax.load(tiny_run), ssd_jax.load(file)
    jax.tree.map(np.testing.assert_array_equal, safetensors.numpy.load_file(file), run.weights)
    ours, theirs = (model(noise(40, 50), threshold=0) for model in (loaded, run))
    assert ours.names == theirs.names and ours.names
    np.testing.assert_array_equal(ours.boxes, theirs.boxes)


def test_it_holds_no_path(tiny_run, tmp_path):
    run = shutil.copytree(tiny_run, tmp_path / "secret")
    record = read_record(run) | {"source": "/home/secret", "init": "/runs/secret"}
    record["reading"]["image_dir"] = record["config"]["weights"] = "secret/things"
    record["config"]["objective"] = {"call": "f", "keywords": {"of": "secret"}, "source": "0"}
    write_record(run, record)
    (path,) = export(ssd_jax.load(run), tmp_path / "model.safetensors", run=run)
    assert b"secret" not in path.read_bytes()


def test_float16_halves_the_kernels_and_loads_as_float32(tiny_run, tmp_path):
    run = ssd_jax.load(tiny_run)
    (path,) = export(run, tmp_path / "half.safetensors", precision="float16")
    stored = safetensors.numpy.load_file(path)
    assert {value.dtype.name for value in stored.values() if value.ndim == 4} == {"float16"}
    for name, value in ssd_jax.load(path).weights.items():
        np.testing.assert_allclose(value, run.weights[name], rtol=2**-11, atol=2**-25, strict=True)


def test_compare_and_explain_take_it_for_its_run(tiny_run, file):
    (group,) = compare([tiny_run, file])
    assert group.figures["map_area"] == 2 * [group.figures["map_area"][0]]
    assert choose_method(str(file)).sources == choose_method(str(tiny_run)).sources


def test_other_weights_do_not_keep_the_runs_score(tiny_run, tmp_path):
    (path,) = export(ssd_jax.load(tiny_run, step=4), tmp_path / "a.safetensors", run=tiny_run)
    assert compare([path])[0].unscored == [str(path)]


def test_evaluate_scores_it_as_its_run_and_not_on_its_training_pictures(
    tiny_run, file, capsys, monkeypatch
):
    with pytest.raises(UserError, match="--data=DIR"):
        Evaluate(str(file)).run()
    unsplit = open_dataset(dataclasses.replace(tiny.get_config().data(), splits={}))
    monkeypatch.setattr("ssd_jax.inference.scoring.open_dataset", lambda *_, **__: unsplit)
    capsys.readouterr()
    Evaluate(str(file), data="anywhere", json=True).run()
    expected = json.loads((tiny_run / "scores.json").read_text())
    assert json.loads(capsys.readouterr().out)["coco"] == pytest.approx(expected["coco"])


@pytest.fixture
def hub(file, tmp_path, monkeypatch, tfds_home):  # noqa: F811
    with serving({"/me/cells/resolve/main/model.safetensors": file.read_bytes()}) as server:
        settings = {
            "ENDPOINT": server.address,
            "HUGGINGFACE_CO_URL_TEMPLATE": server.address
            + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(tmp_path / "hub"),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_TELEMETRY": True,
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
        }
        for name, value in settings.items():
            monkeypatch.setattr(huggingface_hub.constants, name, value)
        yield server
    model_files._locate.cache_clear()


def test_training_starts_from_it_on_the_hub(tiny_run, hub, tmp_path):
    train(tiny.get_config(), workdir=tmp_path / "run", init="hf:me/cells")
    weights = (
        from_run(tiny.get_config(), ssd_jax.load(tiny_run).blueprint, run).checkpoint.weights
        for run in ("hf:me/cells", tiny_run)
    )
    jax.tree.map(np.testing.assert_array_equal, *weights)
    assert read_record(tmp_path / "run")["init"] == "hf:me/cells" and len(hub.fetched) == 1


@pytest.mark.parametrize(
    ("name", "message"), [("hf:me/other", "Could not fetch"), ("hf:cells", "hf:OWNER/NAME")]
)
def test_a_wrong_name_on_the_hub_gets_a_message(hub, name, message):
    with pytest.raises(UserError, match=message):
        ssd_jax.load(name)


def test_a_file_exports_again_with_its_history(tiny_run, file, tmp_path):
    (again,) = export(ssd_jax.load(file), tmp_path / "again.safetensors", run=file)
    assert read_trained_on(again).digests == read_trained_on(tiny_run).digests
    assert read_trained_on(again).sketches() == read_trained_on(tiny_run).sketches() != []
    assert read_record(again)["scores"] == read_record(file)["scores"]


def test_it_has_no_steps_to_choose_or_fork(file, tmp_path):
    with pytest.raises(UserError, match="no checkpoints"):
        ssd_jax.load(file, step=2)
    with pytest.raises(UserError, match="--init"):
        train(tiny.get_config(), workdir=tmp_path, fork=file)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda whole: whole[:-9], "nor a whole model"),
        (lambda whole: whole[:-1] + bytes([whole[-1] ^ 1]), "checksum"),
        (lambda whole: whole.replace(b'version\\":3', b'version\\":4'), "Upgrade"),
        (lambda whole: whole.replace(b'version\\":3', b'version\\":1'), "checksum of its header"),
        (lambda whole: whole.replace(b"123.675", b"128.675"), "checksum of its header"),
        (lambda whole: whole.replace(b"header_checksum", b"header_checksun"), "checksum"),
        (lambda whole: whole.replace(b'"F32"', b'"I32"', 1), "checksum of its weights"),
        (lambda _: safetensors.numpy.save({"a": np.ones(1)}), "no detector"),
        (lambda _: pickle.dumps({}), "ssd-jax import"),
    ],
)
def test_any_other_file_is_named_with_its_fault(file, tmp_path, change, message):
    (tmp_path / "odd.safetensors").write_bytes(change(file.read_bytes()))
    with pytest.raises(UserError, match=rf"odd\.safetensors.*{message}"):
        ssd_jax.load(tmp_path / "odd.safetensors")


def test_a_run_that_has_trained_further_does_not_replace_its_export(tiny_run, file, tmp_path):
    detector, out = ssd_jax.load(tiny_run), shutil.copy(file, tmp_path / "model.safetensors")
    later = detector.with_weights({name: 2 * np.asarray(x) for name, x in detector.weights.items()})
    with pytest.raises(UserError, match="--overwrite"):
        export(later, out, run=tiny_run)
    assert out.read_bytes() == file.read_bytes()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [("ssd_jax.models.", "subprocess.run.", "never brings"), ("classes", "x", "damaged.*classes")],
)
def test_a_right_checksum_does_not_vouch_for_the_record(file, tmp_path, old, new, message):
    record = json.loads(json.dumps(read_record(file)).replace(old, new))
    content = model_files.serialize(record, model_files.read_weights(file))
    (tmp_path / "odd.safetensors").write_bytes(content)
    with pytest.raises(UserError, match=rf"odd\.safetensors.*{message}"):
        ssd_jax.load(tmp_path / "odd.safetensors")


def test_sketches_that_would_make_it_unreadable_are_left_out(
    tiny_run, file, tmp_path, monkeypatch, caplog
):
    header = safetensors.safe_open(file, "numpy").metadata()["ssd-jax"]
    monkeypatch.setattr(model_files, "_MAX_HEADER_BYTES", len(header) - 500)
    (path,) = export(ssd_jax.load(tiny_run), tmp_path / "model.safetensors", run=tiny_run)
    assert read_trained_on(path) == (read_trained_on(tiny_run).digests, [])
    assert "no room for sketches of 13 training images" in caplog.text


def test_only_an_export_of_the_same_run_is_replaced_unasked(tiny_run, file, tmp_path):
    detector, out = ssd_jax.load(tiny_run), shutil.copy(file, tmp_path / "model.safetensors")
    export(detector.with_threshold(0.3), out, run=tiny_run)
    for other in (shutil.copytree(tiny_run, tmp_path / "other"), out):
        with pytest.raises(UserError, match="--overwrite"):
            export(detector, out, run=other)
    assert ssd_jax.load(out).blueprint.threshold == 0.3
    export(detector.with_threshold(0.4), out, overwrite=True)
    assert ssd_jax.load(out).blueprint.threshold == 0.4
