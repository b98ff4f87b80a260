import concurrent.futures
import hashlib
import http.server
import io
import tarfile
import threading

import pytest

from ssd_jax.core.errors import UserError
from ssd_jax.data import download
from ssd_jax.data.download import Archive, download_voc, voc_archives
from ssd_jax.training import load_config
from tests.data.offline import tfds_home  # noqa: F401

pytestmark = pytest.mark.usefixtures("tfds_home")

FILES = {
    "VOCtest_06-Nov-2007.tar": "VOC2007/ImageSets/Main/test.txt",
    "VOCtrainval_06-Nov-2007.tar": "VOC2007/ImageSets/Main/trainval.txt",
    "VOCtrainval_11-May-2012.tar": "VOC2012/ImageSets/Main/trainval.txt",
}
LAST = "VOCtrainval_11-May-2012.tar"
HOSTS = ("first", "second")


def archive(name, content=b"", **fields):
    member, buffer = tarfile.TarInfo(name), io.BytesIO()
    for field, value in {"size": len(content), **fields}.items():
        setattr(member, field, value)
    with tarfile.open(fileobj=buffer, mode="w") as tar:
        tar.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        host, name = self.path[1:].split("/")
        self.server.asked.append(name)
        content, fault = self.server.archives[name], self.server.faults.get((host, name))
        if fault != "silent":
            self.send_response({"missing": 404, "down": 503}.get(fault, 200))
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            sent = {"cut": content[:700], "stalled": content[:700], "changed": content[::-1]}
            self.wfile.write(sent.get(fault, content))
        if fault in ("silent", "stalled"):
            self.rfile.read()  # until the client gives up

    def log_message(self, *_):
        pass


@pytest.fixture
def mirror(monkeypatch):
    """A loopback server that stands in for VOC's hosts."""
    server = http.server.HTTPServer(("127.0.0.1", 0), Handler)
    server.asked, server.faults = [], {}
    server.archives = {
        name: archive(f"VOCdevkit/{at}", name.encode()) for name, at in FILES.items()
    }

    def local_archives():
        root = f"http://127.0.0.1:{server.server_port}"
        return [
            Archive(
                name,
                hashlib.sha256(content).hexdigest(),
                tuple(f"{root}/{host}/{name}" for host in HOSTS),
            )
            for name, content in server.archives.items()
        ]

    monkeypatch.setattr(download, "voc_archives", local_archives)
    threading.Thread(target=server.serve_forever, args=(0.01,)).start()
    yield server
    server.shutdown()
    server.server_close()


@pytest.fixture
def manual(tmp_path):
    (tmp_path / "tfds/downloads/manual").mkdir(parents=True)
    return tmp_path / "tfds/downloads/manual"


def assert_whole(devkit):
    assert devkit.name == "VOCdevkit"
    assert {name: (devkit / at).read_text() for name, at in FILES.items()} == {n: n for n in FILES}


def test_each_archive_has_a_checksum_oxfords_address_and_a_mirror():
    archives = voc_archives()
    assert {each.name: len(each.sha256) for each in archives} == dict.fromkeys(FILES, 64)
    for name, _, (oxford, mirror) in archives:
        assert oxford == f"https://thor.robots.ox.ac.uk/pascal/VOC/voc{name[-8:-4]}/{name}"
        assert mirror != oxford and mirror.endswith(name)


def test_downloads_once_into_the_tfds_folder(mirror, tmp_path):
    devkit = download_voc()
    assert_whole(devkit)
    assert devkit.is_relative_to(tmp_path / "tfds/downloads")
    assert download_voc() == devkit
    assert mirror.asked == list(FILES)


def test_2007_alone_fetches_its_two_archives_and_2012_later_only_its_own(mirror):
    year = load_config("voc07").data()
    assert sorted(path.name for path in year.parent.rglob("*.txt")) == ["test.txt", "trainval.txt"]
    assert mirror.asked == list(FILES)[:2]
    assert_whole(download_voc())
    assert mirror.asked == list(FILES)


def test_2007_alone_is_taken_from_both_years_if_they_are_there(mirror):
    devkit = download_voc()
    assert download_voc(with_2012=False) == devkit / "VOC2007"


def test_callers_at_the_same_time_share_one_download(mirror):
    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        calls = [pool.submit(lambda: assert_whole(download_voc())) for _ in range(3)]
    assert [call.exception() for call in calls] == [None] * 3
    assert mirror.asked == list(FILES)


@pytest.mark.parametrize("fault", ["missing", "down", "cut", "changed"])
def test_a_broken_download_names_the_files_and_is_never_used(mirror, manual, fault):
    mirror.faults.update({(host, LAST): fault for host in HOSTS})
    with pytest.raises(UserError) as error:
        download_voc()
    assert all(part in str(error.value) for part in [*FILES, str(manual)])
    assert not list(manual.parent.rglob("VOCdevkit"))

    mirror.faults.clear()
    assert_whole(download_voc())
    assert mirror.asked == [*FILES, LAST, LAST]


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["down", "changed", "silent", "stalled"])
def test_a_host_that_fails_or_stalls_is_left_for_the_next(mirror, fault, monkeypatch, caplog):
    monkeypatch.setattr(download, "PATIENCE", 1)
    mirror.faults["first", LAST] = fault
    assert_whole(download_voc())
    assert f"first/{LAST}" in caplog.text


def test_archives_placed_by_hand_are_checked_and_used(mirror, manual):
    for name, content in mirror.archives.items():
        (manual / name).write_bytes(content[:700] if name == LAST else content)
    with pytest.raises(UserError, match=f"manual/{LAST}: it is incomplete"):
        download_voc()
    (manual / LAST).write_bytes(mirror.archives[LAST])
    assert_whole(download_voc())
    assert mirror.asked == []


def test_what_a_killed_unpacking_left_is_not_used(mirror, manual):
    left = manual.parent / "extracted/voc-2007-2012.unfinished/VOCdevkit"
    left.mkdir(parents=True)
    (left / "half.xml").write_text("<annot")
    assert_whole(download_voc())
    assert not list(manual.parent.rglob("half.xml"))


@pytest.mark.parametrize("kind", ["parent", "link"])
def test_unpacking_cannot_leave_its_folder(mirror, tmp_path, kind):
    mirror.archives[LAST] = {
        "parent": archive("../outside"),
        "link": archive("outside", type=tarfile.SYMTYPE, linkname=str(tmp_path)),
    }[kind]
    with pytest.raises(UserError, match=r"Cannot unpack .*(outside the destination|absolute path)"):
        download_voc()
    assert not list(tmp_path.rglob("outside"))
    assert not list(tmp_path.rglob("voc-2007-2012"))


def test_an_absolute_path_is_unpacked_inside_the_folder(mirror, tmp_path):
    mirror.archives[LAST] = archive(str(tmp_path / "outside"))
    unpacked = download_voc().parent
    assert [path.is_relative_to(unpacked) for path in tmp_path.rglob("outside")] == [True]
