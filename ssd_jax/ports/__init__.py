"""Imports the checkpoints of other SSD implementations, here called ports, as ordinary runs."""

from ssd_jax.ports.importing import Conventions, import_checkpoint, read_checkpoint
from ssd_jax.ports.published import fetched

__all__ = ["Conventions", "fetched", "import_checkpoint", "read_checkpoint"]
