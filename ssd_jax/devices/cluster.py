"""How the processes of one run find each other."""

import dataclasses
import os
import zlib
from typing import Any

import jax

from ssd_jax.core.errors import UserError
from ssd_jax.devices.accelerator import require_accelerator, tpu_installed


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
        expected = asked or _launched_with_others()
        if expected or _may_be_in_tpu_slice():
            # JAX's own listener would swallow SIGTERM, which the training loop handles itself.
            jax.config.update("jax_enable_preemption_service", False)
            try:
                jax.distributed.initialize(
                    **self._place(),
                    heartbeat_timeout_seconds=self.timeout,
                    shutdown_timeout_seconds=3 * self.timeout,
                )
            except (ValueError, OSError, RuntimeError) as error:
                # A lone TPU host finds no list of workers, or no metadata server to ask for one.
                if expected or isinstance(error, RuntimeError):
                    raise UserError(f"Could not join the cluster: {error}") from None
        require_accelerator()

    def _place(self) -> dict[str, Any]:
        """Returns what is known of this process's place in the cluster. JAX detects the rest."""
        given: dict[str, Any] = {
            "coordinator_address": self.coordinator or os.environ.get("JAX_COORDINATOR_ADDRESS"),
            "num_processes": self.processes,
            "process_id": self.process,
        }
        given = {name: value for name, value in given.items() if value is not None}
        if _count("OMPI_COMM_WORLD_SIZE") > 1 and "OMPI_MCA_orte_hnp_uri" not in os.environ:
            return _place_in_open_mpi_5(given.get("coordinator_address")) | given
        return given


def _count(variable: str) -> int:
    return int(os.environ.get(variable) or 1)


def _tpu_workers() -> list[str]:
    listed = os.environ.get("TPU_PROCESS_ADDRESSES") or os.environ.get("TPU_WORKER_HOSTNAMES")
    return listed.split(",") if listed else []


def _launched_with_others() -> bool:
    # JAX would give the lone task of a job just one of its GPUs, so count the tasks first.
    counts = [_count("SLURM_STEP_NUM_TASKS"), _count("OMPI_COMM_WORLD_SIZE")]
    if tpu_installed():
        counts += [len(_tpu_workers()), _count("MEGASCALE_NUM_SLICES")]
    return max(counts) > 1 or "JAX_COORDINATOR_ADDRESS" in os.environ


def _may_be_in_tpu_slice() -> bool:
    """Returns whether this host may be one of several in a TPU slice.

    Kaggle and GKE list the workers. On a Cloud TPU VM only the metadata server knows.
    """
    return tpu_installed() and not _tpu_workers() and "TPU_SKIP_MDS_QUERY" not in os.environ


def _place_in_open_mpi_5(coordinator: str | None) -> dict[str, Any]:
    """Returns this process's place in an Open MPI 5 job, which JAX does not detect itself.

    JAX goes by the launcher's address, which only versions up to 4 give.
    """
    place = {
        "num_processes": _count("OMPI_COMM_WORLD_SIZE"),
        "process_id": int(os.environ["OMPI_COMM_WORLD_RANK"]),
        "local_device_ids": [int(os.environ["OMPI_COMM_WORLD_LOCAL_RANK"])],
    }
    if coordinator:
        return place
    if _count("OMPI_COMM_WORLD_LOCAL_SIZE") < _count("OMPI_COMM_WORLD_SIZE"):
        raise UserError(
            "Open MPI 5 does not tell processes on several machines where the first one is."
            " Add --cluster.coordinator=HOST:PORT, with the host of rank 0 and a free port."
        )
    # Each job gets a port of its own, in the range that JAX uses.
    port = 2**16 - 1 - zlib.crc32(os.environ["PMIX_NAMESPACE"].encode()) % 2**12
    address = f"127.0.0.1:{port}"
    return place | {"coordinator_address": address, "coordinator_bind_address": address}
