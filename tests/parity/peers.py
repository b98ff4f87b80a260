"""The PyTorch side. Importing it skips the test where PyTorch is not installed."""

import pytest

from ssd_jax.data import load_pixels

_REASON = "needs PyTorch: install ssd-jax[parity]"
torch = pytest.importorskip("torch", reason=_REASON)
torchvision = pytest.importorskip("torchvision", reason=_REASON)
timm = pytest.importorskip("timm", reason=_REASON)
nn = torch.nn


def randomize(model):
    """Seeded weights under which every layer matters, with no two biases or scales alike."""
    torch.manual_seed(0)
    with torch.no_grad():
        for name, weight in model.named_parameters():
            if name.endswith("bias"):
                weight.normal_(0, 0.1)
            elif weight.ndim == 1:
                weight.uniform_(10, 30)
            else:
                nn.init.kaiming_normal_(weight)
                weight /= 128 if weight.shape[1] == 3 else 1  # pixels run to 255
    return model


def torchvision_ssd():
    model = torchvision.models.detection.ssd300_vgg16(weights=None, weights_backbone=None)
    return randomize(model).requires_grad_(True)


def as_torch(example):
    """An example as torchvision's detectors take one."""
    image = torch.tensor(load_pixels(example)).permute(2, 0, 1) / 255
    boxes = torch.tensor(example.boxes, dtype=torch.float32)
    return image, {"boxes": boxes, "labels": torch.tensor(example.labels).long()}


class ListedSSD(nn.Module):
    """SSD300 in flat lists of layers, which gives the tensors amdegroot's names."""

    def __init__(self, labels=21):
        super().__init__()
        self.vgg, self.extras, inputs = nn.ModuleList(), nn.ModuleList(), 3
        for block, (width, depth) in enumerate([(64, 2), (128, 2), (256, 3), (512, 3), (512, 3)]):
            for _ in range(depth):
                self.vgg.extend([nn.Conv2d(inputs, width, 3, padding=1), nn.ReLU()])
                inputs = width
            last = block == 4
            self.vgg.append(
                nn.MaxPool2d(3, 1, 1) if last else nn.MaxPool2d(2, ceil_mode=block == 2)
            )
        self.vgg.extend([nn.Conv2d(512, 1024, 3, padding=6, dilation=6), nn.ReLU()])
        self.vgg.extend([nn.Conv2d(1024, 1024, 1), nn.ReLU()])
        self.L2Norm = nn.ParameterDict({"weight": torch.ones(512)})
        widths = [512, 1024, 512, 256, 256, 256]
        for inputs, outputs, stride in zip(widths[1:-1], widths[2:], (2, 2, 1, 1), strict=True):
            self.extras.append(nn.Conv2d(inputs, outputs // 2, 1))
            self.extras.append(nn.Conv2d(outputs // 2, outputs, 3, stride, padding=stride - 1))
        levels = list(zip(widths, (4, 6, 6, 6, 4, 4), strict=True))
        self.loc = nn.ModuleList(nn.Conv2d(c, n * 4, 3, padding=1) for c, n in levels)
        self.conf = nn.ModuleList(nn.Conv2d(c, n * labels, 3, padding=1) for c, n in levels)
        self.labels = labels

    def forward(self, x):
        x = nn.Sequential(*self.vgg[:23])(x)
        maps = [x / (x.norm(dim=1, keepdim=True) + 1e-10) * self.L2Norm["weight"][:, None, None]]
        maps.append(nn.Sequential(*self.vgg[23:])(x))
        for squeeze, shrink in zip(self.extras[::2], self.extras[1::2], strict=True):
            maps.append(shrink(squeeze(maps[-1]).relu()).relu())
        return [
            torch.cat(
                [
                    head(x).permute(0, 2, 3, 1).reshape(len(x), -1, width)
                    for head, x in zip(heads, maps, strict=True)
                ],
                dim=1,
            )
            for heads, width in ((self.loc, 4), (self.conf, self.labels))
        ]
