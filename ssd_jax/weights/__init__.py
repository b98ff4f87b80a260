"""Reads tensor files, and loads pretrained backbones from them."""
