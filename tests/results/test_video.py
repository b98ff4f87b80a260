import signal
import tracemalloc
import types
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest

from ssd_jax.inference.sources import Camera, Frame
from tests.inference.videos import greys, write_video
from tests.results.blocks import GREEN, RED, blocks, find_blocks


def watch(path):
    with av.open(str(path)) as video:
        frames = list(video.decode(video=0))
        assert not any(frame.rotation for frame in frames)
        pictures = [frame.to_ndarray(format="rgb24") for frame in frames]
        return video.streams.video[0].average_rate, [frame.time for frame in frames], pictures


def frames_counted(out):
    return [int(row.split(",")[1]) for row in Path(out, "counts.csv").read_text().split()[1:]]


@pytest.mark.parametrize(("name", "rate"), [("v.mp4", Fraction(30000, 1001)), ("v.mkv", 12)])
@pytest.mark.parametrize("every", [1, 3])
def test_a_video_keeps_its_speed_and_its_order(name, rate, every, predict, tmp_path):
    write_video(tmp_path / name, greys(12), rate)
    predict(name, "--out=out", "--format=pictures,counts", f"--every={every}")
    shown_rate, times, pictures = watch("out/v.mp4")
    numbers = list(range(0, 12, every))
    assert frames_counted("out") == numbers
    assert shown_rate == Fraction(rate) / every
    assert times == pytest.approx([float(number / rate) for number in numbers])
    np.testing.assert_allclose([each.mean() for each in pictures], 10 * np.array(numbers), atol=4)


def test_a_phones_video_is_upright_with_its_boxes_drawn(predict, tmp_path):
    upright = blocks([40, 100, 100, 180], size=(240, 160))
    turn = lambda stream: stream.set_display_rotation(-90)  # noqa: E731
    write_video(tmp_path / "v.mov", [np.ascontiguousarray(np.rot90(upright))] * 2, edit=turn)
    predict("v.mov", "--out=out")
    picture = watch("out/v.mp4")[2][0]
    np.testing.assert_allclose(picture[140, 70], [255, 0, 0], atol=12)
    left, _, right, bottom = find_blocks(picture)[2]  # only the drawing has any green
    assert picture.shape == upright.shape
    np.testing.assert_allclose([left, right, bottom], [40, 100, 180], atol=3)


@pytest.fixture
def camera(monkeypatch):
    """One of odd sides that gives every other of its 10 frames a second, but states 25."""

    def frames(camera):
        for number in range(0, 2000, 2):
            pixels = blocks(RED, GREEN, size=(47, 63))
            yield Frame(pixels.view, camera.name, None, number, number / 10, Fraction(25), True)

    monkeypatch.setattr(Camera, "frames", frames)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_ctrl_c_ends_a_recording_and_no_other_replaces_it(stop, camera, predict, finder):
    finder.after_each = lambda frame: frame.number == 4 and [*map(signal.raise_signal, [stop] * 2)]
    words = "0", "--out=out", "--format=pictures,counts"
    assert "3 frames" in predict(*words)
    assert frames_counted("out") == [0, 2, 4]
    assert watch("out/camera0.mp4")[1] == pytest.approx([0, 0.2, 0.4])
    assert "--overwrite" in predict(*words, status=1)
    assert "only source" in predict("0", "1", "--out=other", status=1)


def test_a_recording_keeps_the_tracks_of_its_last_frames(camera, predict, finder):
    finder.after_each = lambda frame: frame.number == 12 and signal.raise_signal(signal.SIGINT)
    said = predict("0", "--out=out", "--format=tracks", "--classes=green")
    assert "Distinct objects: 1 green\n" in said
    rows = [row.split(",") for row in Path("out/tracks.csv").read_text().split()[1:]]
    assert [(int(row[1]), row[-1]) for row in rows] == [(n, "2") for n in range(0, 13, 2)]


def test_a_recording_ends_before_the_disk_is_full(camera, predict, monkeypatch):
    free = iter([2**30, 2**30, 2**20])
    monkeypatch.setattr("shutil.disk_usage", lambda _: types.SimpleNamespace(free=next(free)))
    assert "nearly full" in predict("0", "--out=out", "--format=counts", status=1)
    assert frames_counted("out") == [0, 2]


@pytest.mark.slow
def test_frames_are_not_kept(predict, finder, tmp_path):
    write_video(tmp_path / "v.mp4", [blocks(RED, size=(120, 160))] * 200)
    held = []
    finder.after_each = lambda _: held.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.start()
    try:
        predict("v.mp4", "--out=out", "--format=pictures,json,csv,counts,coco,tracks")
    finally:
        tracemalloc.stop()
    assert min(held[-20:]) - max(held[:50]) < 10 * 120 * 160 * 3


def test_each_of_several_videos_gets_its_own_file_whatever_its_name(predict, tmp_path):
    (tmp_path / "in").mkdir()
    names = ["a.avi", "a.mkv", "b%d:\udce9.mp4"]
    for frames, name in enumerate(names, 1):
        write_video(tmp_path / f"plain{name[-4:]}", greys(frames)).rename(tmp_path / "in" / name)
    predict("in", "--out=in/out", "--format=pictures,counts,json,voc,coco,labels-voc")
    written = sorted(Path("in/out").glob("*.mp4"))
    assert [len(watch(path.rename("seen.mp4"))[1]) for path in written] == [1, 2, 3]
