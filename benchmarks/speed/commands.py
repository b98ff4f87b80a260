"""Our commands as users run them, on a stored run with random weights."""

import functools
import statistics
import subprocess
import sys
from pathlib import Path

from benchmarks.speed.cases import Case, Measurement
from benchmarks.speed.processes import child_variables, run_apart
from benchmarks.speed.timing import elapsed

# A user who sets nothing has none of these.
_UNSET = (
    "JAX_COMPILATION_CACHE_DIR",
    "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS",
    "PYTHONDONTWRITEBYTECODE",
)


def export(case: Case, folder: Path) -> Path:
    """The run as an ONNX file."""
    model = folder / "model.onnx"
    _python(folder, "-m", "ssd_jax", "export", _stored_run(case, folder), f"--out={model}")
    return model


def time_predict(case: Case, folder: Path) -> tuple[float, Measurement, Measurement]:
    """The first call's seconds; then later calls, in turns with a process that only starts JAX."""
    arguments = _stored_run(case, folder), case.photos[0].path, f"--out={folder / 'pictures'}"
    predict = functools.partial(_python, folder, "-m", "ssd_jax", "predict", *arguments)
    start = functools.partial(_python, folder, "-c", "import jax; jax.numpy.zeros(1)")
    first = elapsed(predict)
    rounds = [(elapsed(predict), elapsed(start)) for _ in range(case.budget.rounds)]
    ours, bare = map(statistics.median, zip(*rounds, strict=True))
    return first, Measurement(seconds=ours), Measurement(seconds=bare, variant="starting JAX")


def _stored_run(case: Case, folder: Path) -> Path:
    run = folder / case.model
    if not run.exists():
        run_apart("benchmarks.speed.ours", "write_run", case, run)
    return run


def _python(folder: Path, *arguments: str | Path) -> None:
    variables = {name: value for name, value in child_variables().items() if name not in _UNSET}
    variables["XDG_CACHE_HOME"] = str(folder / "cache")
    done = subprocess.run([sys.executable, *arguments], env=variables, capture_output=True)
    if done.returncode:
        sys.stderr.buffer.write(done.stderr)
    done.check_returncode()
