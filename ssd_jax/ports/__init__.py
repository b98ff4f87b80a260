"""Checkpoints of other SSD ports, as ordinary runs."""

from ssd_jax.ports.importing import Conventions, import_checkpoint, read_checkpoint

__all__ = ["Conventions", "import_checkpoint", "read_checkpoint"]
