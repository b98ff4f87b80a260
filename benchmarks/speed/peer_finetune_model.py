"""`finetune`'s network in PyTorch: timm's MobileNetV3, path aggregation and shared heads."""

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional

SIDE, WIDTH = 320, 64
STEPS = (8, 16, 32, 64)
ACTIVATIONS = {nn.ReLU: functional.relu, nn.Hardswish: functional.hardswish}


class Folded(nn.Module):
    """A convolution with its frozen batch norm folded in, once if the kernel is frozen too."""

    def __init__(self, conv: nn.Conv2d, norm: nn.BatchNorm2d) -> None:
        super().__init__()
        self.weight, self.activation = conv.weight, ACTIVATIONS.get(type(norm.act))
        self.geometry = conv.stride, conv.padding, conv.dilation, conv.groups
        scale = norm.weight.detach() * (norm.running_var + norm.eps).rsqrt()
        self.register_buffer("scale", scale[:, None, None, None])
        self.register_buffer("bias", norm.bias.detach() - scale * norm.running_mean)

    def freeze(self) -> None:
        if self.scale is not None:
            self.weight.requires_grad_(False).mul_(self.scale)
            self.scale = None

    def forward(self, x: Tensor) -> Tensor:
        frozen = self.scale is None
        weight = self.weight if frozen else self.weight * self.scale
        x = functional.conv2d(x, weight, self.bias, *self.geometry)
        # In place, autograd would first copy the input.
        return self.activation(x, inplace=frozen) if self.activation else x


