"""Tensor files, and pretrained backbones."""
