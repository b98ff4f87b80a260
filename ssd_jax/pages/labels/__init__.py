"""The page of `ssd-jax check --report`, which shows the ground truth before any training."""

from ssd_jax.pages.labels.page import write_labels_page

__all__ = ["write_labels_page"]
