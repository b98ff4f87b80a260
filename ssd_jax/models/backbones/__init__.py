"""Backbones, which turn images into feature maps.

A backbone's `stages` lists its layers in the groups that `frozen_stages` counts. Its `adapt`, if it
has one, renames the tensors of a pretrained checkpoint to its own names.
"""
