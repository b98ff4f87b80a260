"""All devices of all hosts as one data mesh."""

import dataclasses
import importlib.metadata
import importlib.util
import json
import os
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from ssd_jax.core.errors import UserError

T = TypeVar("T")


@dataclasses.dataclass(frozen=True)
class Cluster:
    """How hosts find each other. Under Slurm, Open MPI or on a TPU slice, they do so unasked."""

    coordinator: str | None = None
    """HOST:PORT of process 0."""
    processes: int | None = None
    """The number of processes."""
    process: int | None = None
    """This process's number, from 0."""
    timeout: int = 100
    """Seconds of silence after which a process counts as dead, and the others exit."""

    def join(self) -> None:
        """Connects to the other hosts, if there are any. It must come before any use of JAX."""
        asked = (self.coordinator, self.processes, self.process) != (None, None, None)
        # JAX would give the lone task of a job just one of its GPUs, so count the tasks first.
        tasks = [
            os.environ.get(name, "1") for name in ("SLURM_STEP_NUM_TASKS", "OMPI_COMM_WORLD_SIZE")
        ]
        launched = tasks != ["1", "1"] or "JAX_COORDINATOR_ADDRESS" in os.environ
        if asked or launched or _tpu_installed():
            # JAX's own listener would swallow SIGTERM, which the training loop handles itself.
            jax.config.update("jax_enable_preemption_service", False)
            try:
                jax.distributed.initialize(
                    self.coordinator,
                    self.processes,
                    self.process,
                    heartbeat_timeout_seconds=self.timeout,
                    shutdown_timeout_seconds=3 * self.timeout,
                )
            except ValueError as error:
                if asked or launched:  # a lone TPU host has no cluster to find
                    raise UserError(f"Could not join the cluster: {error}") from None
        _require_accelerator()


def _cpu_chosen() -> bool:
    return jax.config.values["jax_platforms"] == "cpu"


def _tpu_installed() -> bool:
    return not _cpu_chosen() and importlib.util.find_spec("libtpu") is not None


def _require_accelerator() -> None:
    """JAX falls back to the CPU when a plugin fails, which would turn hours into weeks."""
    advice = "Repair it, or set JAX_PLATFORMS=cpu to use the CPU on purpose."
    try:
        on_cpu = jax.default_backend() == "cpu"
    except RuntimeError as error:
        raise UserError(f"The accelerator did not start: {error}\n{advice}") from None
    plugins = [plugin.name for plugin in importlib.metadata.entry_points(group="jax_plugins")]
    plugins += ["libtpu"] * _tpu_installed()
    if on_cpu and plugins and not _cpu_chosen():
        raise UserError(f"The plugin {plugins[0]} is installed but found no accelerator. {advice}")


class Devices:
    """One `data` axis: weights are on every device, and a batch is split along its first axis."""

    def __init__(self) -> None:
        devices = sorted(jax.devices(), key=lambda device: device.process_index)
        mesh = Mesh(np.array(devices), ("data",))
        self.count = len(devices)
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
        """`jax.vmap` with each device on its own, so that no loop inside waits on another."""
        mesh, split = self.sharded.mesh, self.sharded.spec
        batched = jax.vmap(function)
        return jax.shard_map(batched, mesh=mesh, in_specs=split, out_specs=split, check_vma=False)

    def shard(self, share: T) -> T:
        """The global batch, from this host's share of it."""
        return jax.make_array_from_process_local_data(self.sharded, share)

    def replicate(self, tree: T) -> T:
        """Puts on every device what each host holds a copy of."""
        return jax.make_array_from_process_local_data(self.replicated, tree)


def from_every_host(value: Any) -> list[Any]:
    """Each host's value, which JSON must be able to hold, in the hosts' order."""
    if jax.process_count() == 1:
        return [value]
    text = json.dumps(value).encode()
    longest = multihost_utils.process_allgather(np.int32(len(text))).max()
    texts = multihost_utils.process_allgather(np.frombuffer(text.ljust(longest), np.uint8))
    return [json.loads(row.tobytes()) for row in texts]


def on_first_host(work: Callable[[], T]) -> T | None:
    """Runs `work` on host 0 alone. If it refuses, all hosts do, so that none is left waiting."""
    result, refusal = None, None
    if jax.process_index() == 0:
        try:
            result = work()
        except (UserError, OSError) as error:
            refusal = str(error)
    if refusal := from_every_host(refusal)[0]:
        raise UserError(refusal)
    return result
