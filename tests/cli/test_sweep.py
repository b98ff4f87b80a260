import json
import statistics

import jax
import pytest

from ssd_jax.data.formats.shapes import shapes_dataset
from ssd_jax.runs.record import read_record
from ssd_jax.training import sweep
from tests import tiny
from tests.cli.test_commands import write_coco

pytestmark = pytest.mark.slow


def test_a_sweep_trains_each_run_once_and_compare_shows_the_spread(command, tmp_path):
    data = write_coco(tmp_path / "data", **shapes_dataset(20, 2).splits)
    sweep = "sweep", f"--config={tiny.__file__}", f"--data={data}", "--config.log_every", "2"
    first = command(*sweep, "--seeds", 0, 1)
    runs = sorted((tmp_path / "runs/sweep").iterdir())
    written = [(run / "scores.json").stat().st_mtime_ns for run in runs]
    assert [read_record(run)["data"]["test"]["split"] for run in runs] == ["fifth-of-train"] * 2
    assert read_record(runs[0])["operation"]["log_every"] == 2
    assert command(*sweep, "--seeds", 0, 1) == first
    assert [(run / "scores.json").stat().st_mtime_ns for run in runs] == written

    # The first value fails, which must not keep the second from running.
    assert "between 0 and 1" in command(*sweep, "--vary", "matcher.threshold=7,0.4", fails=True)
    (varied,) = (tmp_path / "runs/sweep").glob("*threshold-0.4*")
    groups = json.loads(command("compare", *runs, varied, "--json"))["groups"]
    assert [(group["settings"], group["seeds"]) for group in groups] == [
        ({"matcher.threshold": 0.5}, [0, 1]),
        ({"matcher.threshold": 0.4}, [0]),
    ]
    scores = [json.loads((run / "scores.json").read_text())["map_area"] for run in runs]
    assert groups[0]["figures"]["map_area"]["std"] == statistics.stdev(scores)
    assert f"{100 * statistics.mean(scores):.1f} ± " in command("compare", *runs, varied)


def test_no_failure_of_one_run_stops_the_next(monkeypatch, tmp_path):
    def train(*_, **__):
        raise RuntimeError("RESOURCE_EXHAUSTED")

    monkeypatch.setattr(sweep, "train", train)
    monkeypatch.setattr(jax, "clear_caches", lambda: None)
    assert sweep.sweep(dict.fromkeys("ab", tiny.get_config()), None, str(tmp_path))[1] == 2
