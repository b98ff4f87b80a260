"""Logs a run's scalars, such as its losses, in `metrics.jsonl` and for TensorBoard."""

import contextlib
import json
import os
import tempfile
import time
from collections.abc import Mapping

from etils import epath

from ssd_jax.runs.folders import copy_folder, is_remote, names_in, run_folder
from ssd_jax.runs.model_files import is_model_file
from ssd_jax.runs.record import write_whole

METRICS = "metrics.jsonl"

Entry = dict[str, float]


def read_journal(run: str | os.PathLike[str]) -> list[Entry]:
    """Returns the logged entries, each with its `step`. A line that was cut short is left out."""
    if is_model_file(run):
        return []
    path, entries = run_folder(run) / METRICS, []
    for line in path.read_bytes().splitlines() if path.exists() else ():
        with contextlib.suppress(ValueError):
            entries.append(json.loads(line))
    return entries


def copy_journal(run: str | os.PathLike[str], step: int, folder: epath.Path) -> list[Entry]:
    """Writes a run's entries up to `step` into a folder, and returns them."""
    kept = [entry for entry in read_journal(run) if entry["step"] <= step]
    write_whole(folder / METRICS, "".join(json.dumps(entry) + "\n" for entry in kept))
    return kept


class Journal:
    """Continues a run's log from `step`, and drops the entries of later steps, which were lost."""

    def __init__(self, run: epath.Path, step: int) -> None:
        # The plain record writer reports a full disk, where `SummaryWriter`'s thread would hang.
        from tensorboardX.record_writer import RecordWriter

        self._run = run
        self._folder = epath.Path(tempfile.mkdtemp()) if is_remote(run) else run
        kept = copy_journal(run, step, self._folder)
        for name in names_in(run):
            if name.startswith("events.out.tfevents."):
                (run / name).unlink()
        self._events = RecordWriter(str(self._folder / f"events.out.tfevents.{time.time_ns()}"))
        for entry in kept:
            self._write_event(entry)

    def write(self, step: int, scalars: Mapping[str, float]) -> None:
        """Logs scalars for the state after `step` steps."""
        entry = {"step": step, "time": round(time.time(), 3), **scalars}
        with (self._folder / METRICS).open("a") as file:
            file.write(json.dumps(entry) + "\n")
        self._write_event(entry)
        self._events.flush()

    def publish(self) -> None:
        """Uploads the log's files, if the run is in a bucket."""
        if self._folder != self._run:
            copy_folder(self._folder, self._run)

    def close(self) -> None:
        """Closes the TensorBoard file, and deletes the local copy of a bucket's log."""
        self._events.close()
        if self._folder != self._run:
            self._folder.rmtree()

    def _write_event(self, entry: Entry) -> None:
        from tensorboardX.proto import event_pb2

        event = event_pb2.Event(step=int(entry["step"]), wall_time=entry["time"])
        for name in entry.keys() - {"step", "time"}:
            event.summary.value.add(tag=name, simple_value=entry[name])
        self._events.write(event.SerializeToString())
