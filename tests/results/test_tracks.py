import json
from pathlib import Path

import numpy as np
import pytest

from ssd_jax.cli import predict as command
from ssd_jax.drawing import boxes as drawing
from tests.inference.finder import Finder, scene
from tests.inference.videos import write_video
from tests.results.blocks import GREEN, RED, blocks, photo
from tests.results.test_formats import table


@pytest.mark.parametrize("every", [1, 2])
def test_thirty_objects_in_a_video_are_counted(every, predict, monkeypatch):
    """Those that go right meet those that go down, and a detector sees one box where they touch."""
    monkeypatch.setattr(command.Predict, "load", lambda *_: Finder((128, 128)))

    def box(index, frame):
        along, across = 4 * frame - 20 * index - 12, 16 + index * 36 % 96
        x, y = (along, across) if index % 2 else (across, along)
        return np.clip([x, y, x + 12, y + 12], 0, 128)

    frames = [scene((128, 128), [box(index, n) for index in range(30)]) for n in range(182)]
    write_video(Path("v.mp4"), frames, 25)
    said = predict("v.mp4", "--out=out", "--format=tracks", f"--every={every}")
    count = len({row[-1] for row in table("out/tracks.csv")[1:]})
    assert abs(count - 30) <= 1
    assert f"Distinct objects: {count} red, 0 blue\n" in said


@pytest.mark.parametrize("name", ["green", '="猫",\n'])
def test_every_row_has_the_objects_final_class(name, predict, finder):
    finder.classes = ("red", name, "blue")
    write_video(Path("v.mp4"), [blocks(GREEN)] * 8 + [blocks(None, GREEN)] * 200)
    predict("v.mp4", "--out=out", "--format=tracks,csv")
    detections, tracks = table("out/detections.csv"), table("out/tracks.csv")
    assert (detections[1][2], detections[-1][2].lstrip("'")) == ("red", name)
    assert tracks[0] == [*detections[0], "track"]
    assert tracks[1:] == [[*row[:2], detections[-1][2], *row[3:], "1"] for row in detections[1:]]
    said = predict("v.mp4", "--out=red", "--format=tracks", "--classes=red")
    assert "Distinct objects: 0 red\n" in said
    assert table("red/tracks.csv") == tracks[:1]


def test_each_file_is_counted_alone(predict):
    for name in "a.mp4", "b.mp4":
        write_video(Path(name), [blocks(RED)] * 3 + [blocks(RED, GREEN)])
    photo(Path("c.png"), RED, GREEN)
    words = "a.mp4", "b.mp4", "c.png", "--out=out", "--format=tracks"
    assert "counted alone" in predict(*words)
    rows = [(row[0], row[-1]) for row in table("out/tracks.csv")[1:]]
    assert rows == [("a.mp4", "1")] * 4 + [("b.mp4", "2")] * 4 + [("c.png", "3"), ("c.png", "4")]


@pytest.mark.parametrize(
    ("kind", "objects"), [("tracks", {"red": 1, "green": 0, "blue": 0}), ("csv", None)]
)
def test_json_is_all_that_is_printed(kind, objects, finder, tmp_path, capsys):
    (tmp_path / "bad.jpg").write_text("no image")
    write_video(tmp_path / "v.mp4", [blocks(RED)] * 3)
    assert command.Predict("run", [str(tmp_path)], tmp_path / "out", [kind], json=True).run() == 1
    summary = json.loads(capsys.readouterr().out)
    assert ["bad.jpg" in error for error in summary.pop("errors")] == [True]
    assert summary == {"out": str(tmp_path / "out"), "images": 3, "objects": objects}


def test_the_video_shows_the_numbers_and_no_flicker(predict, monkeypatch):
    words, draw_word = [], drawing._word
    monkeypatch.setattr(drawing, "_word", lambda *a: words.append(a[0]) or draw_word(*a))
    write_video(Path("v.mp4"), [blocks(RED), blocks(RED, GREEN), blocks(RED)])
    predict("v.mp4", "--out=out", "--format=tracks,pictures")
    assert sorted(words) == ["#1"] * 3 + ["red"] * 3