class Gate(nn.Module):
    """timm's squeeze-and-excitation, with a mean by the cells' weights."""

    def __init__(self, se: nn.Module) -> None:
        super().__init__()
        self.gate = nn.Sequential(se.conv_reduce, se.act1, se.conv_expand, se.gate)

    def forward(self, x: Tensor, weights: Tensor) -> Tensor:
        row = functional.max_pool2d(weights, weights.shape[2] // x.shape[2]).flatten(2)
        mean = row / row.sum(dim=2, keepdim=True) @ x.flatten(2).mT
        return x * self.gate(mean.view(len(x), -1, 1, 1))


class Block(nn.Module):
    """One of timm's inverted residuals. Gives its output and the expanded map."""

    def __init__(self, block: nn.Module) -> None:
        super().__init__()
        self.expand = Folded(block.conv_pw, block.bn1)
        self.filter = Folded(block.conv_dw, block.bn2)
        self.gate = None if isinstance(block.se, nn.Identity) else Gate(block.se)
        self.project = Folded(block.conv_pwl, block.bn3)
        self.skips, self.halves = block.has_skip, block.conv_dw.stride == (2, 2)

    def forward(self, x: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
        expanded = self.expand(x)
        y = self.filter(expanded)
        y = self.project(self.gate(y, weights) if self.gate else y)
        return (x + y if self.skips else y), expanded


class Early(nn.Module):
    """From pixels between 0 and 1 through the three frozen stages. Also gives cells' weights."""

    def __init__(self, net: nn.Module) -> None:
        super().__init__()
        first = net.blocks[0][0]
        self.stem = Folded(net.conv_stem, net.bn1)
        self.first = nn.Sequential(
            Folded(first.conv_dw, first.bn1), Folded(first.conv_pw, first.bn2)
        )
        self.blocks = nn.ModuleList(Block(block) for group in net.blocks[1:3] for block in group)
        for name in ("mean", "std"):
            self.register_buffer(name, torch.tensor(net.pretrained_cfg[name])[:, None, None])
        freeze(self)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        images = (images - self.mean) / self.std
        # One axis at a time is several times faster than `max_pool2d` on three channels.
        rows = images[:, :, ::2, ::2].contiguous().unflatten(2, (-1, 4))
        highs, lows = (x.unflatten(3, (-1, 4)) for x in (rows.amax(3), rows.amin(3)))
        ranges = highs.amax(4) - lows.amin(4)
        ranges = torch.minimum(ranges.amax((1, 2), keepdim=True), ranges.amax((1, 3), keepdim=True))
        weights = torch.where(ranges > 0.04, 1, 1 / 32)
        x = self.stem(images)
        x = x + self.first(x)
        for block in self.blocks:
            x, _ = block(x, weights)
        return x, weights


class CellNorm(nn.LayerNorm):
    """A layer norm over each cell's channels. For channels-last maps, the permutes copy nothing."""

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


class NormedConv(nn.Sequential):
    def __init__(self, inputs: int, kernel: int, stride: int = 1) -> None:
        conv = nn.Conv2d(inputs, WIDTH, kernel, stride, kernel // 2, bias=False)
        super().__init__(conv, CellNorm(WIDTH))


class Late(nn.Module):
    """All that learns: from there to `[B, P, 4]` offsets and `[B, P, C + 1]` logits."""

    def __init__(self, net: nn.Module, classes: int) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(Block(block) for group in net.blocks[3:6] for block in group)
        self.last = Folded(net.blocks[6][0].conv, net.blocks[6][0].bn1)
        self.laterals = nn.ModuleList(NormedConv(inputs, 1) for inputs in (240, 672, 960))
        self.top_down = nn.ModuleList(NormedConv(WIDTH, 3) for _ in range(3))
        self.shrinks = nn.ModuleList(NormedConv(WIDTH, 3, stride=2) for _ in range(3))
        self.bottom_up = nn.ModuleList(NormedConv(WIDTH, 3) for _ in range(3))
        self.tower = NormedConv(WIDTH, 3)
        self.box_head, self.class_head = _head(4), _head(classes + 1)

    def forward(self, x: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
        maps = []
        for block in self.blocks:
            x, expanded = block(x, weights)
            if block.halves:
                maps.append(expanded)
        maps.append(self.last(x))
        sums = [lateral(x) for lateral, x in zip(self.laterals, maps, strict=True)]
        for level in (2, 1, 0):
            sums[level] = sums[level] + self.top_down[level](sums[level].relu())
            if level:
                doubled = functional.interpolate(sums[level], scale_factor=2.0)
                sums[level - 1] = sums[level - 1] + doubled
        levels = sums[:1]
        for shrink, blend in zip(self.shrinks, self.bottom_up, strict=True):
            x = shrink(levels[-1].relu())
            if len(levels) < len(sums):
                x = x + sums[len(levels)]
            levels.append(x + blend(x.relu()))
        levels = [self.tower(x.relu()).relu() for x in levels]
        return _by_prior(self.box_head, levels), _by_prior(self.class_head, levels)


class Network(nn.Module):
    """With random weights. `classes` does not count the background."""

    def __init__(self, classes: int) -> None:
        super().__init__()
        net = timm.create_model("mobilenetv3_large_100", num_classes=0)
        self.early, self.late = Early(net), Late(net, classes)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        with torch.no_grad():
            x, weights = self.early(images)
        return self.late(x, weights)


def freeze(part: nn.Module) -> None:
    for module in part.modules():
        if isinstance(module, Folded):
            module.freeze()
    part.requires_grad_(False)


def make_priors(device: torch.device) -> Tensor:
    """`[P, 4]` in centre form and in pixels: a square three cells wide for each cell."""
    levels = []
    for step in STEPS:
        line = torch.arange(step / 2, SIDE, step, device=device)
        centers = torch.cartesian_prod(line, line).flip(1)
        levels.append(functional.pad(centers, (0, 2), value=3 * step))
    return torch.cat(levels)


def _head(outputs: int) -> nn.Conv2d:
    last = nn.Conv2d(WIDTH, outputs, 1)
    last.weight.detach().mul_(0.05)
    nn.init.zeros_(last.bias)
    return last


def _by_prior(head: nn.Module, levels: list[Tensor]) -> Tensor:
    return torch.cat([head(x).permute(0, 2, 3, 1).flatten(1, 2) for x in levels], 1).float()
