import dataclasses
import errno
import functools
import json
import os
import shutil
import signal

import jax
import numpy as np
import pytest

import ssd_jax
from ssd_jax import UserError
from ssd_jax.data.formats.shapes import shapes_dataset
from ssd_jax.runs import checkpoints
from ssd_jax.runs.claim import claim
from ssd_jax.runs.journal import read_journal
from ssd_jax.training import Interrupted, progress, stored_config, train
from tests import tiny

pytestmark = pytest.mark.slow


@pytest.fixture
def run(tiny_run, tmp_path):
    return shutil.copytree(tiny_run, tmp_path / "run")


def assert_same_run(folder, other):
    jax.tree.map(
        np.testing.assert_array_equal, checkpoints.restore(folder), checkpoints.restore(other)
    )
    curves = [
        [(e["step"], e["loss"]) for e in read_journal(one) if "loss" in e]
        for one in (folder, other)
    ]
    assert curves[0] == curves[1]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("[!.]*") if path.is_file()}


def at_step(monkeypatch, when, action):
    update = progress.Progress.update

    def update_and_act(self, step, *rest):
        update(self, step, *rest)
        if step == when:
            action()

    monkeypatch.setattr(progress.Progress, "update", update_and_act)


def test_a_run_records_what_happened(tiny_run):
    record = json.loads((tiny_run / "run.json").read_text())
    assert record["format"] == 6
    assert record["versions"]["jax"] == jax.__version__
    assert record["config"]["matcher"]["keywords"]["threshold"] == 0.5
    assert (record["data"]["train"]["images"], record["data"]["test"]["images"]) == (13, 7)
    assert [entry["step"] for entry in read_journal(tiny_run)] == [1, 2, 3, 4, 5, 6]
    assert b"gradient_norm" in next(tiny_run.glob("events.out.tfevents.*")).read_bytes()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_and_the_same_call_goes_on(number, tiny_run, tmp_path, monkeypatch):
    config, handler = tiny.get_config(checkpoint_every=100), signal.getsignal(number)
    at_step(monkeypatch, 1, lambda: os.kill(os.getpid(), number))
    with pytest.raises(Interrupted):
        train(config, workdir=tmp_path)
    assert checkpoints.saved_steps(tmp_path) == [4]
    assert signal.getsignal(number) == handler
    train(config, workdir=tmp_path)
    assert_same_run(tmp_path, tiny_run)


def test_a_damaged_newest_checkpoint_costs_only_its_steps(run, tiny_run, caplog):
    largest = max((p for p in (run / "checkpoints/6").rglob("d/*")), key=lambda p: p.stat().st_size)
    largest.write_bytes(largest.read_bytes()[:100])
    train(tiny.get_config(), workdir=run)
    assert "checkpoints/6 is damaged" in caplog.text
    assert (run / "checkpoints/6.damaged").exists()
    assert_same_run(run, tiny_run)


def test_a_full_disk_stops_the_run_and_keeps_the_last_checkpoint(tiny_run, tmp_path, monkeypatch):
    save = checkpoints.save

    def save_until_full(folder, checkpoint, kept):
        if checkpoint.step > 2:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        save(folder, checkpoint, kept)

    with monkeypatch.context() as patch:
        patch.setattr(checkpoints, "save", save_until_full)
        with pytest.raises(UserError, match=r"(?s)No space left.*checkpoint of step 2"):
            train(tiny.get_config(), workdir=tmp_path)
    train(tiny.get_config(), workdir=tmp_path)
    assert_same_run(tmp_path, tiny_run)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"seed": 1}, "seed was 0 and is now 1"),
        ({"matcher": functools.partial(ssd_jax.match, threshold=0.4)}, "matcher.threshold was 0.5"),
        ({"data": functools.partial(shapes_dataset, 12, 7)}, "data.train.images was 13"),
    ],
)
def test_another_run_is_refused_and_nothing_is_overwritten(run, changes, message):
    before = contents(run)
    with pytest.raises(UserError, match=message):
        train(tiny.get_config(**changes), workdir=run)
    assert contents(run) == before


def test_a_folder_of_other_files_is_refused(tmp_path):
    (tmp_path / "thesis.txt").write_text("mine")
    with pytest.raises(UserError, match="not a run"):
        train(tiny.get_config(), workdir=tmp_path)
    assert os.listdir(tmp_path) == ["thesis.txt"]  # noqa: PTH208


