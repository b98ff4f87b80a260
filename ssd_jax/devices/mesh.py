"""All devices of all hosts as one data mesh."""

from collections.abc import Callable
from typing import TypeVar

import jax
import numpy as np
from jax.experimental.compilation_cache import compilation_cache
from jax.sharding import Mesh, NamedSharding, PartitionSpec

T = TypeVar("T")


class Devices:
    """One `data` axis: weights are on every device, and a batch is split along its first axis.

    Args:
        local: Take this host's devices alone, for work that the hosts do not share.
    """

    def __init__(self, *, local: bool = False) -> None:
        guard_compilation_cache()
        devices = jax.local_devices() if local else jax.devices()
        devices = sorted(devices, key=lambda device: device.process_index)
        mesh = Mesh(np.array(devices), ("data",))
        self.count = len(devices)
        self.platform: str = devices[0].platform
        self.replicated = NamedSharding(mesh, PartitionSpec())
        self.sharded = NamedSharding(mesh, PartitionSpec("data"))

    def __str__(self) -> str:
        hosts = f" on {jax.process_count()} hosts" if jax.process_count() > 1 else ""
        return f"{self.count} × {jax.devices()[0].device_kind}{hosts}"

    def slots(self, batch_size: int, multiple: int = 1) -> range:
        """This host's places in a batch, once that is filled up to `multiple` for each device."""
        per_device = multiple * -(-batch_size // (self.count * multiple))
        before = sum(device.process_index < jax.process_index() for device in jax.devices())
        return range(before * per_device, (before + jax.local_device_count()) * per_device)

    def vmap(self, function: Callable[..., T]) -> Callable[..., T]:
        """Returns the function mapped over a batch, with no device waiting on another's loops."""
        mesh, split = self.sharded.mesh, self.sharded.spec
        batched = jax.vmap(function)
        return jax.shard_map(batched, mesh=mesh, in_specs=split, out_specs=split, check_vma=False)

    def shard(self, share: T) -> T:
        """Returns the global batch, split over the devices, from this host's share of it."""
        return jax.make_array_from_process_local_data(self.sharded, share)

    def replicate(self, tree: T) -> T:
        """Puts on every device what each host holds a copy of."""
        return jax.make_array_from_process_local_data(self.replicated, tree)


def guard_compilation_cache() -> None:
    """Turns the persistent cache off where a program that is loaded from it can hang.

    GPU hosts share the tuning of kernels, so one that compiles waits for ever on one that found
    the program in its cache. On several CPU devices, a loaded program's collectives can deadlock.
    """
    several_cpus = jax.default_backend() == "cpu" and jax.device_count() > 1
    enabled = jax.config.values["jax_enable_compilation_cache"]
    if enabled and (several_cpus or jax.process_count() > 1):
        jax.config.update("jax_enable_compilation_cache", False)
        compilation_cache.reset_cache()  # JAX reads that setting once, when it first compiles
