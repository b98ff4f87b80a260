"""A run's files in a bucket."""

import importlib.util
import os
import urllib.parse
import urllib.request

import fsspec
import pytest

from ssd_jax.core.errors import UserError
from ssd_jax.runs import checkpoints, folders
from ssd_jax.runs.claim import claim, confirm_writer, take_over
from ssd_jax.runs.folders import names_in, run_folder
from ssd_jax.runs.journal import Journal, read_journal
from tests.runs.emulator import bucket, emulator  # noqa: F401
from tests.runs.test_checkpoints import save

# ruff: noqa: F811
pytestmark = pytest.mark.slow


def put(path, content):
    """Writes an object as another process would, unseen by this one's client."""
    query = urllib.parse.urlencode({"uploadType": "media", "name": path.split("/", 3)[3]})
    address = f"{os.environ['STORAGE_EMULATOR_HOST']}/upload/storage/v1/b/bucket/o?{query}"
    urllib.request.build_opener(urllib.request.ProxyHandler({})).open(address, content).close()


def test_checkpoints_go_to_the_bucket_and_are_pruned_there(bucket, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert checkpoints.restore(bucket) is None
    for step in (1, 9, 10, 11):
        save(bucket, step)
    assert names_in(run_folder(bucket) / "checkpoints") == {"9", "10", "11"}
    assert checkpoints.restore(bucket).optimizer == {"count": 11}
    assert not list(tmp_path.iterdir())


def test_an_upload_that_is_cut_short_is_no_checkpoint(bucket, monkeypatch):
    def copy_some(source, target):
        (target / "left").write_bytes(b"over")
        raise ConnectionError

    save(bucket, 1)
    with monkeypatch.context() as patch, pytest.raises(ConnectionError):
        patch.setattr(folders, "copy_folder", copy_some)
        save(bucket, 2)
    assert checkpoints.saved_steps(bucket) == [1]
    save(bucket, 2)
    assert checkpoints.restore(bucket).step == 2
    assert "left" not in names_in(run_folder(bucket) / "checkpoints/2")


def test_damage_is_set_aside_but_a_failed_download_is_not_damage(bucket, monkeypatch):
    def fail(source, target):
        raise ConnectionError

    save(bucket, 1)
    save(bucket, 2)
    with monkeypatch.context() as patch, pytest.raises(ConnectionError):
        patch.setattr(folders, "copy_folder", fail)
        checkpoints.restore(bucket)
    put(f"{bucket}/checkpoints/2/manifest.ocdbt", b"damaged")
    assert checkpoints.restore(bucket).step == 1
    checkpoints.set_aside_after(bucket, 1)
    assert names_in(run_folder(bucket) / "checkpoints") == {"1", "2.damaged"}


def test_the_later_process_takes_a_run_over(bucket):
    with claim(run := run_folder(bucket)):
        first = take_over(run)
        confirm_writer(run, first)
        confirm_writer(run, take_over(run))
        with pytest.raises(UserError, match="taken over"):
            confirm_writer(run, first)


def test_a_folder_may_be_the_consoles_empty_one_but_not_hold_other_files(bucket):
    fsspec.filesystem("gcs").pipe_file(f"{bucket}/", b"")
    with claim(run_folder(bucket)):
        put(f"{bucket}/notes.txt", b"mine")
    with pytest.raises(UserError, match="is not a run"), claim(run_folder(bucket)):
        pass


def test_a_missing_bucket_is_named(emulator):
    with pytest.raises(UserError, match="Does the bucket exist"), claim("gs://missing/run"):
        pass


def test_the_journal_goes_on_from_a_step(bucket):
    for start, steps in ((0, (1, 2, 3)), (2, (4,))):
        journal = Journal(run_folder(bucket), start)
        for step in steps:
            journal.write(step, {"loss": 1.0})
        journal.publish()
        journal.close()
    assert [entry["step"] for entry in read_journal(bucket)] == [1, 2, 4]
    assert len(names_in(run_folder(bucket))) == 2


@pytest.mark.parametrize("run", ["gs://bucket/run[12]", "gs://bucket/*", "gs://", "ftp://bucket/a"])
def test_other_addresses_are_refused(run, emulator):
    with pytest.raises(UserError, match="gs://BUCKET/FOLDER"):
        run_folder(run)


def test_a_missing_client_is_named(bucket, monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(UserError, match=r"\[gcs\]"):
        run_folder(bucket)
