"""Fetches PASCAL VOC 2007 and 2012 through tensorflow-datasets."""

import logging
import shutil
import tarfile
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import filelock
from tqdm import tqdm

from ssd_jax.core.errors import UserError
from ssd_jax.data.formats.tfds import tfds_folder

if TYPE_CHECKING:
    from tensorflow_datasets.core.download.checksums import UrlInfo

log = logging.getLogger(__name__)

_ARCHIVES = (
    "VOCtest_06-Nov-2007.tar",
    "VOCtrainval_06-Nov-2007.tar",
    "VOCtrainval_11-May-2012.tar",
)


def download_voc() -> Path:
    """The `VOCdevkit` folder with 2007 trainval and test and 2012 trainval, fetched if need be."""
    downloads = tfds_folder() / "downloads"
    unpacked = downloads / "extracted" / "voc-2007-2012"
    if not unpacked.is_dir():
        try:
            unpacked.parent.mkdir(parents=True, exist_ok=True)
            log.info("Getting PASCAL VOC into %s, once.", unpacked)
            with filelock.FileLock(unpacked.with_suffix(".lock")):
                if not unpacked.is_dir():  # another process may have held the lock to make it
                    _unpack(_fetch(voc_archives(), downloads), unpacked)
        except OSError as error:
            raise UserError(
                f"Cannot put PASCAL VOC in {downloads}: {error}. It needs 6 GB. "
                "TFDS_DATA_DIR chooses another place."
            ) from error
    return unpacked / "VOCdevkit"


def voc_archives() -> dict[str, "UrlInfo"]:
    """The address, size and checksum of each archive, as TFDS ships them."""
    from tensorflow_datasets.core.download import checksums
    from tensorflow_datasets.core.utils import tfds_path

    known = checksums.load_url_infos(tfds_path("url_checksums/voc.txt"))
    return {url: info for url, info in known.items() if info.filename in _ARCHIVES}


def _fetch(archives: Mapping[str, "UrlInfo"], downloads: Path) -> list[Path]:
    from tensorflow_datasets import download
    from tensorflow_datasets.core.download.download_manager import NonMatchingChecksumError

    manual = downloads / "manual"
    manual.mkdir(exist_ok=True)
    log.info("Archives in %s are used instead of a download.", manual)
    manager = download.DownloadManager(
        download_dir=downloads,
        manual_dir=manual,
        dataset_name="voc",
        url_infos=dict(archives),
        force_checksums_validation=True,
    )
    paths = []
    for url, info in archives.items():  # one at a time, so that a failure leaves none running
        try:
            paths.append(Path(manager.download(url)))
        except (download.DownloadError, NonMatchingChecksumError, OSError) as error:
            damaged = isinstance(error, NonMatchingChecksumError)
            placed = manual / str(info.filename)
            cause = "it is incomplete or damaged (wrong checksum)" if damaged else error
            listing = "".join(f"\n  {each.filename}  from {at}" for at, each in archives.items())
            raise UserError(
                f"Cannot get {placed if placed.exists() else url}: {cause}\n"
                f"Run the command again, or put whole copies of these files in {manual}:{listing}"
            ) from error
    return paths


def _unpack(archives: list[Path], target: Path) -> None:
    """Unpacks beside `target` and renames, so that a folder of that name is always whole."""
    draft = target.with_suffix(".unfinished")
    shutil.rmtree(draft, ignore_errors=True)
    for archive in archives:
        with tarfile.open(archive) as tar:
            for member in tqdm(tar, "Unpacking", unit=" files", delay=1, disable=None):
                _unpack_member(tar, member, draft.resolve())
    draft.rename(target)


def _unpack_member(tar: tarfile.TarFile, member: tarfile.TarInfo, folder: Path) -> None:
    """Writes plain files only. tarfile's own filter is missing before Python 3.11.4."""
    path = (folder / member.name).resolve()
    if not path.is_relative_to(folder) or not (member.isfile() or member.isdir()):
        raise UserError(f"{tar.name!s} holds {member.name!r}: a link, or a path out of its folder.")
    if content := tar.extractfile(member):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.read())
