"""A trained detector as one file: for this package, or for a program that has none of it."""

from ssd_jax.export.files import export

__all__ = ["export"]
