import concurrent.futures
import hashlib
import http.server
import io
import tarfile
import threading

import pytest
from tensorflow_datasets.core.download import checksums, downloader

from ssd_jax.core.errors import UserError
from ssd_jax.data import download
from ssd_jax.data.download import download_voc, voc_archives
from tests.data.offline import tfds_home  # noqa: F401

pytestmark = pytest.mark.usefixtures("tfds_home")

FILES = {
    "VOCtest_06-Nov-2007.tar": "VOC2007/ImageSets/Main/test.txt",
    "VOCtrainval_06-Nov-2007.tar": "VOC2007/ImageSets/Main/trainval.txt",
    "VOCtrainval_11-May-2012.tar": "VOC2012/ImageSets/Main/trainval.txt",
}
LAST = "VOCtrainval_11-May-2012.tar"


def archive(name, content=b"", **fields):
    member, buffer = tarfile.TarInfo(name), io.BytesIO()
    for field, value in {"size": len(content), **fields}.items():
        setattr(member, field, value)
    with tarfile.open(fileobj=buffer, mode="w") as tar:
        tar.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        name = self.path[1:]
        self.server.asked.append(name)
        content, fault = self.server.archives[name], self.server.faults.get(name)
        self.send_response({"missing": 404, "down": 503}.get(fault, 200))
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write({"cut": content[:700], "changed": content[::-1]}.get(fault, content))

    def log_message(self, *_):
        pass


@pytest.fixture
def mirror(monkeypatch):
    """A loopback server that stands in for VOC's host."""
    server = http.server.HTTPServer(("127.0.0.1", 0), Handler)
    server.asked, server.faults = [], {}
    server.archives = {
        name: archive(f"VOCdevkit/{at}", name.encode()) for name, at in FILES.items()
    }

    def local_archives():
        return {
            f"http://127.0.0.1:{server.server_port}/{name}": checksums.UrlInfo(
                size=len(content), checksum=hashlib.sha256(content).hexdigest(), filename=name
            )
            for name, content in server.archives.items()
        }

    monkeypatch.setattr(download, "voc_archives", local_archives)
    monkeypatch.setattr(downloader, "MAX_RETRIES", 0)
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


def test_tfds_ships_a_checksum_for_each_of_the_three_archives():
    known = {info.filename: len(info.checksum) for info in voc_archives().values()}
    assert known == dict.fromkeys(FILES, 64)


def test_downloads_once_into_the_tfds_folder(mirror, tmp_path):
    devkit = download_voc()
    assert_whole(devkit)
    assert devkit.is_relative_to(tmp_path / "tfds/downloads")
    assert download_voc() == devkit
    assert mirror.asked == list(FILES)


def test_callers_at_the_same_time_share_one_download(mirror):
    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        calls = [pool.submit(lambda: assert_whole(download_voc())) for _ in range(3)]
    assert [call.exception() for call in calls] == [None] * 3
    assert mirror.asked == list(FILES)


@pytest.mark.parametrize("fault", ["missing", "down", "cut", "changed"])
def test_a_broken_download_names_the_files_and_is_never_used(mirror, manual, fault):
    mirror.faults[LAST] = fault
    with pytest.raises(UserError) as error:
        download_voc()
    assert all(part in str(error.value) for part in [*FILES, str(manual)])
    assert not list(manual.parent.rglob("VOCdevkit"))

    mirror.faults.clear()
    assert_whole(download_voc())
    assert mirror.asked == [*FILES, LAST]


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


@pytest.mark.parametrize("kind", ["parent", "absolute", "link"])
def test_unpacking_cannot_leave_its_folder(mirror, tmp_path, kind):
    mirror.archives[LAST] = {
        "parent": archive("../outside"),
        "absolute": archive(str(tmp_path / "outside")),
        "link": archive("outside", type=tarfile.SYMTYPE, linkname=str(tmp_path)),
    }[kind]
    with pytest.raises(UserError, match="out of its folder"):
        download_voc()
    assert not list(tmp_path.rglob("outside"))
    assert not list(tmp_path.rglob("voc-2007-2012"))
