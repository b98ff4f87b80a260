"""The page of `ssd-jax explain`, which shows each step of SSD on one image."""

from ssd_jax.pages.explain.method import Method, choose_method
from ssd_jax.pages.explain.page import explain
from ssd_jax.pages.explain.subject import Subject, from_dataset, from_file

__all__ = ["Method", "Subject", "choose_method", "explain", "from_dataset", "from_file"]
