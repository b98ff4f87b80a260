"""Nothing is lost: neither a user's files nor earlier results, whatever ends the command."""

import json
import resource
import shutil
import signal

import numpy as np
import pytest

from ssd_jax.results import FORMATS
from tests.inference.videos import write_video
from tests.results.blocks import GREEN, RED, blocks, contents, photo, visible

every_format = pytest.mark.parametrize("form", [f"--format={name}" for name in FORMATS])


@pytest.fixture(autouse=True)
def photos(tmp_path):
    return [photo(tmp_path / "photos" / f"{name}.jpg", RED, GREEN) for name in ("first", "second")]


@every_format
def test_a_repeated_command_adds_new_photos_and_leaves_the_users_own(form, predict, tmp_path):
    predict("photos", "--out=out", form)
    (tmp_path / "out/notes.txt").write_text("mine")
    photo(tmp_path / "photos/third.jpg", RED)
    predict(tmp_path / "photos", "--out=out", form)
    predict("photos", "--out=fresh", form)
    assert visible(tmp_path / "out") == sorted([*visible(tmp_path / "fresh"), "notes.txt"])


@every_format
@pytest.mark.parametrize("names", [["first", "second"], ["third", "fourth"]])
def test_the_next_days_card_does_not_replace_the_first_days_results(form, names, predict, tmp_path):
    predict("photos", "--out=days", form)
    before = contents(tmp_path / "days")
    shutil.rmtree(tmp_path / "photos")
    for name in names:
        photo(tmp_path / f"photos/{name}.jpg", GREEN)
    said = predict("photos", "--out=days", form, status=1)
    assert "2 other or changed sources" in said and "--overwrite" in said
    assert contents(tmp_path / "days") == before
    predict("photos", "--out=days", form, "--overwrite")
    predict("photos", "--out=fresh", form)
    assert visible(tmp_path / "days") == visible(tmp_path / "fresh")


def test_another_video_of_the_same_name_does_not_replace_the_firsts_results(predict, tmp_path):
    words = "clip.mp4", "--out=out", "--format=pictures,counts"
    write_video(tmp_path / "clip.mp4", [blocks(RED)] * 3)
    predict(*words)
    predict(*words)
    before = contents(tmp_path / "out")
    write_video(tmp_path / "clip.mp4", [blocks(GREEN)] * 3)
    assert "1 other or changed source," in predict(*words, status=1)
    assert contents(tmp_path / "out") == before


@pytest.mark.parametrize("change", ["weights", "settings"])
def test_a_run_that_has_changed_does_not_replace_its_earlier_results(change, predict, finder):
    predict("photos", "--out=out")
    if change == "weights":
        finder.weights = {"kernel": np.ones(3)}
    else:
        finder.blueprint = finder.blueprint.with_detection(nms_threshold=0.6)
    assert "other weights or options" in predict("photos", "--out=out", status=1)


def test_results_stay_if_the_card_is_pulled_out_halfway(predict, finder, photos, tmp_path):
    predict("photos", "--out=out")
    before = contents(tmp_path / "out")
    finder.after_each = lambda _: photos[1].unlink(missing_ok=True)
    assert "1 source that could not be read again" in predict("photos", "--out=out", status=1)
    assert contents(tmp_path / "out") == before


def test_a_damaged_file_may_be_taken_away_before_the_command_is_repeated(predict, photos):
    photos[1].write_text("damaged")
    predict("photos", "--out=out", status=1)
    photos[1].unlink()
    assert "1 of 1 image" in predict("photos", "--out=out")


@every_format
def test_another_commands_results_are_replaced_only_on_request(form, predict, tmp_path):
    predict("photos/second.jpg", "--out=out", form)
    before = contents(tmp_path / "out")
    for other in ["photos/first.jpg"], ["photos/second.jpg", "--threshold=0.8"]:
        assert "--overwrite" in predict(*other, "--out=out", form, status=1)
    assert contents(tmp_path / "out") == before
    predict("photos/first.jpg", "--out=out", form, "--overwrite")
    assert not any(b"second" in content for content in contents(tmp_path / "out").values())


