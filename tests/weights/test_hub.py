import json
import types
from unittest import mock

import huggingface_hub.constants
import numpy as np
import pytest
import safetensors.numpy
from flax import nnx

from ssd_jax.core.errors import UserError
from ssd_jax.models import IMAGENET
from ssd_jax.training import Config
from ssd_jax.training.overrides import override
from ssd_jax.weights import pretrained
from ssd_jax.weights.pretrained import load_backbone

COMMIT = "0123456789abcdef" * 2 + "01234567"
MEAN, STD = [0.2, 0.4, 0.6], [0.5, 0.5, 1]
STATED = ((51, 102, 153), (127.5, 127.5, 255))


def network_of(layer):
    backbone = nnx.Dict(layer=layer)
    return types.SimpleNamespace(
        backbone=backbone, shapes={"backbone.layer.kernel": layer.kernel.shape}
    )


@pytest.fixture(scope="module")
def network():
    return network_of(nnx.eval_shape(lambda: nnx.Linear(2, 2, rngs=nnx.Rngs(0))))


@pytest.fixture
def snapshot(tmp_path, monkeypatch):
    """The model `some/model`, in the client's cache, with the client offline."""
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    pretrained._snapshot.cache_clear()
    model = tmp_path / "models--some--model"
    (model / "refs").mkdir(parents=True)
    (model / "refs/main").write_text(COMMIT)
    folder = model / "snapshots" / COMMIT
    folder.mkdir(parents=True)
    weights = {"layer.weight": np.float32([[1, 2], [3, 4]])}
    safetensors.numpy.save_file(weights, folder / "model.safetensors")
    return folder


@pytest.mark.parametrize(
    ("name", "config", "expected"),
    [
        ("config.json", {"pretrained_cfg": {"mean": MEAN, "std": STD}}, STATED),
        ("preprocessor_config.json", {"image_mean": MEAN, "image_std": STD}, STATED),
        ("config.json", {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}, IMAGENET),
        ("config.json", {"architecture": "own"}, IMAGENET),
    ],
)
def test_the_normalisation_is_the_configs(name, config, expected, network, snapshot):
    (snapshot / name).write_text(json.dumps(config))
    assert load_backbone(network, "some/model")[1:] == (expected, COMMIT)
    assert load_backbone(network, str(snapshot / "model.safetensors"))[1:] == (expected, None)


def test_a_bgr_models_normalisation_turns_with_its_weights(network, snapshot):
    (snapshot / "config.json").write_text(json.dumps({"mean": MEAN, "std": STD}))
    assert load_backbone(network, "some/model", "bgr").normalization.mean == (153, 102, 51)


@pytest.mark.parametrize("text", ["{", "[]", '{"mean": [0, 0, 0], "std": [1, 0, 1]}'])
def test_a_broken_config_is_named(text, network, snapshot):
    (snapshot / "config.json").write_text(text)
    with pytest.raises(UserError, match=r"config\.json"):
        load_backbone(network, "some/model")


def test_a_revision_can_be_asked_for(network, snapshot):
    older = snapshot.rename(snapshot.with_name(COMMIT[::-1]))
    assert load_backbone(network, f"some/model@{older.name}").revision == older.name
    with pytest.raises(UserError, match="Could not fetch some/model"):
        load_backbone(network, "some/model")


def test_a_failure_without_a_message_is_named_and_gets_the_advice(network, snapshot):
    times_out = mock.patch("huggingface_hub.snapshot_download", side_effect=TimeoutError)
    with times_out, pytest.raises(UserError, match="TimeoutError\nOffline"):
        load_backbone(network, "some/model")


def test_choosing_the_backbone_and_loading_it_ask_the_hub_once(network, snapshot):
    (snapshot / "config.json").write_text(json.dumps({"architecture": "resnet34"}))
    with mock.patch("huggingface_hub.snapshot_download", return_value=str(snapshot)) as download:
        config = override(Config(), {"weights": "some/model"})
        assert load_backbone(network, config.weights).revision == COMMIT
    assert (config.backbone.keywords, download.call_count) == ({"depth": 34}, 1)


def test_a_square_linear_layer_computes_what_pytorchs_does(network, snapshot):
    kernel = load_backbone(network, "some/model").weights["backbone.layer.kernel"]
    assert (np.float32([1, 10]) @ kernel).tolist() == [21, 43]  # PyTorch's is weight @ x


@pytest.mark.parametrize("transpose_kernel", [False, True])
def test_a_square_transposed_convolution_does_too(transpose_kernel, tmp_path):
    weight = np.arange(16, dtype=np.float32).reshape(2, 2, 2, 2)  # in, out, rows, columns
    safetensors.numpy.save_file({"layer.weight": weight}, tmp_path / "own.safetensors")
    options = {"padding": "VALID", "use_bias": False, "transpose_kernel": transpose_kernel}
    layer = nnx.eval_shape(lambda: nnx.ConvTranspose(2, 2, (2, 2), **options, rngs=nnx.Rngs(0)))
    loaded = load_backbone(network_of(layer), str(tmp_path / "own.safetensors"))
    layer.kernel = nnx.Param(loaded.weights["backbone.layer.kernel"])
    pixel = np.float32([1, 10])
    expected = np.einsum("i,iorc->rco", pixel, weight)
    np.testing.assert_array_equal(layer(pixel[None, None, None])[0], expected)
