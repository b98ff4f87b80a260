"""Memory over a long run, and start-up against the number of images. Linux only.

python benchmarks/memory.py
"""

import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from PIL import Image

from ssd_jax.data.formats.shapes import shapes_dataset
from ssd_jax.runs.journal import read_journal

ANNOTATION = """<annotation><size><width>1024</width><height>1024</height></size><object>
<name>shape</name><bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox>
</object></annotation>"""


def write_folder(folder: Path, count: int) -> Path:
    """One-megapixel JPEGs, so that keeping their pixels would show."""
    folder.mkdir()
    for example in shapes_dataset(count, 0).examples:
        picture = Image.fromarray(example.image()).resize((1024, 1024), Image.Resampling.NEAREST)
        picture.save(folder / f"{example.name}.jpg")
        (folder / f"{example.name}.xml").write_text(ANNOTATION.format(*4 * example.boxes[0]))
    return folder


def watch(data: Path, run: Path, steps: list[int]) -> list[tuple[float, int]]:
    """The seconds since the start, and the resident MiB, as a run passes each of `steps`."""
    command = [sys.executable, "-m", "ssd_jax", "train", "--config=shapes", "--config.steps=9999"]
    command += [f"--data={data}", f"--workdir={run}", "--config.batch_size=4"]
    began, readings = time.perf_counter(), []
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        for step in steps:
            while not any(entry["step"] >= step for entry in read_journal(run)):
                if process.poll() is not None:
                    sys.exit(f"{' '.join(command)} failed.")
                time.sleep(0.2)
            status = Path(f"/proc/{process.pid}/status").read_text()
            resident = int(re.findall(r"VmRSS:\s*(\d+)", status)[0]) // 1024
            readings.append((time.perf_counter() - began, resident))
        process.kill()
    return readings


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder, steps = Path(name), [10, 400, 900, 1400, 1900, 2400]
        data = {count: write_folder(folder / f"data{count}", count) for count in (400, 4000)}
        for step, (_, resident) in zip(
            steps, watch(data[400], folder / "long", steps), strict=True
        ):
            print(f"step {step:5}: {resident} MiB")
        for count in data:  # the long run has filled the compilation cache
            ((seconds, resident),) = watch(data[count], folder / f"run{count}", [10])
            print(f"{count:5} images: step 10 after {seconds:.1f} s, in {resident} MiB")


if __name__ == "__main__":
    main()
