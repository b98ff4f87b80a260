import tarfile

import pytest

from ssd_jax.data import open_dataset, select_split


@pytest.fixture(scope="session")
def voc_truths(real_data, tmp_path_factory):
    """The boxes of each image of VOC 2007 and 2012 trainval, in fractions and clipped."""
    folder = tmp_path_factory.mktemp("voc")
    with tarfile.open(real_data / "voc-annotations.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    examples = select_split(open_dataset(folder, images=False), "trainval")
    assert len(examples) == 16_551
    return [(each.boxes / ((each.width, each.height) * 2)).clip(0, 1) for each in examples]


@pytest.fixture(scope="module", autouse=True)
def _as_users_compile(optimized):
    pass
