import os
import re
import subprocess
import sys
from pathlib import Path

import jax
import pytest
import requests

from ssd_jax import UserError
from ssd_jax.devices import Cluster, cluster

KAGGLE = {
    "TPU_SKIP_MDS_QUERY": "1",
    "TPU_PROCESS_ADDRESSES": "local",
    "TPU_WORKER_HOSTNAMES": "localhost",
}


def open_mpi_5(rank, size, local_size):
    """What mpirun 5.0 tells a process."""
    counts = {"RANK": rank, "SIZE": size, "LOCAL_RANK": rank % local_size, "LOCAL_SIZE": local_size}
    job = {"PMIX_NAMESPACE": f"prterun-host-{os.getpid()}@1"}
    return job | {f"OMPI_COMM_WORLD_{name}": str(value) for name, value in counts.items()}


@pytest.fixture
def join(monkeypatch):
    """Joins under these variables. Gives what JAX's mocked client was told, if it was called."""

    def join(variables, *, tpu=False, failure=None, **given):
        told = []

        def initialize(heartbeat_timeout_seconds, shutdown_timeout_seconds, **place):
            told.append(place)
            if failure:
                raise failure

        with monkeypatch.context() as patch:
            patch.setattr(jax.distributed, "initialize", initialize)
            patch.setattr(cluster, "tpu_installed", lambda: tpu)
            patch.setattr(cluster, "require_accelerator", lambda: None)
            patch.setattr(os, "environ", variables)
            Cluster(**given).join()
        return told[0] if told else None

    return join


@pytest.mark.parametrize(
    ("variables", "tpu", "joins"),
    [
        ({}, False, False),
        ({"SLURM_STEP_NUM_TASKS": "4"}, False, True),
        ({"SLURM_STEP_NUM_TASKS": "1"}, False, False),
        ({"OMPI_COMM_WORLD_SIZE": "2", "OMPI_MCA_orte_hnp_uri": "1.0;tcp://a:1"}, False, True),
        (open_mpi_5(0, 1, 1), False, False),
        (KAGGLE, True, False),
        ({"TPU_WORKER_HOSTNAMES": "only"}, True, False),
        ({"TPU_WORKER_HOSTNAMES": "one,two"}, True, True),
        ({"TPU_WORKER_HOSTNAMES": "one", "MEGASCALE_NUM_SLICES": "2"}, True, True),
        ({}, True, True),  # a Cloud TPU VM
    ],
)
def test_a_cluster_is_found_from_the_environment(variables, tpu, joins, join):
    assert join(variables, tpu=tpu) == ({} if joins else None)


@pytest.mark.parametrize("failure", [ValueError("no workers"), requests.ConnectionError("down")])
def test_a_lone_tpu_host_goes_on_where_one_of_a_slice_must_not(failure, join):
    assert join({}, tpu=True, failure=failure) == {}
    with pytest.raises(UserError, match="Could not join"):
        join({"TPU_WORKER_HOSTNAMES": "one,two"}, tpu=True, failure=failure)


def test_a_coordinator_that_does_not_answer_is_an_error(join):
    with pytest.raises(UserError, match=r"Could not join.*no answer"):
        join({}, tpu=True, failure=RuntimeError("no answer"))


def test_open_mpi_5_on_several_machines_needs_only_the_coordinator(join):
    with pytest.raises(UserError, match=r"--cluster\.coordinator"):
        join(open_mpi_5(6, 8, 4))
    assert join(open_mpi_5(6, 8, 4), coordinator="first:1234") == {
        "coordinator_address": "first:1234",
        "num_processes": 8,
        "process_id": 6,
        "local_device_ids": [2],
    }


@pytest.mark.slow
def test_two_processes_of_open_mpi_5_meet_without_a_cache_and_with_a_clean_stdout():
    program = """
import jax
from ssd_jax.cli.runtime import start_jax
from ssd_jax.devices import Cluster, from_every_host
start_jax(Cluster())
print(from_every_host(jax.process_index()), jax.config.jax_enable_compilation_cache)
"""
    pipes = {"stdout": subprocess.PIPE, "text": True}
    processes = [
        subprocess.Popen(
            [sys.executable, "-c", program],
            env=os.environ | open_mpi_5(rank, 2, 2) | {"JAX_PLATFORMS": "cpu"},
            **pipes,
        )
        for rank in (0, 1)
    ]
    try:
        assert [each.communicate(timeout=200)[0] for each in processes] == ["[0, 1] False\n"] * 2
    finally:
        for process in processes:
            process.kill()


@pytest.mark.parametrize(("status", "requeued"), [(0, False), (1, False), (130, True), (143, True)])
def test_the_slurm_example_requeues_only_a_stopped_run(status, requeued):
    page = (Path(__file__).parents[2] / "docs/scaling.md").read_text()
    script = re.search(r"#!/bin/bash\n.*?(?=```)", page, re.DOTALL)[0]
    cores = re.search(r"#SBATCH.*--cpus-per-task=(\d+)", script)[1]
    slurm = f"""SLURM_JOB_ID=7 SLURM_CPUS_PER_TASK={cores}
        srun() {{ echo "$1"; return {status}; }}
        scontrol() {{ echo "$@"; }}
    """
    job = subprocess.run(["bash", "-c", slurm + script], capture_output=True, text=True)
    assert job.stdout.splitlines() == [f"--cpus-per-task={cores}", *["requeue 7"] * requeued]
    assert job.returncode == status
