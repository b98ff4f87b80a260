"""The page of `ssd-jax check`: a look at the labels before any training."""

from ssd_jax.pages.labels.page import write_labels_page

__all__ = ["write_labels_page"]
