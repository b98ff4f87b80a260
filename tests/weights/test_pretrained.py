import functools

import numpy as np
import pytest
import safetensors.numpy

from ssd_jax.core.errors import UserError
from ssd_jax.models import CAFFE, IMAGENET, RESNET_EXTRAS, Blueprint, ExtraLayers, Network, ResNet
from ssd_jax.models.backbones.vgg import VGG16
from ssd_jax.training import Config
from ssd_jax.training.start import from_backbone
from ssd_jax.weights.pretrained import load_backbone
from tests.ports.checkpoints import convolution, reduced_vgg
from tests.weights.torch_format import legacy_bytes, zip_bytes

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def vgg():
    return Network(Blueprint(("thing",)))


@pytest.fixture(scope="module")
def resnet():
    config = Config(backbone=ResNet, neck=functools.partial(ExtraLayers, extras=RESNET_EXTRAS))
    return Network(config.blueprint(("thing",)))


@pytest.fixture
def file(tmp_path):
    def write(data):
        (tmp_path / "weights.pth").write_bytes(data)
        return str(tmp_path / "weights.pth")

    return write


def resnet_tensors(blocks):
    """A classifier of basic blocks, under torchvision's names."""
    tensors = convolution("fc", 512, 10, 1)

    def add(conv, norm, inputs, outputs, kernel):
        tensors[f"{conv}.weight"] = convolution(conv, inputs, outputs, kernel)[f"{conv}.weight"]
        for value, kind in enumerate(("weight", "bias", "running_mean", "running_var")):
            tensors[f"{norm}.{kind}"] = np.full(outputs, value, np.float32)

    add("conv1", "bn1", 3, 64, 7)
    for stage, count in enumerate(blocks):
        for index in range(count):
            block, width = f"layer{stage + 1}.{index}", 64 << stage
            inputs = width // 2 if stage and not index else width
            add(f"{block}.conv1", f"{block}.bn1", inputs, width, 3)
            add(f"{block}.conv2", f"{block}.bn2", width, width, 3)
            if inputs != width:
                add(f"{block}.downsample.0", f"{block}.downsample.1", inputs, width, 1)
    return tensors


@pytest.mark.parametrize("write", [zip_bytes, safetensors.numpy.save])
def test_a_resnet_classifier(write, resnet, file):
    tensors = resnet_tensors((2, 2, 2, 2))
    weights, normalization, revision = load_backbone(resnet, file(write(tensors)))
    assert (normalization, revision) == (IMAGENET, None)
    assert weights.keys() == {name for name in resnet.shapes if name.startswith("backbone.")}
    assert weights["backbone.conv1.kernel"][5, 6, 2, 9] == tensors["conv1.weight"][9, 2, 5, 6]
    norm = [weights[f"backbone.layer3.1.bn2.{x}"][0] for x in ("scale", "bias", "mean", "var")]
    assert norm == [0, 1, 2, 3]


def test_a_deeper_resnet_is_refused(resnet, file):
    with pytest.raises(UserError, match=r"no place for layer1\.2\."):
        load_backbone(resnet, file(zip_bytes(resnet_tensors((3, 2, 2, 2)))))


def test_reducedfc_brings_caffes_normalisation(file):
    tensors = reduced_vgg()
    config = Config(weights=file(legacy_bytes(tensors)), weights_channels="bgr")
    blueprint, (_, weights, _), _ = from_backbone(config, config.blueprint(("thing",)))
    assert blueprint.normalization == CAFFE
    assert weights["backbone.fc6.kernel"][0, 1, 2, 3] == tensors["31.weight"][3, 2, 0, 1]
    red, blue = weights["backbone.blocks.0.0.kernel"][1, 1, ::2, 5]
    assert [blue, red] == tensors["0.weight"][5, ::2, 1, 1].tolist()
    assert weights["backbone.blocks.0.1.kernel"][1, 1, 0, 5] == tensors["2.weight"][5, 0, 1, 1]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"19.bias": None}, r"lacks 19\.bias"),
        ({"5.weight": np.zeros((128, 64, 5, 5), np.float32)}, r" 5\.weight is \(128, 64, 5, 5\)"),
        ({"33.bias": np.full(1024, np.nan, np.float32)}, r"33\.bias does not hold finite"),
    ],
)
def test_a_wrong_tensor_is_named_as_its_file_names_it(change, message, vgg, file):
    tensors = {name: value for name, value in (reduced_vgg() | change).items() if value is not None}
    with pytest.raises(UserError, match=message):
        load_backbone(vgg, file(zip_bytes(tensors)))


def test_torchvisions_linear_layers_become_convolutions():
    tensors = {f"features.{name}": value for name, value in reduced_vgg().items()}
    columns = np.arange(512 * 49, dtype=np.float32)  # channel, then row, then column
    tensors |= {
        "classifier.0.weight": np.broadcast_to(columns, (4096, 512 * 49)),
        "classifier.3.weight": np.broadcast_to(columns[:4096], (4096, 4096)),
        "classifier.0.bias": columns[:4096],
        "classifier.3.bias": columns[:4096],
    }
    adapted = VGG16.adapt(tensors)
    assert adapted["fc6.weight"][9, 5, 1, 2] == 5 * 49 + 3 * 7 + 6
    assert adapted["fc7.weight"][9, 5, 0, 0] == adapted["fc6.bias"][5] == 20
    for wrong in (np.zeros((4096, 10)), np.broadcast_to(np.nan, (4096, 4096))):
        with pytest.raises(ValueError, match=r"classifier\.3\.weight"):
            VGG16.adapt(tensors | {"classifier.3.weight": wrong})


@pytest.mark.parametrize("source", ["weights/vgg16_reducedfc.pth", "vgg.safetensors", "/no/such"])
def test_a_missing_file_is_not_taken_for_a_name_to_download(source, vgg):
    with pytest.raises(UserError, match="does not exist"):
        load_backbone(vgg, source)
