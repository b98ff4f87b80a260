"""Downloads PASCAL VOC 2007 and 2012 into the folder of tensorflow-datasets (TFDS)."""

import logging
import shutil
import tarfile
from pathlib import Path
from typing import NamedTuple

import filelock
from tqdm import tqdm

from ssd_jax.core.errors import UserError
from ssd_jax.data.formats.tfds import tfds_folder

log = logging.getLogger(__name__)

PATIENCE = 60  # seconds of silence, after which the next host is tried
_OXFORD = "https://thor.robots.ox.ac.uk/pascal/VOC"
_FOLDERS = {
    "VOCtest_06-Nov-2007.tar": "voc2007",
    "VOCtrainval_06-Nov-2007.tar": "voc2007",
    "VOCtrainval_11-May-2012.tar": "voc2012",
}


class Archive(NamedTuple):
    """A file to download, its checksum, and the addresses to try in turn."""

    name: str
    sha256: str
    addresses: tuple[str, ...]


def download_voc(*, with_2012: bool = True) -> Path:
    """Returns the folder of PASCAL VOC, which it downloads and unpacks on the first call.

    It holds 2007's trainval and test and, if `with_2012`, 2012's trainval.
    """
    downloads = tfds_folder() / "downloads"
    both_years = downloads / "extracted" / "voc-2007-2012"
    unpacked = both_years if with_2012 or both_years.is_dir() else both_years.with_name("voc-2007")
    if not unpacked.is_dir():
        archives = [a for a in voc_archives() if with_2012 or _FOLDERS[a.name] == "voc2007"]
        try:
            unpacked.parent.mkdir(parents=True, exist_ok=True)
            log.info("Getting PASCAL VOC into %s, once.", unpacked)
            with filelock.FileLock(both_years.with_suffix(".lock")):
                if not unpacked.is_dir():  # another process may have held the lock to make it
                    _unpack(_fetch(archives, downloads), unpacked)
        except OSError as error:
            raise UserError(
                f"Cannot put PASCAL VOC in {downloads}: {error}. It needs {6 if with_2012 else 2}"
                " GB. TFDS_DATA_DIR chooses another place."
            ) from error
    return unpacked / ("VOCdevkit" if with_2012 else "VOCdevkit/VOC2007")


def voc_archives() -> list[Archive]:
    """Returns VOC's archives, each with Oxford's address and with TFDS's mirror and checksum."""
    from tensorflow_datasets.core.download import checksums
    from tensorflow_datasets.core.utils import tfds_path

    known = checksums.load_url_infos(tfds_path("url_checksums/voc.txt"))
    return [
        Archive(name, info.checksum, (f"{_OXFORD}/{_FOLDERS[name]}/{name}", mirror))
        for mirror, info in known.items()
        if (name := info.filename) in _FOLDERS
    ]


def _fetch(archives: list[Archive], downloads: Path) -> list[Path]:
    """Returns the path of each archive: the user's copy in `manual`, or else a download."""
    manual = downloads / "manual"
    manual.mkdir(exist_ok=True)
    log.info("Archives in %s are used instead of a download.", manual)
    try:
        return [_obtain(each, manual, downloads / "voc") for each in archives]
    except UserError as error:
        listing = "".join(f"\n  {each.name}  from {each.addresses[0]}" for each in archives)
        raise UserError(
            f"{error}\nRun the command again, or put whole copies of these in {manual}:{listing}"
        ) from None


def _obtain(archive: Archive, manual: Path, folder: Path) -> Path:
    """Returns the path of the user's own copy of an archive, and raises if that is damaged.

    Without such a copy, it is downloaded into `folder` from the first address that gives it whole.
    """
    import pooch

    if (own := manual / archive.name).exists():
        if pooch.file_hash(str(own)) != archive.sha256:
            raise UserError(f"Cannot use {own}: it is incomplete or damaged (wrong checksum).")
        return own
    downloader = pooch.HTTPDownloader(progressbar=True, chunk_size=2**16, timeout=PATIENCE)
    for address in archive.addresses:
        try:
            return Path(
                pooch.retrieve(address, archive.sha256, archive.name, folder, downloader=downloader)
            )
        except (OSError, ValueError) as error:  # the latter is a wrong checksum
            log.warning("Could not get %s: %s", address, error)
    raise UserError(f"Could not get {archive.name} from any of its hosts.")


def _unpack(archives: list[Path], target: Path) -> None:
    """Unpacks the archives beside `target` and then renames, so that `target` is never partial."""
    draft = target.with_suffix(".unfinished")
    shutil.rmtree(draft, ignore_errors=True)
    for archive in archives:
        with tarfile.open(archive) as tar:
            members = tqdm(tar, "Unpacking", unit=" files", delay=1, disable=None)
            try:
                tar.extractall(draft, members, filter="data")
            except tarfile.FilterError as error:
                raise UserError(f"Cannot unpack {archive}: {error}") from error
    draft.rename(target)
