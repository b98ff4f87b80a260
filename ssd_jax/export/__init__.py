"""A trained detector as one file that needs none of this package."""

from ssd_jax.export.files import export

__all__ = ["export"]
