import contextlib
import gc
import http.client
import itertools
import socketserver
import sys
import threading
import weakref
from fractions import Fraction

import av
import jax
import numpy as np
import pytest
import tifffile
from PIL import Image

from ssd_jax import UserError
from ssd_jax.inference import Camera, Frame
from ssd_jax.inference.camera import newest
from ssd_jax.inference.inputs import Batching
from ssd_jax.inference.sources import find_sources, read_frames
from tests.inference.finder import BLUE, RED, Finder, assert_same_boxes, scene
from tests.inference.videos import greys, write_bt2020_video, write_video

BOX = [8, 4, 40, 20]
PICTURE = scene((48, 96), [BOX])


def levels(frames):
    return [round(frame.pixels.mean() / 10) for frame in frames]


@pytest.mark.parametrize(
    ("name", "codec"),
    [
        ("a.mp4", "libx264"),
        ("a.MOV", "libx264"),
        ("a.mkv", "libx264"),
        ("a.webm", "libvpx"),
        ("a.avi", "mpeg4"),
        ("a.ts", "libx264"),
        ("a.flv", "libx264"),
        ("a.wmv", "wmv2"),
        ("a.mpg", "mpeg2video"),
        ("a.h264", "libx264"),
        ("a.y4m", "wrapped_avframe"),
        ("http:猫 1.mp4", "libx264"),
    ],
)
def test_every_frame_comes_with_its_number_and_time(name, codec, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_video(name, greys(12), rate=25, codec=codec)
    frames = list(read_frames(find_sources(name)[0]))
    assert levels(frames) == [frame.number for frame in frames] == list(range(12))
    np.testing.assert_allclose([frame.time for frame in frames], np.arange(12) / 25, atol=1e-3)
    assert {(frame.name, frame.rate) for frame in frames} == {(name, 25)}


@pytest.mark.parametrize("rate", [10, Fraction(30000, 1001)])
@pytest.mark.parametrize(("name", "codec"), [("a.h264", "libx264"), ("a.hevc", "libx265")])
def test_a_raw_stream_has_the_rate_in_its_header(name, codec, rate, tmp_path):
    frames = list(read_frames([write_video(tmp_path / name, greys(6, (64, 64)), rate, codec)]))
    assert {frame.rate for frame in frames} == {rate}
    np.testing.assert_allclose([frame.time for frame in frames], np.arange(6) / float(rate))


def test_b_frames_in_an_avi_file_do_not_shift_its_times(tmp_path):
    def b_frames(stream):
        stream.options = {"x264-params": "bframes=2:b-adapt=0:scenecut=0"}

    frames = read_frames([write_video(tmp_path / "a.avi", greys(12), edit=b_frames)])
    np.testing.assert_allclose([frame.time for frame in frames], np.arange(12) / 10)


def test_a_raw_stream_that_states_no_rate_has_25_frames_a_second(tmp_path):
    def no_timing(stream):
        stream.options = {"x265-params": "vui-timing-info=0"}

    path = write_video(tmp_path / "a.hevc", greys(6, (64, 64)), 10, "libx265", edit=no_timing)
    assert {frame.rate for frame in read_frames([path])} == {25}


@pytest.mark.slow
@pytest.mark.parametrize("transfer", ["PQ", "HLG", "SDR"])
def test_hdr_and_wide_gamut_video_has_the_colours_of_the_scene(transfer, tmp_path):
    colours = np.random.default_rng(0).integers(30, 240, (3, 4, 3), np.uint8)
    image = Image.fromarray(colours).resize((128, 96), Image.BILINEAR)
    (frame,) = read_frames([write_bt2020_video(tmp_path / "a.mp4", np.asarray(image), transfer)])
    assert np.abs(frame.pixels - np.int32(image)).mean() < 2
    if transfer == "HLG":  # each size takes seconds
        small = image.resize((64, 32), Image.BILINEAR)
        assert np.abs(frame.resized((32, 64)) - np.int32(small)).mean() < 2


def as_ffmpeg_shows(pixels, degrees, mirrored):
    """Its display matrix turns counterclockwise, and then mirrors."""
    turned = np.rot90(pixels, degrees // 90)
    return turned[:, ::-1] if mirrored else turned


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
def test_a_video_is_turned_as_a_player_turns_it(degrees, mirrored, tmp_path):
    def turn(stream):
        stream.set_display_rotation(degrees, hflip=mirrored)

    shown, finder = as_ffmpeg_shows(PICTURE, degrees, mirrored), Finder()
    ((frame, found),) = finder.stream(write_video(tmp_path / "a.mp4", [PICTURE], edit=turn))
    assert np.abs(frame.pixels.astype(int) - shown).mean() < 3
    assert (found.size, found.frame, found.source) == (shown.shape[:2], 0, tmp_path / "a.mp4")
    assert_same_boxes(found, finder(shown).boxes, tolerance=2)


def test_pixels_that_are_not_square_are_widened(tmp_path):
    def widen(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(2)

    ((frame, found),) = Finder().stream(write_video(tmp_path / "a.mp4", [PICTURE], edit=widen))
    assert frame.pixels.shape[:2] == found.size == (48, 192)
    assert_same_boxes(found, [[16, 4, 80, 20]], tolerance=2)


@pytest.mark.parametrize(("name", "options"), [("a.mp4", {"movflags": "faststart"}), ("a.mkv", {})])
def test_a_video_that_is_cut_short_gives_what_it_has_and_then_says_so(
    name, options, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    noise = np.random.default_rng(0).integers(0, 100, (40, 32, 32, 3), np.uint8)
    path = write_video(tmp_path / name, noise, options=options)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    numbers = []
    with pytest.raises(UserError, match="damaged or cut short") as error:
        numbers.extend(found.frame for _, found in Finder().stream(path))
    assert 15 < len(numbers) < 35
    assert f"{len(numbers)} frames could be read" in str(error.value)


@pytest.mark.parametrize("content", ["", "words", "ffconcat version 1.0\nfile real.mp4\n"])
def test_what_is_no_video_is_named_and_a_playlist_opens_nothing(content, tmp_path):
    write_video(tmp_path / "real.mp4", greys(2))
    (tmp_path / "a.mp4").write_text(content)
    errors = []
    assert (
        len(list(read_frames([tmp_path / "a.mp4", tmp_path / "real.mp4"], on_error=errors.append)))
        == 2
    )
    assert ["a.mp4 cannot be read as video" in str(error) for error in errors] == [True]


def test_without_pyav_the_message_names_the_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(UserError, match=r"\.\[video\]"):
        list(read_frames([tmp_path / "a.mp4"]))


def test_a_long_video_and_its_results_hold_few_frames(tmp_path):
    path, alive, results, most = (
        write_video(tmp_path / "a.mp4", greys(60)),
        weakref.WeakSet(),
        [],
        0,
    )

    def watched():
        for frame in read_frames([path]):
            alive.add(frame)
            yield frame

    finder = Finder()
    gc.disable()
    try:
        for _, found in finder.stream(watched()):
            results.append(found)
            most = max(most, len(alive))
    finally:
        gc.enable()
    assert len(results) == 60
    assert most <= 4 * Batching(None, finder.blueprint, jax.local_device_count()).batch_size() + 6


def test_the_pages_of_a_tiff_are_frames_and_its_previews_are_not(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as tiff:
        tiff.write(greys(2)[1])
        tiff.write(greys(1, (8, 12))[0], subfiletype=1)
        tiff.write(np.full((20, 30), 200, np.uint16))
        tiff.write(greys(4)[3], compression="lzw")
    frames = list(read_frames([tmp_path / "a.tif"], tones=(0, 2550)))
    assert levels(frames) == [1, 2, 3]
    assert [(frame.number, frame.time) for frame in frames] == [(0, None), (1, None), (2, None)]


@pytest.mark.parametrize(
    ("name", "numbers"),
    [("a.gif", [0, 1, 2]), ("a.png", [0, 1, 2]), ("a.webp", [0, 1, 2]), ("a.mpo", [None])],
)
def test_an_animation_has_frames_and_a_cameras_second_view_has_not(name, numbers, tmp_path):
    first, *rest = map(Image.fromarray, greys(3))
    first.save(tmp_path / name, save_all=True, append_images=rest, lossless=True)
    frames = list(read_frames([tmp_path / name]))
    assert [frame.number for frame in frames] == numbers
    assert levels(frames) == list(range(len(numbers)))


def test_a_folder_gives_all_that_it_can_and_names_the_rest(tmp_path, caplog):
    Image.fromarray(PICTURE).save(tmp_path / "a.png")
    write_video(tmp_path / "b.mp4", [PICTURE] * 2)
    for name in "c.CR2", "a.txt", ".DS_Store":
        (tmp_path / name).touch()
    results = [found for _, found in Finder().stream(tmp_path)]
    assert [(r.source.name, r.frame, len(r)) for r in results] == [
        ("a.png", None, 1),
        ("b.mp4", 0, 1),
        ("b.mp4", 1, 1),
    ]
    assert caplog.messages == [f"Left 1 file of no known kind of image or video: {tmp_path}/c.CR2"]


def test_a_call_gives_one_result_and_says_what_has_more(tmp_path, caplog):
    for source in tmp_path, tmp_path / "a.mp4", Camera("mock"):
        with pytest.raises(UserError, match=r"detector\.stream"):
            Finder()(source)
    tifffile.imwrite(tmp_path / "a.tif", np.stack([PICTURE] * 2))
    assert len(Finder()(tmp_path / "a.tif")) == 1
    assert "2 pages" in caplog.text


def test_the_results_before_an_unreadable_picture_come_before_its_error(tmp_path):
    seen = []
    with pytest.raises(UserError, match=r"lost\.jpg"):
        seen.extend(Finder().stream([PICTURE, PICTURE, tmp_path / "lost.jpg", PICTURE]))
    assert len(seen) == 2


def test_a_generator_is_not_read_ahead():
    taken = []
    arrays = (taken.append(n) or PICTURE for n in range(5))
    assert [len(taken) for _ in Finder().stream(arrays)] == [1, 2, 3, 4, 5]


def test_huge_pictures_are_read_one_at_a_time(tmp_path, monkeypatch):
    monkeypatch.setattr("ssd_jax.inference.inputs.MOST_READ_AHEAD", 1000)
    Image.fromarray(PICTURE).save(tmp_path / "a.tif")
    reads = []
    frames = [Frame(lambda: reads.append(1) or PICTURE, "a", tmp_path / "a.tif") for _ in range(3)]
    assert [len(reads) for _ in Finder().stream(frames)] == [1, 2, 3]


def test_an_array_of_pictures_is_a_source():
    assert [len(found) for _, found in Finder().stream(np.stack([PICTURE] * 2))] == [1, 1]


@pytest.fixture
def camera(tmp_path, monkeypatch):
    """Stands in for FFmpeg's device: a red and a blue frame in turn, each when it is released."""
    pictures = [scene((48, 96), [BOX], [colour]) for colour in (RED, BLUE)] * 3
    path, real_open = write_video(tmp_path / "a.avi", pictures, codec="mpeg4"), av.open

    class Device:
        shutter, opened, closed = threading.Semaphore(0), None, False

        @contextlib.contextmanager
        def open(self, address, **options):
            self.opened = address, options["format"]
            with real_open(path) as self.container:
                try:
                    yield self
                finally:
                    self.closed = True

        def demux(self):
            for packet in self.container.demux():
                assert self.shutter.acquire(timeout=20), "the reader waits for a later frame"
                yield packet

        def __getattr__(self, name):
            return getattr(self.container, name)

    monkeypatch.setattr(av, "open", (device := Device()).open)
    monkeypatch.setattr(sys, "platform", "linux")
    return device


def test_a_camera_gives_each_result_before_its_next_frame_and_is_closed_afterwards(camera):
    results = Finder().stream(find_sources("2")[0])
    for number, name in enumerate(["red", "blue", "red"]):
        camera.shutter.release()
        frame, found = next(results)
        assert (frame.name, found.frame, found.names) == ("camera2", number, [name])
    assert camera.opened == ("/dev/video2", "v4l2")
    threading.Timer(0.05, camera.shutter.release).start()
    results.close()
    assert camera.closed


def test_a_cameras_times_go_by_the_clock(camera, monkeypatch):
    monkeypatch.setattr("ssd_jax.inference.camera.monotonic", itertools.count(100, 3).__next__)
    frames = Camera(0).frames()
    for seconds in 0, 3, 6:
        camera.shutter.release()
        assert next(frames).time == seconds
    camera.shutter.release(9)
    frames.close()


def test_a_file_on_the_web_is_no_camera_whose_frames_may_be_dropped(camera):
    camera.shutter.release(9)
    with pytest.raises(UserError, match="Download it"):
        next(Camera("https://films.invalid/a.avi").frames())


def test_a_slow_reader_gets_the_newest_frame_and_then_the_error():
    go_on, done = threading.Event(), threading.Event()

    def frames():
        yield 0
        go_on.wait()
        yield from range(1, 9)
        done.set()
        raise UserError("unplugged")

    latest = newest(frames())
    assert next(latest) == 0
    go_on.set()
    done.wait()
    assert next(latest) == 8
    with pytest.raises(UserError, match="unplugged"):
        next(latest)


@pytest.mark.parametrize(
    "rest",
    [
        "me:se@cret@door.invalid/a?key=1",
        "door.invalid:554/user=admin&password=secret&channel=1.sdp",
        "door.invalid?user=me@mail.invalid&pwd=secret",
    ],
)
def test_a_cameras_password_stays_out_of_its_error(rest, monkeypatch):
    def refuse(address, **_):
        raise av.error.ConnectionRefusedError(111, "Connection refused", address)

    monkeypatch.setattr(av, "open", refuse)
    with pytest.raises(UserError) as error:
        next(read_frames(find_sources(f"rtsp://{rest}")[0]))
    assert str(error.value) == "rtsp://door.invalid cannot be read as video: Connection refused"


def test_an_rtsp_camera_is_asked_for_tcp_before_udp():
    transports = []
    description = "v=0\r\nm=video 0 RTP/AVP 96\r\na=rtpmap:96 H264/90000\r\na=control:video\r\n"

    class RefusesEveryTransport(socketserver.StreamRequestHandler):
        def handle(self):
            while request := self.rfile.readline():
                headers, status = http.client.parse_headers(self.rfile), "200 OK"
                body = description if request.startswith(b"DESCRIBE") else ""
                if request.startswith(b"SETUP"):
                    transports.append(headers["Transport"].partition(";")[0])
                    status = "461 Unsupported Transport"
                head = (
                    f"RTSP/1.0 {status}\r\nCSeq: {headers['CSeq']}\r\nContent-Length: {len(body)}"
                )
                self.wfile.write(f"{head}\r\n\r\n{body}".encode())

    with socketserver.TCPServer(("127.0.0.1", 0), RefusesEveryTransport) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        with pytest.raises(UserError, match="cannot be read as video"):
            next(Camera(f"rtsp://127.0.0.1:{server.server_address[1]}/door").frames())
    assert transports[:2] == ["RTP/AVP/TCP", "RTP/AVP/UDP"]


def test_a_folder_with_a_number_for_its_name_is_no_camera(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "0").mkdir()
    assert find_sources("0")[0] == []
    with pytest.raises(UserError, match="no picture, video or folder 20240101"):
        find_sources("20240101")
