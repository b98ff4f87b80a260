"""A fresh process for each measurement: its memory is its own, and JAX never meets PyTorch."""

import importlib
import multiprocessing
import os
import pickle
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import psutil

CORES = len(os.sched_getaffinity(0))
ROOT = Path(__file__).resolve().parents[2]


def child_variables() -> dict[str, str]:
    """The environment of a process that finds this checkout, and one GPU at most."""
    return os.environ | {
        "PYTHONPATH": os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")])),
        "CUDA_VISIBLE_DEVICES": os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0],
    }


def run_apart(
    module: str,
    function: str,
    *arguments: Any,
    python: str | Path = sys.executable,
    seconds: float | None = None,
) -> Any:
    """Calls a function in a new process, with an empty compilation cache.

    Raises:
        subprocess.CalledProcessError: If it fails. Its own message is on standard error.
        subprocess.TimeoutExpired: If it takes more than `seconds`.
    """
    with tempfile.TemporaryDirectory() as folder:
        job = Path(folder, "job")
        job.write_bytes(pickle.dumps((module, function, arguments)))
        variables = child_variables() | {
            "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
            "JAX_COMPILATION_CACHE_DIR": str(Path(folder, "compiled")),
            "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        }
        command = [python, "-m", "benchmarks.speed.processes", str(job)]
        subprocess.run(command, env=variables, check=True, timeout=seconds)
        return pickle.loads(job.read_bytes())


def training_workers(gpu: bool) -> int:
    """The peer's loader workers in training. Driving a GPU takes one core, and a CPU step most."""
    return max(CORES - 1 if gpu else CORES // 4, 1)


def peak_host_bytes() -> int:
    """The peak memory of this process and of its living loader workers, with shared pages once."""
    total = _peak_resident(os.getpid())
    for worker in multiprocessing.active_children():
        memory = psutil.Process(worker.pid).memory_full_info()
        total += _peak_resident(worker.pid) - (memory.rss - memory.uss)
    return total


def _peak_resident(pid: int) -> int:
    # `getrusage` would not do: its peak starts from that of the parent process.
    peak = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    # Some sandboxes keep no peak, which leaves the present size.
    return 1024 * int(peak[1]) if peak else psutil.Process(pid).memory_info().rss


def _serve(job: Path) -> None:
    module, function, arguments = pickle.loads(job.read_bytes())
    result = getattr(importlib.import_module(module), function)(*arguments)
    job.write_bytes(pickle.dumps(result))


if __name__ == "__main__":
    _serve(Path(sys.argv[1]))