def test_another_programs_run_json_is_not_overwritten(tmp_path):
    (tmp_path / "run.json").write_text('{"experiment": "mine"}')
    with pytest.raises(UserError, match=r"run\.json"):
        train(tiny.get_config(), workdir=tmp_path)
    assert (tmp_path / "run.json").read_text() == '{"experiment": "mine"}'


def test_two_runs_cannot_write_one_folder(run):
    with claim(run), pytest.raises(UserError, match="Another process is writing"):
        train(tiny.get_config(), workdir=run)


def test_where_there_are_no_locks_the_earlier_run_stops_before_it_saves(tmp_path, monkeypatch):
    at_step(monkeypatch, 1, lambda: (tmp_path / ".writer").write_text("a later process"))
    with pytest.raises(UserError, match="taken over"):
        train(tiny.get_config(), workdir=tmp_path)
    assert checkpoints.saved_steps(tmp_path) == []


def test_held_out_ap_along_the_way_and_a_trace_change_nothing(tiny_run, tmp_path):
    train(tiny.get_config(evaluate_every=3), workdir=tmp_path, profile=True)
    assert [entry["step"] for entry in read_journal(tmp_path) if "map_area" in entry] == [3]
    assert list(tmp_path.rglob("*.xplane.pb"))
    assert checkpoints.saved_steps(tmp_path) == [3, 4, 6]
    assert_same_run(tmp_path, tiny_run)


def test_init_keeps_classes_by_name_and_never_scores_what_the_first_run_saw(
    tiny_run, tmp_path, caplog
):
    caplog.set_level("INFO")
    data = dataclasses.replace(
        shapes_dataset(train=10, test=6), classes=("triangle", "star", "circle")
    )
    config = tiny.get_config(steps=1, learning_rate=1e-12)
    result = train(config, data, workdir=tmp_path, init=tiny_run)
    assert "keep their weights: triangle, circle" in caplog.text
    assert "start fresh: star" in caplog.text
    assert [example.name for example in result.held_out] == [
        "shapes_0013",
        "shapes_0014",
        "shapes_0015",
    ]
    gone = tmp_path.with_name("gone") / tiny_run.name
    assert len(train(config, data, workdir=tmp_path, init=gone).held_out) == 3
    old, new = (checkpoints.restore(one).weights for one in (tiny_run, tmp_path))
    old_head, new_head = (w["class_heads.0.conv.kernel"].reshape(-1, 4) for w in (old, new))
    np.testing.assert_allclose(new_head[:, [0, 1, 3]], old_head[:, [0, 3, 1]], atol=1e-8)
    assert not np.allclose(new_head[:, 2], old_head[:, 2], atol=0.01)
    np.testing.assert_allclose(
        new["box_heads.1.conv.kernel"], old["box_heads.1.conv.kernel"], atol=1e-8
    )


def test_a_setting_that_is_refused_does_not_block_its_correction(tiny_run, tmp_path):
    wrong = {
        "multiple of 3": {"accumulate": 3},
        "would stay random": {"frozen_stages": 1},
        "between 0 and 1": {"matcher": functools.partial(ssd_jax.match, threshold=50)},
    }
    for message, changes in wrong.items():
        with pytest.raises(UserError, match=message):
            train(tiny.get_config(**changes), workdir=tmp_path)
    train(tiny.get_config(), workdir=tmp_path)
    assert_same_run(tmp_path, tiny_run)


def test_when_no_checkpoint_can_be_read_nothing_is_touched(run, monkeypatch):
    def stale():
        raise OSError(errno.ESTALE, os.strerror(errno.ESTALE))

    before = contents(run)
    monkeypatch.setattr(checkpoints, "_checkpointer", stale)
    with pytest.raises(UserError, match="No checkpoint"):
        train(tiny.get_config(), workdir=run)
    assert contents(run) == before


def test_a_run_without_reports_logs_no_held_out_ap_and_reopens(tmp_path):
    train(tiny.get_config(evaluate_every=None), workdir=tmp_path)
    assert not any("map_area" in entry for entry in read_journal(tmp_path))
    assert stored_config(tmp_path).evaluate_every is None
    assert tiny.get_config(evaluate_every=None, callbacks=[print]).steps_between_reports == 3000
