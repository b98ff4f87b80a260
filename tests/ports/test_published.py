"""A published detector by its name. A server on this machine stands in for PyTorch's."""

import hashlib

import numpy as np
import pytest

import ssd_jax
from ssd_jax import UserError
from ssd_jax.ports import fetched, published
from ssd_jax.ports.layouts import AMDEGROOT, TORCHVISION
from tests.data.offline import tfds_home  # noqa: F401
from tests.loopback import serving
from tests.ports.checkpoints import amdegroot
from tests.weights.torch_format import legacy_bytes

pytestmark = pytest.mark.usefixtures("tfds_home")

NAME = "torchvision/ssd300_vgg16"


@pytest.fixture
def publish(tmp_path, monkeypatch):
    """Lists `content` under its hash, and serves `served` there."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    with serving({}) as server:

        def publish(content, served):
            path = f"/ssd-{hashlib.sha256(content).hexdigest()[:8]}.pth"
            server.files = {} if served is None else {path: served}
            monkeypatch.setattr(published, "ADDRESSES", {NAME: server.address + path})
            return server

        yield publish


@pytest.mark.slow
def test_it_is_fetched_and_imported_once(publish, tmp_path):
    seeded = amdegroot(90)
    tensors = {theirs: seeded[AMDEGROOT.names[ours]] for ours, theirs in TORCHVISION.names.items()}
    server = publish(content := legacy_bytes(tensors), content)
    detector = ssd_jax.load(NAME)
    assert detector.classes[12] == "stop sign" and detector.blueprint.detection.clip_first
    np.testing.assert_array_equal(detector.weights["backbone.fc7.bias"], seeded["vgg.33.bias"])
    assert [fetched(NAME)] == [str(path) for path in tmp_path.glob("cache/ssd-jax/models/*")]
    assert len(server.fetched) == 1


@pytest.mark.parametrize(("served", "message"), [(b"other", "wrong SHA-256"), (None, "404")])
def test_a_failed_download_leaves_nothing_and_names_another_way(publish, tmp_path, served, message):
    publish(b"weights", served)
    with pytest.raises(UserError, match=rf"(?s){message}.*ssd-jax import ssd-\w+\.pth"):
        ssd_jax.load(NAME)
    assert not (tmp_path / "cache").exists()


def test_a_folder_of_that_name_comes_first(publish, tmp_path, monkeypatch):
    server = publish(b"weights", b"weights")
    (tmp_path / NAME).mkdir(parents=True)
    monkeypatch.chdir(tmp_path)
    assert fetched(NAME) == NAME and not server.fetched
