"""The machines that a run computes on."""

from ssd_jax.devices._cpu import compiler_options, keep_scratch_memory
from ssd_jax.devices.accelerator import fast_dtype
from ssd_jax.devices.cluster import Cluster
from ssd_jax.devices.hosts import from_every_host, on_first_host
from ssd_jax.devices.mesh import Devices

__all__ = [
    "Cluster",
    "Devices",
    "compiler_options",
    "fast_dtype",
    "from_every_host",
    "keep_scratch_memory",
    "on_first_host",
]
