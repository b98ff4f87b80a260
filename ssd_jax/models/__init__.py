"""The networks, as Flax NNX modules: a backbone, a neck, and two heads for each feature map."""

from ssd_jax.models.backbones.convnext import ConvNeXt
from ssd_jax.models.backbones.mobilenet import MobileNetV2, MobileNetV3
from ssd_jax.models.backbones.resnet import ResNet
from ssd_jax.models.backbones.tiny import TinyNet
from ssd_jax.models.backbones.vgg import VGG16
from ssd_jax.models.blueprint import Blueprint, DetectionSettings
from ssd_jax.models.heads import ConvHead, DepthwiseHead, SharedHead
from ssd_jax.models.necks import (
    RESNET_EXTRAS,
    SSD300_EXTRAS,
    SSD512_EXTRAS,
    ExtraLayers,
    FeaturePyramid,
    PathAggregation,
)
from ssd_jax.models.network import Network
from ssd_jax.models.preprocess import Preprocess
from ssd_jax.models.ssd import CAFFE, IMAGENET, SSD, Normalization

__all__ = [
    "CAFFE",
    "IMAGENET",
    "RESNET_EXTRAS",
    "SSD",
    "SSD300_EXTRAS",
    "SSD512_EXTRAS",
    "VGG16",
    "Blueprint",
    "ConvHead",
    "ConvNeXt",
    "DepthwiseHead",
    "DetectionSettings",
    "ExtraLayers",
    "FeaturePyramid",
    "MobileNetV2",
    "MobileNetV3",
    "Network",
    "Normalization",
    "PathAggregation",
    "Preprocess",
    "ResNet",
    "SharedHead",
    "TinyNet",
]
