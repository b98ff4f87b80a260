import csv
import json
import unicodedata
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from ssd_jax.results.names import name_files
from tests.inference.videos import write_video
from tests.results.blocks import BLUE, GREEN, RED, blocks, photo, visible


def table(path):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))


@pytest.fixture
def mixed(tmp_path):
    photo(tmp_path / "in/a.png", RED, GREEN, BLUE)
    photo(tmp_path / "in/site/empty.png")
    write_video(tmp_path / "in/v.mp4", [blocks(), blocks(None, GREEN)])


def test_rows_and_counts_use_the_runs_threshold_beside_result_files(predict, mixed):
    predict("in", "--out=out", "--format=csv,voc", "--format=counts")
    assert Path("out/detections.csv").read_text().splitlines() == [
        "image,frame,class,score,xmin,ymin,xmax,ymax",
        "a.png,,red,0.9000,8.00,4.00,24.00,20.00",
        "a.png,,green,0.7000,32.00,16.00,60.00,40.00",
        "v.mp4,1,green,0.7000,32.00,16.00,60.00,40.00",
    ]
    assert Path("out/counts.csv").read_text().splitlines() == [
        "image,frame,red,green,blue",
        "a.png,,1,1,0",
        "site/empty.png,,0,0,0",
        "v.mp4,0,0,0,0",
        "v.mp4,1,0,1,0",
    ]
    assert Path("out/comp4_det_test_blue.txt").read_text().startswith("a 0.2")
    assert "\nv_000001 0." in Path("out/comp4_det_test_green.txt").read_text()


def test_json_and_the_filter_by_class(predict, mixed):
    predict("in", "--out=out", "--format=json,counts", "--classes=blue,red", "--threshold=0.1")
    content = json.loads(Path("out/predictions.json").read_text())
    assert (content["classes"], content["threshold"]) == (["blue", "red"], 0.1)
    still, _, _, frame = content["images"]
    assert still["detections"] == [
        {"class": "red", "score": 0.9, "box": RED},
        {"class": "blue", "score": 0.2, "box": BLUE},
    ]
    size = {"width": 64, "height": 48}
    assert frame == {"image": "v.mp4", "frame": 1, "time": 0.1, **size, "detections": []}
    assert table("out/counts.csv")[:2] == [
        ["image", "frame", "blue", "red"],
        ["a.png", "", "1", "1"],
    ]


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--classes=rde", "'rde' is none of the run's classes: red, green, blue"),
        ("--format=xml", "'xml' is none of the formats: pictures, json"),
        ("--format=labels-voc,labels-yolo", "in one form"),
        ("--every=0", "--every"),
        ("--threshold=50", "from 0 to 1"),
    ],
)
def test_a_mistake_gets_a_message(option, message, predict, mixed):
    assert message in predict("in", "--out=out", option, status=1)
    assert not Path("out").exists()


def test_names_stay_text_in_a_spreadsheet(predict, finder, tmp_path):
    finder.classes = ('=SUM(1,"2")', "frame", "猫")
    photo(tmp_path / "in/@x;=1.png", RED)
    predict("in", "--out=out", "--format=csv,counts")
    assert table("out/detections.csv")[1][:3] == ["'@x;=1.png", "", '\'=SUM(1,"2")']
    assert table("out/counts.csv")[0][2:] == ['\'=SUM(1,"2")', "frame (class)", "猫"]
    assert Path("out/counts.csv").read_bytes().startswith(b"\xef\xbb\xbf")


def test_crops_show_their_boxes_in_a_folder_that_no_name_leaves(predict, finder, mixed, tmp_path):
    finder.classes = ("..", "a/b", "blue")
    predict("in", "--out=out", "--format=crops")
    names = ["crops/%2E%2E/a_0.jpg", "crops/a%2Fb/a_1.jpg", "crops/a%2Fb/v_000001_0.jpg"]
    assert visible(tmp_path / "out") == names
    crop = np.asarray(Image.open(f"out/{names[1]}"))
    np.testing.assert_allclose(crop, np.broadcast_to([0, 255, 0], (24, 28, 3)), atol=3)


def test_what_is_passed_over_is_named_and_costs_no_other_file(predict, mixed, tmp_path):
    photo(tmp_path / "in/panorama.png", [0, 0, 66_000, 2], size=(4, 66_000))
    pages = [Image.fromarray(blocks(box)) for box in (RED, None)]
    pages[0].save("in/pages.tif", save_all=True, append_images=pages[1:])
    for name in ("bad.jpg", "bad.mov", "raw.cr2"):
        (tmp_path / "in" / name).write_text("no picture")
    for _ in range(2):  # the second call must not take the first one's results for sources
        said = predict("in", "--out=in/out", "--format=pictures,crops,labels-yolo", status=1)
        assert "4 of 5 images (5 pages) and 1 of 2 videos (2 frames)" in said
        assert "Could not read 2 files: bad.jpg, bad.mov" in said and "raw.cr2" in said
    drawn = ["a.jpg", "empty.jpg", "pages_000000.jpg", "pages_000001.jpg", "panorama.jpg", "v.mp4"]
    assert set(drawn) < set(visible(tmp_path / "in/out"))
    assert "1 of 2 videos" in predict("in", "--out=other", "--format=counts", status=1)


@given(st.sets(st.lists(st.sampled_from([*"aA_/.# é\n", "e\u0301", "_000001", "~2"])).map("".join)))
def test_no_two_pictures_or_frames_share_a_file_name(texts):
    files = (Path(f"/in/{text}{suffix}") for text in sorted(texts) for suffix in (".jpg", ".mp4"))
    paths = [path for path in dict.fromkeys(files) if path.suffix and ".." not in path.parts]
    videos = {path for path in paths if path.suffix == ".mp4"}
    names = name_files(paths, Path("/"), videos)
    stems = [n.stem + "_000001" * (path in videos) for path, n in zip(paths, names, strict=True)]
    assert len({unicodedata.normalize("NFC", stem).lower() for stem in stems}) == len(stems)
    assert not any(stem[0] in ".# " or "/" in stem or "\n" in stem for stem in stems)


@pytest.mark.parametrize("formats", ["counts", "counts,voc"])
def test_a_second_class_stays_hidden_whatever_else_is_written(formats, predict, tmp_path):
    photo(tmp_path / "a.png", RED, RED)  # one block, found as red and less surely as green
    predict("a.png", "--out=out", f"--format={formats}", "--classes=green")
    assert (tmp_path / "out/counts.csv").read_text().split() == ["image,frame,green", "a.png,,0"]
