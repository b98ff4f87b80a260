"""torchvision's `SSD` on each backbone. `classes` does not count the background."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torchvision import models
from torchvision.models.detection import ssd, ssdlite
from torchvision.models.detection.anchor_utils import DefaultBoxGenerator

VOC_SCALES = tuple(size / 300 for size in (30, 60, 111, 162, 213, 264, 315))
MAPS_300 = (38, 19, 10, 5, 3, 1)


def bare_ssd() -> ssd.SSD:
    """Matching, loss and decoding, with no network."""
    return ssd.SSD(nn.Identity(), _priors_300(VOC_SCALES), (300, 300), 0, head=nn.Identity())


def vgg16_ssd(classes: int) -> ssd.SSD:
    """`ssd300_vgg16` with VOC's priors and random weights, every layer of which learns.

    That function first builds VGG's classifier, whose 500 MB would count as the peer's memory.
    """
    layers = models.vgg.make_layers(models.vgg.cfgs["D"])
    for layer in layers:
        if isinstance(layer, nn.Conv2d):
            nn.init.kaiming_uniform_(layer.weight)
    backbone = ssd.SSDFeatureExtractorVGG(layers, highres=False)
    backbone.out_channels = [512, 1024, 512, 256, 256, 256]
    return ssd.SSD(backbone, _priors_300(VOC_SCALES), (300, 300), classes + 1)


def resnet18_ssd(
    classes: int,
    scales: Sequence[float] = VOC_SCALES,
    *,
    pretrained: bool = False,
    frozen: bool = False,
) -> ssd.SSD:
    """The same architecture as ours on ResNet-18."""
    resnet = models.resnet18()
    if pretrained:
        _load_timm(resnet, "resnet18.a1_in1k")
    backbone = ResNetMaps(resnet, frozen)
    return ssd.SSD(backbone, _priors_300(scales), (300, 300), classes + 1)


def mobilenet_ssdlite(classes: int, scales: Sequence[float]) -> ssd.SSD:
    """`ssdlite320_mobilenet_v3_large` with other priors, and timm's ImageNet weights."""
    norm = nn.BatchNorm2d  # with the epsilon of those weights, and a momentum for short runs
    mobilenet = models.mobilenet_v3_large(norm_layer=norm)
    _load_timm(mobilenet.features, "mobilenetv3_large_100.ra_in1k")
    backbone = ssdlite.SSDLiteFeatureExtractorMobileNet(mobilenet.features, 13, norm)
    priors = DefaultBoxGenerator([[2, 3]] * 6, scales=list(scales))
    channels = [672, 960, 512, 256, 256, 128]
    head = ssdlite.SSDLiteHead(channels, priors.num_anchors_per_location(), classes + 1, norm)
    return ssd.SSD(backbone, priors, (320, 320), classes + 1, head=head)


class ResNetMaps(nn.Module):
    """The maps of layer2, 3 and 4, the first normalised, and of three extra blocks."""

    out_channels = (128, 256, 512, 256, 256, 256)

    def __init__(self, resnet: models.ResNet, frozen: bool) -> None:
        super().__init__()
        stem = resnet.conv1, resnet.bn1, resnet.relu, resnet.maxpool
        first = nn.Sequential(*stem, resnet.layer1, resnet.layer2)
        extras = _extra(512, 2, 1), _extra(256, 2, 1), _extra(256, 1, 0)
        self.blocks = nn.ModuleList([first, resnet.layer3, resnet.layer4, *extras])
        self.scale = nn.Parameter(torch.full((128, 1, 1), 20.0))
        norms = [module for module in resnet.modules() if isinstance(module, nn.BatchNorm2d)]
        self.frozen = [first, *norms] if frozen else []
        for module in self.frozen:
            module.requires_grad_(False)

    def train(self, mode: bool = True) -> "ResNetMaps":
        super().train(mode)
        for module in self.frozen:
            module.eval()
        return self

    def forward(self, x: Tensor) -> dict[str, Tensor]:
        maps = {}
        for level, block in enumerate(self.blocks):
            x = maps[str(level)] = block(x)
        maps["0"] = self.scale * nn.functional.normalize(maps["0"])
        return maps


def _extra(inputs: int, stride: int, padding: int) -> nn.Module:
    squeeze, shrink = nn.Conv2d(inputs, 128, 1), nn.Conv2d(128, 256, 3, stride, padding)
    for layer in (squeeze, shrink):  # as torchvision starts its own extra layers
        nn.init.xavier_uniform_(layer.weight)
        nn.init.zeros_(layer.bias)
    return nn.Sequential(squeeze, nn.ReLU(inplace=True), shrink, nn.ReLU(inplace=True))


def _priors_300(scales: Sequence[float]) -> DefaultBoxGenerator:
    ratios, steps = [[2], [2, 3], [2, 3], [2, 3], [2], [2]], [8, 16, 32, 64, 100, 300]
    return DefaultBoxGenerator(ratios, scales=list(scales), steps=steps, clip=False)


def _load_timm(module: nn.Module, name: str) -> None:
    """timm names some layers otherwise, but lists them in the same order."""
    import timm  # only here, to keep it out of the memory that is measured

    tensors = timm.create_model(name, pretrained=True).state_dict().values()
    module.load_state_dict(dict(zip(module.state_dict(), tensors, strict=False)))