@every_format
def test_a_file_that_the_user_made_or_changed_stays_even_on_request(form, predict, tmp_path):
    predict("photos", "--out=out", form)
    name = visible(tmp_path / "out")[-1]
    (tmp_path / "own" / name).parent.mkdir(parents=True)
    named_as_results = form in ("--format=voc", "--format=coco")
    for out in ("out",) if named_as_results else ("out", "own"):
        (tmp_path / out / name).write_text("corrected")
        before = contents(tmp_path / out)
        assert name in predict("photos", f"--out={out}", form, "--overwrite", status=1)
        assert contents(tmp_path / out) == before


def test_a_label_that_is_corrected_while_the_command_runs_stays(predict, finder, tmp_path):
    predict("photos", "--out=out", "--format=labels-yolo")
    label = tmp_path / "out/labels/first.txt"
    finder.after_each = lambda _: label.write_text("corrected")
    predict("photos", "--out=out", "--format=labels-yolo", status=1)
    assert label.read_text() == "corrected"


def test_without_an_out_each_call_gets_a_new_folder(predict, tmp_path):
    predict("photos/first.jpg")
    assert "to predictions-2" in predict("photos/second.jpg")
    assert "2 of 2 images to predictions-3" in predict(".")
    assert visible(tmp_path / "predictions") == ["first.jpg"]
    assert visible(tmp_path / "predictions-2") == ["second.jpg"]


def test_formats_share_a_folder_but_no_source_is_replaced(predict, tmp_path):
    predict("photos", "--out=out")
    predict("photos", "--out=out", "--format=counts")
    assert visible(tmp_path / "out") == ["counts.csv", "first.jpg", "second.jpg"]
    for folder in ("photos", "out"):
        assert "would be lost" in predict(folder, f"--out={folder}", "--overwrite", status=1)


def test_results_without_a_receipt_are_replaced_on_request(predict, tmp_path):
    words = "photos", "--out=out", "--format=pictures,voc,coco"
    predict(*words)
    names = visible(tmp_path / "out")
    shutil.rmtree(tmp_path / "out/.ssd-jax")
    assert "--overwrite" in predict(*words, status=1)
    predict(*words, "--overwrite")
    assert visible(tmp_path / "out") == names
    (tmp_path / "out/comp4_det_test_cat.txt").write_text("would be scored with ours")
    assert "another detector's" in predict(*words, "--overwrite", status=1)


def test_a_receipt_has_no_say_outside_its_folder(predict, tmp_path):
    predict("photos", "--out=out")
    shutil.copy(tmp_path / "out/first.jpg", tmp_path / "kept.jpg")
    receipt = tmp_path / "out/.ssd-jax/pictures.json"
    assert str(tmp_path) not in receipt.read_text()
    content = json.loads(receipt.read_text())
    content["files"]["../kept.jpg"] = content["files"]["first.jpg"]
    receipt.write_text(json.dumps(content))
    predict("photos", "--out=out", "--overwrite")
    assert (tmp_path / "kept.jpg").exists()


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_stopped_command_changes_nothing(stop, predict, finder, photos, tmp_path):
    words = "photos", "--out=out", "--format=pictures,csv,crops,voc,labels-coco"
    predict(*words)
    before = contents(tmp_path / "out")
    photo(photos[0], GREEN)
    finder.after_each = lambda _: signal.raise_signal(stop)
    predict(*words, "--overwrite", status=130)
    assert contents(tmp_path / "out") == before


@every_format
def test_a_full_disk_changes_nothing(form, predict, tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (100, 48, 64, 3), np.uint8)
    clip = write_video(tmp_path / "clip.mp4", noise)
    predict("photos", "--out=out", form)
    before, limits = contents(tmp_path / "out"), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        said = predict(clip, "--out=out", form, "--overwrite", status=1)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "Cannot write to out: File too large" in said
    assert contents(tmp_path / "out") == before


def test_results_stay_if_nothing_can_be_read_any_more(predict, photos, tmp_path):
    predict("photos", "--out=out")
    for path in photos:
        path.write_text("damaged")
    assert "nothing was written" in predict("photos", "--out=out", "--overwrite", status=1)
    assert visible(tmp_path / "out") == ["first.jpg", "second.jpg"]
