"""Files that PyTorch itself wrote."""

import argparse
import functools

import jax
import numpy as np
import pytest

from ssd_jax.core.errors import UserError
from ssd_jax.data import load_pixels
from ssd_jax.models import RESNET_EXTRAS, Blueprint, ExtraLayers, Network, ResNet
from ssd_jax.models.preprocess import resize
from ssd_jax.ports import read_checkpoint
from ssd_jax.training import Config
from ssd_jax.weights.pretrained import load_backbone
from ssd_jax.weights.tensor_files import read_tensors
from tests.parity.peers import ListedSSD, nn, randomize, torch, torchvision

pytestmark = pytest.mark.slow

SAVERS = {
    "zip": torch.save,
    "zip, protocol 5": functools.partial(torch.save, pickle_protocol=5),
    "legacy": functools.partial(torch.save, _use_new_zipfile_serialization=False),
}
every_format = pytest.mark.parametrize("save", SAVERS.values(), ids=SAVERS)


def assert_same(found, tensors):
    assert list(found) == list(tensors)
    for name, tensor in tensors.items():
        np.testing.assert_array_equal(found[name].astype(float), tensor.detach().double(), name)
        assert found[name].shape == tensor.shape


@every_format
def test_every_type_and_view(save, tmp_path):
    base = torch.randn(2, 3, 4, 5, generator=torch.Generator().manual_seed(0))
    tensors = {
        **{str(t): (9 * base).to(t) for t in (torch.half, torch.bfloat16, torch.double, torch.int)},
        "channels last": base.contiguous(memory_format=torch.channels_last),
        "whole": base,
        "view": base[1, :, ::2].transpose(0, 2),
        "parameter": nn.Parameter(base + 1),
        "scalar": torch.tensor(7),
        "empty": torch.zeros(0, 3),
    }
    save(tensors, tmp_path / "a.pth")
    assert_same(read_tensors(tmp_path / "a.pth"), tensors)


@every_format
@pytest.mark.parametrize("key", ["model", "state_dict"])
def test_a_training_checkpoint(save, key, tmp_path):
    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4))
    optimizer = torch.optim.SGD(model.parameters(), momentum=0.9)
    model(torch.ones(2, 3, 5, 5)).sum().backward()
    optimizer.step()
    checkpoint = {
        key: nn.DataParallel(model).state_dict(),
        "optimizer": optimizer.state_dict(),
        "lr_scheduler": torch.optim.lr_scheduler.MultiStepLR(optimizer, [3]).state_dict(),
        "args": argparse.Namespace(folder=tmp_path, device=torch.device("cpu"), seen={1, 2}),
        "best": np.float64(0.5),
        "losses": np.arange(3.0),
        "random": torch.get_rng_state(),
    }
    save(checkpoint, tmp_path / "a.pth")
    assert_same(read_tensors(tmp_path / "a.pth"), model.state_dict())


@every_format
def test_a_whole_pickled_model_is_refused_with_the_way_out(save, tmp_path):
    save(nn.Sequential(nn.Conv2d(3, 4, 3)), tmp_path / "a.pth")
    with pytest.raises(UserError, match=r"model\.state_dict\(\)"):
        read_tensors(tmp_path / "a.pth")


def test_a_classifier_of_torchvision(tmp_path):
    model = torchvision.models.resnet18()
    torch.save(model.state_dict(), tmp_path / "resnet18.pth")
    config = Config(backbone=ResNet, neck=functools.partial(ExtraLayers, extras=RESNET_EXTRAS))
    network = Network(config.blueprint(("thing",)))
    weights, *_ = load_backbone(network, str(tmp_path / "resnet18.pth"))
    expected = model.layer4[0].downsample[0].weight.detach().permute(2, 3, 1, 0)
    np.testing.assert_array_equal(weights["backbone.layer4.0.downsample.0.kernel"], expected)


@pytest.fixture(scope="module")
def listed():
    return randomize(ListedSSD())


@pytest.mark.parametrize(
    ("file", "order"), [("ssd300_mAP_77.43_v2.pth", [0, 1, 2]), ("ssd_300_VOC0712.pth", [2, 1, 0])]
)
@torch.no_grad()
def test_amdegroots_layout(file, order, listed, photographs, tmp_path, agree):
    SAVERS["legacy"](listed.state_dict(), tmp_path / file)
    pixels = resize(load_pixels(photographs[0]), (300, 300), antialias=False)
    centred = torch.tensor(pixels) - torch.tensor([123, 117, 104])
    expected = listed(centred[..., order].permute(2, 0, 1)[None])

    blueprint, weights = read_checkpoint(tmp_path / file)
    outputs = jax.jit(Network(blueprint).apply)(weights, pixels[None])
    offsets, logits = outputs["offsets"], outputs["logits"]

    agree("offsets", offsets, expected[0], 1e-4)
    agree("logits", logits, expected[1], 1e-4)


def test_reducedfc_is_the_backbone_of_amdegroots_layout(listed, tmp_path):
    SAVERS["legacy"](listed.vgg.state_dict(), tmp_path / "vgg16_reducedfc.pth")
    torch.save(listed.state_dict(), tmp_path / "ssd.pth")
    blueprint, whole = read_checkpoint(tmp_path / "ssd.pth")

    network = Network(Blueprint(("thing",)))
    weights, normalization, _ = load_backbone(network, str(tmp_path / "vgg16_reducedfc.pth"))

    assert normalization == blueprint.normalization
    assert len(weights) == 30
    for name, weight in weights.items():
        np.testing.assert_array_equal(weight, whole[name])
